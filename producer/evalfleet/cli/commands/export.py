"""Commands that write an experiment out."""

from enum import StrEnum
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, NamedTuple

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

commands = Commands()


class Format(NamedTuple):
    writer: str  # a function in evalfleet_collector.present, imported when it is used
    suffixes: tuple[str, ...]
    compares: bool = False  # with a baseline
    detailed: bool = False  # with slices, charts and every changed example


ARCHIVE = Format("", (".evalfleet",))  # which the commands for archives write

# The first of each command's formats is its default.
FORMATS = {
    "export": {
        "jsonl": Format("jsonl:write_jsonl", (".jsonl", ".ndjson")),
        "csv": Format("spreadsheet:write_csv", (".csv",)),
        "archive": ARCHIVE,
    },
    "report": {
        "html": Format("html:write", (".html", ".htm"), compares=True, detailed=True),
        "markdown": Format("markdown:write", (".md", ".markdown"), compares=True),
        "junit": Format("junit:write", (".xml",)),
    },
}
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
) -> None:
    """Write every item, with its answer and its scores."""
    chosen = _choose_format("export", given, output)
    if chosen is ARCHIVE:
        resolve_name("evalfleet.cli.commands.archive:export_archive")(cli, experiment_id, output)
        return
    with cli.experiment(experiment_id) as (store, experiment):
        _write(chosen, output, store, experiment)


@commands.add(json=False)
def report(
    cli: Invocation,
    experiment_id: options.Id,
    given: Annotated[
        ReportFormat | None, typer.Option("--format", help="Default: by --output's suffix, else html.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Compare with previous, pinned, an id or a name. Default: the run's own."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Slice the HTML report by this column. Repeatable.")
    ] = None,
    output: options.Output = None,
) -> None:
    """Write a report: one HTML file that works offline, Markdown for a pull request, or JUnit XML."""
    from evalfleet_collector.analysis import baselines
    from evalfleet_collector.present.documents.report import build_report
    from evalfleet_shared.errors import Problem, Refused

    chosen = _choose_format("report", given, output)
    if by and not chosen.detailed:
        raise Refused(Problem("Only the HTML report has slices.", "Leave out --by, or use `evalfleet show --by`."))
    if baseline and not chosen.compares:
        raise Refused(Problem("This format has no comparison, unlike HTML and Markdown.", "Leave out --baseline."))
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
    from evalfleet_collector.present.console import output_to

    with output_to(output) as out:
        resolve_name(f"evalfleet_collector.present.{chosen.writer}")(*source, out)
    if output:
        say(f"Wrote {output}")
