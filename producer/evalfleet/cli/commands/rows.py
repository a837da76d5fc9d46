"""The command that lists an experiment's items."""

import atexit
import gc
import shlex
from typing import Annotated

import typer

from evalfleet.cli import filters, options
from evalfleet.cli.common import Commands, Invocation, say

commands = Commands()

_LISTED, _LISTED_AS_JSON = 10, 50


@commands.add()
def rows(
    cli: Invocation,
    experiment_id: options.Id,
    example_id: Annotated[
        str | None, typer.Argument(metavar="[EXAMPLE]", help="An example's id, to show it in full.")
    ] = None,
    outcome: filters.Outcome = None,
    metric: filters.Metric = None,
    where: filters.Where = None,
    search: filters.Search = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help=f"How many to list. Default: {_LISTED}, or {_LISTED_AS_JSON} as JSON."),
    ] = None,
) -> None:
    """List items with their reasons, the worst first, or show one example in full."""
    # Nearly all of this short process's objects come from imports, and collecting them took a third of its time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    from evalfleet_collector.present.documents.rows import cautions, example_document, list_document
    from evalfleet_collector.present.jsonl import listed
    from evalfleet_collector.store.ranking import worst_first
    from evalfleet_collector.store.rows import each_row
    from evalfleet_collector.store.selection import select_items

    wanted = filters.row_filter(outcome, metric, where, search)
    with cli.experiment(experiment_id) as (store, experiment):
        matching = select_items(store, experiment, wanted, example_id, not_run=example_id is not None)
        total = len(matching)
        if example_id is None:
            limit = limit or (_LISTED_AS_JSON if cli.as_json else _LISTED)
            numbers = worst_first(store, experiment, matching, limit, wanted)
        else:
            numbers = list(matching[:limit])
        shown = list(each_row(store, experiment, numbers))
    if cli.as_json:
        for caution in cautions(experiment, wanted, total) if example_id is None else ():
            say(caution, "warning")
        cli.print({"total": total, "rows": list(map(listed, shown))})
    elif example_id is not None:
        cli.print(None, example_document(experiment, wanted, shown))
    else:
        command = _command_to_show(cli, experiment.id, shown[0].example.id) if shown else ""
        cli.print(None, list_document(experiment, wanted, shown, total, command))


def _command_to_show(cli: Invocation, experiment_id: str, example_id: str) -> str:
    """An id that starts with a hyphen comes last, after `--`, or it would be read as an option."""
    if example_id.startswith("-"):
        return f"{cli.command('rows', experiment_id)} -- {shlex.quote(example_id)}"
    return cli.command("rows", experiment_id, example_id)
