"""Commands that set experiments side by side."""

from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation

commands = Commands()


@commands.add()
def compare(
    cli: Invocation,
    base_id: Annotated[str, typer.Argument(metavar="BASE", help="An experiment's id, or a name for its latest.")],
    candidate_ids: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="Each is compared with BASE.")],
    regressions: Annotated[
        int, typer.Option(metavar="N", min=0, max=1000, help="How many of each metric's worst regressions to give.")
    ] = 3,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Also ask this model which answer is better, in both orders:"
            " a name under the candidate's `models`, or a model's own.",
        ),
    ] = None,
    criteria: Annotated[str | None, typer.Option(metavar="TEXT", help="What the judge should prefer.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A cap on the judging's cost, for each candidate.")
    ] = None,
) -> None:
    """Compare experiments example by example: what got better, what got worse, and how sure that is."""
    from evalfleet_collector.analysis.comparison.changes import changes_between
    from evalfleet_collector.analysis.comparison.compare import compare as compare_experiments
    from evalfleet_collector.present.documents.comparison import comparison_document, regressions_section
    from evalfleet_collector.present.terminal import print_document
    from evalfleet_collector.store import experiments

    if judge is None and (criteria is not None or budget is not None):
        raise typer.BadParameter("it needs --judge.", param_hint="--budget" if criteria is None else "--criteria")
    options.check_budget(budget)
    exit_code = 0
    with cli.store() as store:
        base, *candidates = (experiments.find(store, name) for name in (base_id, *candidate_ids))
        result, worst = compare_experiments(store, base, candidates, regressions), []
        for candidate in [] if cli.as_json else candidates:
            changes = changes_between(store, base, candidate)
            # One list serves all the metrics, and has up to twice as many examples as each was asked for.
            worst.append(regressions_section(store, changes, regressions * min(2, len(changes.metrics))))
    if judge is not None:
        from evalfleet.cli import foreground
        from evalfleet.plans.pairwise import PairwiseRequest, judge_entry

        for candidate, comparison in zip(candidates, result.comparisons, strict=True):
            keys = {"evaluators": [judge_entry([base, candidate], judge, criteria)], "judge": judge, "budget": budget}
            with cli.runner() as runner:
                outcome = foreground.run(runner, runner.start(PairwiseRequest.of([base, candidate], keys)))
            foreground.suggest_next_step(outcome, cli)
            comparison.pairwise, exit_code = outcome.summary.pairwise, max(exit_code, outcome.summary.exit_code)
            if outcome.summary.status != "completed":
                break
    cli.print(result)
    for index, (comparison, section) in enumerate(zip(result.comparisons, worst, strict=False)):
        if index:
            print("\n")
        print_document(comparison_document(comparison, section))
    raise typer.Exit(exit_code)


@commands.add()
def leaderboard(
    cli: Invocation,
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="Experiments or matrices: each an id, or a name for its latest."),
    ],
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="KEY", help="What to rank by. Default: the first metric.")
    ] = None,
) -> None:
    """Rank experiments, or a matrix's variants: which is best, which cannot be told from it, and at what cost."""
    from evalfleet_collector.analysis.leaderboard import contenders_of, leaderboard_of
    from evalfleet_collector.present.documents.leaderboard import leaderboard_document

    with cli.store() as store:
        experiments, matrix = contenders_of(store, ids)
        board = leaderboard_of(store, experiments, metric, matrix)
    cli.print(board, leaderboard_document(board))
