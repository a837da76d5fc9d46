"""The command that collects people's labels."""

from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

commands = Commands()

_COUNT = 100


@commands.add()
def label(
    cli: Invocation,
    experiment_id: options.Id,
    metric: Annotated[str, typer.Option("--metric", metavar="KEY", help="The metric whose verdicts to check.")],
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help=f"How many unlabelled items to draw. Default: {_COUNT}.")
    ] = None,
    to: Annotated[Path | None, typer.Option("--to", metavar="CSV", help="Write them to a sheet to fill in.")] = None,
    source: Annotated[Path | None, typer.Option("--from", metavar="CSV", help="Store a sheet's labels.")] = None,
) -> None:
    """Collect people's pass or fail on a random sample of answers, to check a judge and correct its pass rate."""
    from evalfleet.cli.labelling import sheets
    from evalfleet.cli.labelling.session import Session
    from evalfleet_collector.analysis.calibration.progress import progress_of
    from evalfleet_collector.analysis.labels.drawing import draw
    from evalfleet_collector.analysis.labels.questions import question_of
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents import labelling

    if source and (to or count):
        raise typer.BadParameter("it reads a whole sheet, so it takes neither --to nor --count.", param_hint="--from")
    with cli.experiment(experiment_id) as (store, experiment):
        question, interrupted = question_of(store, experiment, metric), False
        if source:
            sheets.receive(store, question, source)
        elif to and (written := sheets.send(store, question, count or _COUNT, to)):
            then = cli.command("label", experiment.id, "--metric", metric, "--from", str(to))
            say(labelling.sheet_instructions(question, written, str(to), then))
        elif not to and (items := draw(store, question, count or _COUNT, with_skipped=True)):
            try:
                Session(store, question, stderr=cli.as_json).run(items)
            except KeyboardInterrupt:
                interrupted = True
        else:
            say("Every answer has a label, so there is nothing to draw.")
        if cli.as_json or not to:
            progress, summary = progress_of(store, question), summary_of(store, experiment)
            result = {**dict(progress.report), "corrected": summary.metrics[metric].corrected}
            cli.print(result, labelling.progress_document(progress, summary))
    if interrupted:
        raise typer.Exit(130)
