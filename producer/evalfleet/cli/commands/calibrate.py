"""The command that checks a judge against people's labels."""

from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation

commands = Commands()


@commands.add()
def calibrate(
    cli: Invocation,
    experiment_id: options.Id,
    metric: Annotated[str, typer.Option("--metric", metavar="KEY", help="The metric to check.")],
    labels: Annotated[
        str | None,
        typer.Option("--labels", metavar="COLUMN", help="The dataset's column of labels. Default: those from `label`."),
    ] = None,
    positive: Annotated[
        list[str] | None,
        typer.Option("--positive", metavar="LABEL", help="A label whose items should pass. Repeatable."),
    ] = None,
) -> None:
    """Measure how well a judge agrees with people's labels."""
    from evalfleet_collector.analysis.calibration.calibrate import calibrate as calibrate_metric
    from evalfleet_collector.analysis.calibration.calibrate import calibrate_stored
    from evalfleet_collector.present.documents.calibration import calibration_document

    if positive and labels is None:
        raise typer.BadParameter(
            "it needs --labels, since a stored label is a pass or a fail.", param_hint="--positive"
        )
    with cli.experiment(experiment_id) as (store, experiment):
        result = (
            calibrate_stored(store, experiment, metric)
            if labels is None
            else calibrate_metric(store, experiment, metric, labels, positive or ())
        )
    cli.print(result, calibration_document(result))
