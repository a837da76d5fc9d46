"""Commands that write an experiment out."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()


class ExportFormat(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


class ReportFormat(StrEnum):
    html = "html"
    markdown = "markdown"
    junit = "junit"


_BY_SUFFIX: dict[str, ExportFormat | ReportFormat] = {
    **dict.fromkeys((".jsonl", ".ndjson"), ExportFormat.jsonl),
    ".csv": ExportFormat.csv,
    **dict.fromkeys((".html", ".htm"), ReportFormat.html),
    **dict.fromkeys((".md", ".markdown"), ReportFormat.markdown),
    ".xml": ReportFormat.junit,
}


@commands.command()
def export(
    experiment_id: options.Id,
    given: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: by --output's suffix, else jsonl.")
    ] = None,
    output: options.Output = None,
    db: options.Db = None,
    redis: options.Redis = None,
) -> None:
    """Write every item, with its answer and its scores."""
    from evalfleet_collector.present.console import output_to
    from evalfleet_collector.present.jsonl import write_jsonl
    from evalfleet_collector.present.spreadsheet import write_csv
    from evalfleet_collector.store import experiments

    write = write_csv if (given or _implied(output, ExportFormat.jsonl)) == ExportFormat.csv else write_jsonl
    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        with output_to(output) as out:
            write(store, experiment, out)
    _say_written(output)


@commands.command()
def report(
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
    db: options.Db = None,
    redis: options.Redis = None,
) -> None:
    """Write a report: one HTML file that works offline, Markdown for a pull request, or JUnit XML."""
    from evalfleet_collector.analysis import baselines
    from evalfleet_collector.present.console import output_to
    from evalfleet_collector.present.html import html_report
    from evalfleet_collector.present.junit import write_junit
    from evalfleet_collector.present.markdown import write_markdown
    from evalfleet_collector.store import experiments
    from evalfleet_shared.errors import Problem, Refused

    chosen = given or _implied(output, ReportFormat.html)
    if by and chosen != ReportFormat.html:
        raise Refused(Problem("Only the HTML report has slices.", "Leave out --by, or use `evalfleet show --by`."))
    if baseline and chosen == ReportFormat.junit:
        raise Refused(Problem("A JUnit report has no comparison.", "Leave out --baseline."))
    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        base = baselines.chosen(store, experiment, baseline) if baseline else baselines.baseline_of(store, experiment)
        # Before the file is opened, so that a refused --by leaves an earlier report as it was.
        page = html_report(store, experiment, base, by) if chosen == ReportFormat.html else ""
        with output_to(output) as out:
            if chosen == ReportFormat.markdown:
                write_markdown(store, experiment, out, base)
            elif chosen == ReportFormat.junit:
                write_junit(store, experiment, out)
            else:
                out.write(page)
    _say_written(output)


def _implied(output: Path | None, default: ExportFormat | ReportFormat) -> ExportFormat | ReportFormat:
    """The format that the file's suffix names. Raises Refused for one that the other command writes."""
    from evalfleet_shared.errors import Problem, Refused

    implied = _BY_SUFFIX.get(output.suffix.lower(), default) if output else default
    if type(implied) is not type(default):
        other = "export" if isinstance(implied, ExportFormat) else "report"
        raise Refused(Problem(f"is a name for {implied}.", f"Use `evalfleet {other}`, or give --format.", str(output)))
    return implied


def _say_written(output: Path | None) -> None:
    from evalfleet_collector.present.console import say

    if output:
        say(f"Wrote {output}")
