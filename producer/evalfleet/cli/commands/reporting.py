"""Commands that write an experiment out."""

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()


@commands.command()
def export(
    experiment_id: options.Id, output: options.Output = None, db: options.Db = None, redis: options.Redis = None
) -> None:
    """Write every item, with its answer and its scores."""
    from evalfleet.cli.terminal import output_to
    from evalfleet_collector.export import write_jsonl
    from evalfleet_collector.store import experiments

    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        with output_to(output) as out:
            write_jsonl(store, experiment, out)
