"""Commands that read stored experiments, decide on them, and pin or delete them."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

if TYPE_CHECKING:
    from evalfleet_shared.spec.experiment import GateRule

commands = Commands()


@commands.add("list")
def list_experiments(
    cli: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only experiments of this name.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N.")] = None,
) -> None:
    """List experiments, newest first."""
    from evalfleet_collector.analysis.status import list_entries
    from evalfleet_collector.present.documents.status import NO_EXPERIMENTS, list_document

    with cli.store() as store:
        entries = list_entries(store, name, limit)
    hint = f"{NO_EXPERIMENTS.title}. {NO_EXPERIMENTS.text}"
    cli.print(entries, list_document(entries) if entries else hint)


@commands.add()
def show(
    cli: Invocation,
    experiment_id: options.Id,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also each metric by this column's values.")] = None,
) -> None:
    """Show an experiment's summary."""
    from evalfleet_collector.analysis.summary.slices import slices_of
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents.summary import summary_document

    with cli.experiment(experiment_id) as (store, experiment):
        slices = None if by is None else slices_of(store, experiment, by)
        summary = summary_of(store, experiment)
    document = summary_document(experiment, summary, [slices] if slices else [])
    cli.print(summary.model_dump() | ({"by": slices} if slices else {}), document)


@commands.add()
def delete(cli: Invocation, experiment_id: options.Id) -> None:
    """Delete an experiment for good, unless it is running or is a baseline in use."""
    from evalfleet_collector.analysis import retention

    with cli.experiment(experiment_id) as (store, experiment):
        retention.delete(store, experiment)
    if url := cli.redis_url:
        from evalfleet.runs.cleanup import free_redis

        free_redis(url, experiment)
    cli.print({"deleted": experiment.id}, f"Deleted {experiment.id}.")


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
def gate(
    cli: Invocation,
    experiment_id: options.Id,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule",
            metavar="YAML",
            help="A rule in place of the experiment's own, such as '{metric: bleu, mean: 0.3}'. Repeatable.",
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="ID", help="For max_drop: previous, pinned, an id or a name.")
    ] = None,
) -> None:
    """Judge a stored experiment. Exits 0 on a pass, 1 on a failure and 3 with no verdict."""
    from evalfleet_collector.analysis.gates.verdict import rejudge
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents.verdict import gate_document

    parsed = [_parse_rule(text) for text in rules or ()]
    with cli.experiment(experiment_id) as (store, experiment):
        summary = summary_of(store, experiment)
        result = rejudge(store, experiment, summary, parsed, baseline)
    cli.print({"id": experiment.id, **result.model_dump()}, gate_document(experiment, summary, result))
    raise typer.Exit(result.exit_code)


@commands.add()
def pin(
    cli: Invocation,
    experiment_id: options.Id,
    clear: Annotated[bool, typer.Option("--clear", help="Leave its name with no pinned experiment.")] = False,
) -> None:
    """Make an experiment the `pinned` baseline of its name."""
    from evalfleet_collector.analysis import baselines

    with cli.experiment(experiment_id) as (store, experiment):
        (baselines.unpin if clear else baselines.pin)(store, experiment)
    cli.print({"name": experiment.name, "pinned": None if clear else experiment.id})
    if clear:
        say(f"{experiment.name} has no pinned baseline now.")
        return
    say(f"Pinned {experiment.id}: runs of {experiment.name} with `baseline: pinned` are measured against it.")
    if experiment.partial:
        say("It was cut by --limit, so only its examples will be compared.")
    if experiment.verdict not in (None, "pass"):
        say(f"Its own gate's verdict was {experiment.verdict}.")


@commands.add()
def calibrate(
    cli: Invocation,
    experiment_id: options.Id,
    metric: Annotated[str, typer.Option("--metric", metavar="KEY", help="The metric to check.")],
    labels: Annotated[
        str, typer.Option("--labels", metavar="COLUMN", help="The dataset's column with people's labels.")
    ],
    positive: Annotated[
        list[str] | None,
        typer.Option("--positive", metavar="LABEL", help="A label whose items should pass. Repeatable."),
    ] = None,
) -> None:
    """Measure how well a judge agrees with people's labels."""
    from evalfleet_collector.analysis.calibration.calibrate import calibrate as calibrate_metric
    from evalfleet_collector.present.documents.calibration import calibration_document

    with cli.experiment(experiment_id) as (store, experiment):
        result = calibrate_metric(store, experiment, metric, labels, positive or ())
    cli.print(result, calibration_document(result))


def _parse_rule(text: str) -> "GateRule":
    import yaml
    from pydantic import ValidationError

    from evalfleet_shared.errors import Problem, Refused, problems_in
    from evalfleet_shared.spec.experiment import GateRule

    try:
        return GateRule.model_validate(yaml.safe_load(text if text.lstrip().startswith("{") else f"{{{text}}}"))
    except (yaml.YAMLError, RecursionError):
        raise Refused(Problem("is not YAML.", "Write it as '{metric: bleu, mean: 0.3}'.", "--rule")) from None
    except ValidationError as error:
        problems = problems_in(error, GateRule.model_fields)
        raise Refused(*(Problem(problem.what, problem.fix, "--rule", problem.key) for problem in problems)) from None
