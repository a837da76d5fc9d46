"""Commands that write an experiment out."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from evalfleet.cli import filters, options
from evalfleet.cli.commands.comparison import report_matrix
from evalfleet.cli.common import Commands, Invocation, say

if TYPE_CHECKING:
    from evalfleet_collector.store.database import Database
    from evalfleet_collector.store.experiments import Experiment
    from evalfleet_collector.store.search import RowFilter

commands = Commands()


class Format(NamedTuple):
    writer: str  # a function, which is imported when it is used
    suffixes: tuple[str, ...]
    compares: bool = False  # with a baseline
    detailed: bool = False  # with slices, charts and every changed example


_PRESENT = "evalfleet_collector.present"
ARCHIVE = Format("evalfleet.cli.commands.archive:export_archive", (".evalfleet",))
DATASET = Format("evalfleet.datasets.saved_examples:write_dataset", ())

# The first of each command's formats is its default.
FORMATS = {
    "export": {
        "jsonl": Format(f"{_PRESENT}.jsonl:write_jsonl", (".jsonl", ".ndjson")),
        "csv": Format(f"{_PRESENT}.spreadsheet:write_csv", (".csv",)),
        "dataset": DATASET,
        "archive": ARCHIVE,
    },
    "report": {
        "html": Format(f"{_PRESENT}.html:write", (".html", ".htm"), compares=True, detailed=True),
        "markdown": Format(f"{_PRESENT}.markdown:write", (".md", ".markdown"), compares=True),
        "junit": Format(f"{_PRESENT}.junit:write", (".xml",)),
    },
}
_NOT_JSONL = (".csv", ".tsv", ".yaml", ".yml", ".xlsx", ".parquet", ".gz", ".evalfleet")
ExportFormat = StrEnum("ExportFormat", list(FORMATS["export"]))  # type: ignore[misc]
ReportFormat = StrEnum("ReportFormat", list(FORMATS["report"]))  # type: ignore[misc]


@commands.add(json=False)
def export(
    cli: Invocation,
    experiment_id: options.Id,
    given: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: by --output's suffix, else jsonl.")
    ] = None,
    output: options.Output = None,
    outcome: filters.Outcome = None,
    metric: filters.Metric = None,
    where: filters.Where = None,
    search: filters.Search = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the N worst items, or examples of a dataset.")
    ] = None,
) -> None:
    """Write items with their answers and scores, their examples to run again, or an archive of the whole."""
    from evalfleet_collector.store.search import RowFilter
    from evalfleet_shared.errors import Problem, Refused

    chosen = _choose_format("export", given, output)
    wanted = filters.row_filter(outcome, metric, where, search)
    is_filtered = wanted != RowFilter() or limit is not None
    if chosen is ARCHIVE:
        if is_filtered:
            what = "An archive holds a whole experiment, since a part would give other scores as a baseline."
            raise Refused(Problem(what, "Leave out the filters, or use --format jsonl, csv or dataset."))
        resolve_name(chosen.writer)(cli, experiment_id, output)
        return
    if chosen is DATASET and output and output.suffix.lower() in _NOT_JSONL:
        what = "would be read as another format, and a dataset is written as JSONL."
        raise Refused(Problem(what, "End its name with .jsonl.", str(output)))
    with cli.experiment(experiment_id) as (store, experiment):
        numbers: Sequence[int] = range(experiment.total)
        if is_filtered:
            numbers = _chosen_items(store, experiment, wanted, limit, whole_examples=chosen is DATASET)
        _write(chosen, output, store, experiment, numbers)


def _chosen_items(
    store: "Database", experiment: "Experiment", wanted: "RowFilter", limit: int | None, whole_examples: bool
) -> Sequence[int]:
    """With `whole_examples`, one item stands for each example. Raises Refused."""
    from evalfleet_collector.formatting import counted
    from evalfleet_collector.present.documents.rows import cautions, nothing_matches
    from evalfleet_collector.store.ranking import worst_first
    from evalfleet_collector.store.selection import select_items

    numbers = select_items(store, experiment, wanted, not_run=True)
    size = experiment.repetitions if whole_examples else 1
    for caution in cautions(experiment, wanted, len(numbers)):
        say(caution, "warning")
    if not numbers:
        say(nothing_matches(wanted), "warning")
        return numbers
    if limit or wanted.metric is not None:
        numbers = worst_first(store, experiment, numbers, (limit or len(numbers)) * size, wanted)
    numbers = list(dict.fromkeys(number - number % size for number in numbers))[:limit]
    say(f"Exporting {len(numbers):,} of {counted(experiment.total // size, 'example' if whole_examples else 'item')}.")
    return numbers


@commands.add(json=False)
def report(
    cli: Invocation,
    experiment_id: options.Id,
    given: Annotated[
        ReportFormat | None, typer.Option("--format", help="Default: by --output's suffix, else html.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="B", help="Compare with previous, pinned, an id, a name or an archive. Default: its own."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Slice the HTML report by this column. Repeatable.")
    ] = None,
    output: options.Output = None,
) -> None:
    """Write a report: one HTML file that works offline, Markdown for a pull request, or JUnit XML.

    A matrix's report is its leaderboard.
    """
    from evalfleet_collector.analysis import baselines
    from evalfleet_collector.present.documents.report import build_report
    from evalfleet_shared.errors import Problem, Refused

    chosen = _choose_format("report", given, output)
    if by and not chosen.detailed:
        raise Refused(Problem("Only the HTML report has slices.", "Leave out --by, or use `evalfleet show --by`."))
    if baseline and not chosen.compares:
        raise Refused(Problem("This format has no comparison, unlike HTML and Markdown.", "Leave out --baseline."))
    if report_matrix(cli, experiment_id, given, output, bool(baseline or by)):
        return
    with cli.experiment(experiment_id) as (store, experiment):
        base = baselines.chosen(store, experiment, baseline) if baseline else baselines.baseline_of(store, experiment)
        # It is built before the file is opened, so that a refused --by leaves an earlier report as it was.
        _write(chosen, output, build_report(store, experiment, base if chosen.compares else None, chosen.detailed, by))


def _choose_format(command: str, given: str | None, output: Path | None) -> Format:
    """The file's suffix decides unless a format is given. Raises Refused for a suffix of the other command's."""
    from evalfleet_shared.errors import Problem, Refused

    if given:
        return FORMATS[command][given]
    for owner, formats in FORMATS.items():
        for name, candidate in formats.items():
            if output and output.suffix.lower() in candidate.suffixes:
                if owner == command:
                    return candidate
                raise Refused(
                    Problem(f"is a name for {name}.", f"Use `evalfleet {owner}`, or give --format.", str(output))
                )
    return next(iter(FORMATS[command].values()))


def _write(chosen: Format, output: Path | None, *source: object) -> None:
    """A file is opened only once its content is whole, so that a refusal on the way leaves it as it was."""
    import shutil
    import tempfile

    from evalfleet_collector.present.console import output_to
    from evalfleet_shared.errors import Problem, Refused

    write = resolve_name(chosen.writer)
    if output is None:
        with output_to(None) as out:
            write(*source, out)
        return
    try:
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as whole:
            write(*source, whole)
            whole.seek(0)
            with output_to(output) as out:
                shutil.copyfileobj(whole, out)
    except OSError as error:
        what = f"cannot be prepared in the temporary folder ({error.strerror})."
        raise Refused(Problem(what, "Set TMPDIR to a folder with more room.", str(output))) from None
    say(f"Wrote {output}")
