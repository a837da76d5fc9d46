"""Commands that set experiments side by side."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

if TYPE_CHECKING:
    from evalfleet_collector.store.database import Database
    from evalfleet_collector.store.experiments import Experiment

commands = Commands()


class LeaderboardFormat(StrEnum):
    html = "html"
    markdown = "markdown"


_SUFFIXES = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}
_MISSING_BASES = {
    "previous": (
        "has no previous run: no earlier run of {name} on these examples is complete, is not partial,"
        " and passed its gate if it had one."
    ),
    "pinned": "has no pinned baseline: no other run of {name} is pinned.",
}


@commands.add()
def compare(
    cli: Invocation,
    base_id: Annotated[
        str,
        typer.Argument(
            metavar="BASE",
            help="An id, a name for its latest, an archive, or each candidate's own `previous` or `pinned`."
            " A matrix stands for its variant with the candidate's labels.",
        ),
    ],
    candidate_ids: Annotated[
        list[str],
        typer.Argument(metavar="CANDIDATE...", help="Each is compared with BASE. A matrix stands for its variants."),
    ],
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
    from evalfleet_collector.analysis.comparison.compare import Comparisons
    from evalfleet_collector.analysis.comparison.compare import compare as compare_experiments
    from evalfleet_collector.present.documents.changes import regressions_section
    from evalfleet_collector.present.documents.comparison import comparison_document
    from evalfleet_collector.present.terminal import print_document

    if judge is None and (criteria is not None or budget is not None):
        raise typer.BadParameter("it needs --judge.", param_hint="--budget" if criteria is None else "--criteria")
    options.check_budget(budget)
    exit_code = 0
    with cli.store() as store:
        pairs, result, worst = _pairs(store, base_id, candidate_ids), Comparisons(comparisons=[]), []
        for base, candidate in pairs:
            result.comparisons += compare_experiments(store, base, [candidate], regressions).comparisons
        for base, candidate in [] if cli.as_json else pairs:
            changes = changes_between(store, base, candidate)
            # One list serves all the metrics, and has up to twice as many examples as each was asked for.
            worst.append(regressions_section(store, changes, regressions * min(2, len(changes.metrics))))
    if judge is not None:
        from evalfleet.cli import foreground
        from evalfleet.plans.pairwise import PairwiseRequest, judge_entry

        for (base, candidate), comparison in zip(pairs, result.comparisons, strict=True):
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


def _pairs(store: "Database", base_id: str, candidate_ids: list[str]) -> list[tuple["Experiment", "Experiment"]]:
    """Returns each candidate after its base. Raises Refused, with every candidate that has none."""
    from evalfleet_collector.store import experiments
    from evalfleet_collector.store.listing import members_of
    from evalfleet_shared.errors import Problem, Refused

    pairs, problems = [], list[Problem]()
    for name in candidate_ids:
        if name in _MISSING_BASES and not experiments.lookup(store, name):
            raise Refused(Problem(f"`{name}` is a base.", f"Give it first, as BASE: `evalfleet compare {name} ID`."))
        members, matrix = members_of(store, name)
        for candidate in members:
            try:
                base = _base_of(store, base_id, candidate)
            except Refused as refusal:
                problems += refusal.problems
                continue
            if not (matrix and base.pk == candidate.pk):  # one variant is being compared with its siblings
                pairs.append((base, candidate))
    if problems:
        raise Refused(*dict.fromkeys(problems))
    if not pairs:
        raise Refused("Both sides are the same run. To compare with an earlier one, give `previous` or its id as BASE.")
    return pairs


def _base_of(store: "Database", base_id: str, candidate: "Experiment") -> "Experiment":
    """An experiment that is really called `previous` keeps its name."""
    from evalfleet_collector.analysis import baselines
    from evalfleet_collector.analysis.archives.paths import archive_path
    from evalfleet_collector.store import experiments, matrices
    from evalfleet_collector.store.listing import counterpart
    from evalfleet_shared.errors import Problem, Refused

    if matrix := matrices.lookup(store, base_id):
        return counterpart(store, matrix, candidate)
    if archive_path(base_id) and not experiments.lookup(store, base_id):
        return baselines.chosen(store, candidate, base_id)
    if base_id not in _MISSING_BASES or experiments.lookup(store, base_id):
        return experiments.find(store, base_id)
    if base := baselines.resolve(store, base_id, candidate.name, candidate):
        return base
    fix = "Pin one with `evalfleet pin ID`, or give" if base_id == "pinned" else "Give"
    what = f"{candidate.id} {_MISSING_BASES[base_id].format(name=candidate.name)}"
    raise Refused(Problem(what, f"{fix} an id from `evalfleet list` as BASE."))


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
    given: Annotated[
        LeaderboardFormat | None,
        typer.Option("--format", help="Write a report. Default: by --output's suffix, else a table in the terminal."),
    ] = None,
    output: options.Output = None,
) -> None:
    """Rank experiments, or a matrix's variants: which is best, which cannot be told from it, and at what cost."""
    if not (given or output):
        print_leaderboard(cli, ids, metric)
    elif cli.as_json:
        raise typer.BadParameter("it prints to standard output, with no --format or --output.", param_hint="--json")
    else:
        write_leaderboard(cli, ids, given, output, metric)


def print_leaderboard(cli: Invocation, ids: list[str], metric: str | None = None) -> None:
    from evalfleet_collector.analysis.leaderboard import contenders_of, leaderboard_of
    from evalfleet_collector.present.documents.leaderboard import leaderboard_document

    with cli.store() as store:
        experiments, matrix = contenders_of(store, ids)
        board = leaderboard_of(store, experiments, metric, matrix)
    cli.print(board, leaderboard_document(board))


def report_matrix(cli: Invocation, name: str, given: str | None, output: Path | None, has_options: bool) -> bool:
    """Does what `report` does for a matrix. Returns whether the name is a matrix's."""
    from evalfleet_collector.store import matrices
    from evalfleet_shared.errors import Problem, Refused

    with cli.store() as store:
        if (matrix := matrices.lookup(store, name)) is None:
            return False
        example = matrices.variants_of(store, matrix)[0].id
    if has_options or (given or (output and output.suffix.lower())) in ("junit", ".xml"):
        what = f"{name} is a matrix. Its report is a leaderboard, which has no baseline, no slices and no JUnit form."
        raise Refused(Problem(what, f"For those, name one of its variants, such as {example}."))
    write_leaderboard(cli, [matrix.id], given, output)
    return True


def write_leaderboard(
    cli: Invocation, ids: list[str], given: str | None, output: Path | None, metric: str | None = None
) -> None:
    """The file's suffix decides unless a format is given. Raises Refused for any but HTML and Markdown."""
    from evalfleet_collector.analysis.leaderboard import contenders_of, leaderboard_of
    from evalfleet_collector.present.console import output_to
    from evalfleet_collector.present.leaderboard import build_leaderboard_report, write_html, write_markdown
    from evalfleet_shared.errors import Problem, Refused

    chosen = given or (_SUFFIXES.get(output.suffix.lower()) if output and output.suffix else "html")
    if chosen not in _SUFFIXES.values():
        fix = "Name a .html or .md file, or give --format html or markdown. `evalfleet leaderboard --json` prints JSON."
        raise Refused(Problem("A leaderboard is written as HTML or as Markdown.", fix))
    with cli.store() as store:
        experiments, matrix = contenders_of(store, ids)
        # It is built before the file is opened, so that a refused --metric leaves an earlier report as it was.
        board = leaderboard_of(store, experiments, metric, matrix)
        with output_to(output) as out:
            if chosen == "html":
                write_html(build_leaderboard_report(store, experiments, board), out)
            else:
                write_markdown(board, out)
    if output:
        say(f"Wrote {output}")
