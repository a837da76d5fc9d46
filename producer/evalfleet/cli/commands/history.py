"""Commands that list, show and delete stored experiments."""

from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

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
    from evalfleet_collector.present import console, layout

    with open_store(db) as store:
        entries = list_entries(store, name, limit)
    if as_json:
        return console.print_json(entries)
    if not entries:
        return console.say("No experiments yet. `evalfleet init` writes one to start from.")
    table = console.table("id", "created", "status", ">done", ">errored", "verdict")
    for entry in entries:
        table.add_row(
            console.text(entry.id + " (pinned)" * entry.pinned),
            f"{entry.created_at.astimezone():%Y-%m-%d %H:%M}",
            entry.status,
            f"{entry.items.done:,}/{entry.items.total:,}",
            f"{entry.items.errored:,}",
            entry.verdict or "",
        )
    return layout.show(table)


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
    from evalfleet_collector.present import console
    from evalfleet_collector.present.summary_view import print_summary
    from evalfleet_collector.store import experiments

    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        slices = None if by is None else slices_of(store, experiment, by)
        summary = summary_of(store, experiment)
    if as_json:
        console.print_json(summary.model_dump() | ({"by": slices} if slices else {}))
    else:
        print_summary(summary, slices)


@commands.command()
def delete(
    experiment_id: options.Id, db: options.Db = None, redis: options.Redis = None, as_json: options.Json = False
) -> None:
    """Delete an experiment for good, unless it is running or is a baseline in use."""
    from evalfleet_collector.analysis import retention
    from evalfleet_collector.present import console
    from evalfleet_collector.store import experiments

    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        retention.delete(store, experiment)
    if as_json:
        console.print_json({"deleted": experiment.id})
    else:
        console.say(f"Deleted {experiment.id}.")
