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
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Only experiments of this name, or this matrix's variants.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N.")] = None,
) -> None:
    """List experiments, newest first, each with its headline score and its verdict."""
    from evalfleet_collector.analysis.status import list_entries
    from evalfleet_collector.present.documents.status import NO_EXPERIMENTS, list_document

    with cli.store() as store:
        entries = list_entries(store, name, limit)
    hint = f"No experiment is named {name!r}." if name else f"{NO_EXPERIMENTS.title}. {NO_EXPERIMENTS.text}"
    cli.print(entries, list_document(entries) if entries else hint)


@commands.add()
def show(
    cli: Invocation,
    experiment_id: options.Id,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also each metric by this column's values.")] = None,
) -> None:
    """Show an experiment's summary, or a matrix's leaderboard."""
    from evalfleet.cli.commands.comparison import print_leaderboard
    from evalfleet_collector.analysis.summary.slices import slices_of
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents.summary import summary_document
    from evalfleet_collector.store import experiments, matrices

    with cli.store() as store:
        if by is None and (matrix := matrices.lookup(store, experiment_id)):
            print_leaderboard(cli, [matrix.id])
            return
        experiment = experiments.find(store, experiment_id)
        slices = None if by is None else slices_of(store, experiment, by)
        summary = summary_of(store, experiment)
    document = summary_document(experiment, summary, [slices] if slices else [])
    cli.print(summary.model_dump() | ({"by": slices} if slices else {}), document)


@commands.add()
def delete(cli: Invocation, experiment_id: options.Id) -> None:
    """Delete an experiment, or all of a matrix's variants, for good: unless one is running or is a baseline in use."""
    from evalfleet_collector.analysis import retention
    from evalfleet_collector.store.listing import members_of

    with cli.store() as store:
        members, matrix = members_of(store, experiment_id)
        retention.delete(store, *members)
    if url := cli.redis_url:
        from evalfleet.runs.cleanup import free_redis

        for experiment in members:
            free_redis(url, experiment)
    ids = [experiment.id for experiment in members]
    if matrix:
        cli.print({"deleted": matrix.id, "variants": ids}, f"Deleted {matrix.id}: {', '.join(ids)}.")
    else:
        cli.print({"deleted": ids[0]}, f"Deleted {ids[0]}.")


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
        str | None, typer.Option(metavar="B", help="For max_drop: previous, pinned, an id, a name or an archive.")
    ] = None,
) -> None:
    """Judge a stored experiment, or a matrix's variants. Exits 0 on a pass, 1 on a failure and 3 with no verdict."""
    from evalfleet_collector.analysis.explanation.stored import explain_verdict
    from evalfleet_collector.analysis.gates.verdict import rejudge
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents.matrix import matrix_gate_document
    from evalfleet_collector.present.documents.verdict import gate_document
    from evalfleet_collector.present.terminal import print_document
    from evalfleet_collector.store.listing import members_of

    parsed, results, documents = [_parse_rule(text) for text in rules or ()], {}, []
    with cli.store() as store:
        members, matrix = members_of(store, experiment_id)
        for experiment in members:
            summary = summary_of(store, experiment)
            results[experiment.id] = result = rejudge(store, experiment, summary, parsed, baseline)
            summary.explanation = None if cli.as_json else explain_verdict(store, experiment, summary, result, baseline)
            summary.warnings = [each for each in summary.warnings if each not in result.warnings]
            documents.append(gate_document(experiment, summary, result))
    dumped = [{"id": id, **result.model_dump()} for id, result in results.items()]
    worst = min(results.values(), key=lambda result: ("fail", "inconclusive", "pass").index(result.verdict))
    if matrix is None:
        cli.print(dumped[0], documents[0])
        raise typer.Exit(worst.exit_code)
    for document in [] if cli.as_json else documents:
        print_document(document)
        print()
    whole = {"id": matrix.id, "verdict": worst.verdict, "deleted": matrix.size - len(members), "variants": dumped}
    cli.print(whole, matrix_gate_document(matrix, results, worst))
    raise typer.Exit(worst.exit_code)


@commands.add()
def pin(
    cli: Invocation,
    experiment_id: options.Id,
    clear: Annotated[bool, typer.Option("--clear", help="Leave its name with no pinned experiment.")] = False,
) -> None:
    """Make an experiment, or each variant of a matrix, the `pinned` baseline of its name."""
    from evalfleet_collector.analysis import baselines
    from evalfleet_collector.analysis.summary.current import current_verdict
    from evalfleet_collector.store.listing import members_of

    with cli.store() as store:
        members, matrix = members_of(store, experiment_id)
        # One that is not complete is refused. It is tried first, so that all are pinned or none is.
        for experiment in sorted(members, key=lambda each: each.status == "completed"):
            (baselines.unpin if clear else baselines.pin)(store, experiment)
        verdicts = {experiment.id: current_verdict(store, experiment) for experiment in members}
    pins = [{"name": experiment.name, "pinned": None if clear else experiment.id} for experiment in members]
    cli.print({"name": matrix.name, "pinned": None if clear else matrix.id, "variants": pins} if matrix else pins[0])
    for experiment in members:
        if clear:
            say(f"{experiment.name} has no pinned baseline now.")
            continue
        say(f"Pinned {experiment.id}: runs of {experiment.name} with `baseline: pinned` are measured against it.")
        if experiment.partial:
            say(f"It was cut by {experiment.plan.selection or '--limit'}, so only its examples will be compared.")
        if (verdict := verdicts[experiment.id]) not in (None, "pass"):
            say(f"Its own gate's verdict is {verdict}.")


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
