"""The command that says why scores moved."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

if TYPE_CHECKING:
    from evalfleet_collector.store.database import Database
    from evalfleet_collector.store.experiments import Experiment

commands = Commands()


@commands.add()
def explain(
    cli: Invocation,
    experiment_id: options.Id,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="B", help="previous, pinned, an id, a name or an archive. Default: the run's own."),
    ] = None,
    rejudge: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="Judge N of the baseline's answers again, to find the judge's drift."),
    ] = 0,
    budget: Annotated[
        float | None,
        typer.Option(metavar="USD", help="A cap on the re-judging's cost. Default: what is left of the run's budget."),
    ] = None,
) -> None:
    """Say why each metric moved from the baseline's: the target, the judge, the data, errors or chance."""
    from evalfleet_collector.analysis.explanation.explain import check_explainable
    from evalfleet_collector.analysis.explanation.stored import explain_afresh, explanation_of, keep
    from evalfleet_collector.present.documents.explanation import explanation_document

    if budget is not None and not rejudge:
        raise typer.BadParameter("it needs --rejudge.", param_hint="--budget")
    options.check_budget(budget)
    with cli.experiment(experiment_id) as (store, candidate):
        base = _baseline(store, candidate, baseline)
        if rejudge:
            check_explainable(base, candidate)  # before any call is paid for
            is_cut_short = _rejudge(cli, base, candidate, rejudge, budget)
            keep(store, base, candidate, explanation := explain_afresh(store, base, candidate))
        else:
            is_cut_short, explanation = False, explanation_of(store, base, candidate)
    cli.print(explanation, explanation_document(explanation))
    raise typer.Exit(3 if is_cut_short else 0)


def _baseline(store: "Database", candidate: "Experiment", choice: str | None) -> "Experiment":
    from evalfleet_collector.analysis import baselines
    from evalfleet_shared.errors import Problem, Refused

    if choice is not None:
        return baselines.chosen(store, candidate, choice)
    if base := baselines.baseline_of(store, candidate):
        return base
    fix = "Name one with --baseline: an id from `evalfleet list`, or an archive."
    raise Refused(Problem(f"{candidate.id} has no baseline to be compared with.", fix))


def _rejudge(cli: Invocation, base: "Experiment", candidate: "Experiment", count: int, budget: float | None) -> bool:
    """Returns whether it stopped before the end."""
    from evalfleet.cli import foreground
    from evalfleet.runs.rejudging import Rejudging

    with cli.runner() as runner:
        runner.check_redis()
        rejudging = Rejudging(runner.db, base, candidate, count, budget)
        if (lease := rejudging.start(runner.obstacles, runner.has_other_code(candidate))) is None:
            say(rejudging.why_nothing_is_left())
            return False
        outcome = foreground.run(runner, lease, rejudging.announcement(lease))
    if outcome.summary.status == "completed":
        return False
    say("What has been judged is kept. To go on, repeat the command, with a --budget if that ran out.")
    return True
