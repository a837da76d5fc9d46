"""Commands that list, show and delete stored experiments."""

from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import open_experiment, open_store, print_result

commands = typer.Typer()


@commands.command("list")
def list_experiments(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only experiments of this name.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N.")] = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """List experiments, newest first."""
    from evalfleet_collector.analysis.status import list_entries
    from evalfleet_collector.present.documents.status import NO_EXPERIMENTS, list_document

    with open_store(db) as store:
        entries = list_entries(store, name, limit)
    hint = f"{NO_EXPERIMENTS.title}. {NO_EXPERIMENTS.text}"
    print_result(as_json, entries, list_document(entries) if entries else hint)


@commands.command()
def show(
    experiment_id: options.Id,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also each metric by this column's values.")] = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Show an experiment's summary."""
    from evalfleet_collector.analysis.summary.slices import slices_of
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present.documents.summary import summary_document

    with open_experiment(db, experiment_id) as (store, experiment):
        slices = None if by is None else slices_of(store, experiment, by)
        summary = summary_of(store, experiment)
    document = summary_document(experiment, summary, [slices] if slices else [])
    print_result(as_json, summary.model_dump() | ({"by": slices} if slices else {}), document)


@commands.command()
def delete(
    experiment_id: options.Id, db: options.Db = None, redis: options.Redis = None, as_json: options.Json = False
) -> None:
    """Delete an experiment for good, unless it is running or is a baseline in use."""
    from evalfleet_collector.analysis import retention

    with open_experiment(db, experiment_id) as (store, experiment):
        retention.delete(store, experiment)
    print_result(as_json, {"deleted": experiment.id}, f"Deleted {experiment.id}.")
