"""The command that checks a judge against people."""

from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()


@commands.command()
def calibrate(
    experiment_id: options.Id,
    metric: Annotated[str, typer.Option("--metric", metavar="KEY", help="The metric to check.")],
    labels: Annotated[
        str, typer.Option("--labels", metavar="COLUMN", help="The dataset's column that holds people's labels.")
    ],
    positive: Annotated[
        list[str] | None,
        typer.Option("--positive", metavar="LABEL", help="A label whose items should pass. Repeatable."),
    ] = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Measure how well a judge agrees with people's labels."""
    from evalfleet_collector.analysis.calibration import calibrate
    from evalfleet_collector.present import console
    from evalfleet_collector.present.calibration_view import print_calibration
    from evalfleet_collector.store import experiments

    with open_store(db) as store:
        found = calibrate.calibrate(store, experiments.find(store, experiment_id), metric, labels, positive or ())
    if as_json:
        console.print_json(found)
    else:
        print_calibration(found)
