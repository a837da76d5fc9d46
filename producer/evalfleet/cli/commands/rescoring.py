"""The command that scores stored answers afresh."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()

# The experiment has its own, so the file needs neither.
_STAND_INS = ("target={column: stored}", "dataset.name=null", "dataset.path=stored")


@commands.command()
def rescore(
    parent_id: options.Id,
    file: options.File,
    experiment_id: options.NewId = None,
    no_reuse: Annotated[
        bool, typer.Option("--no-reuse", help="Ask the judges again, even where nothing changed.")
    ] = False,
    overrides: options.Overrides = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Make a new experiment: FILE's evaluators on ID's stored answers. The target is never called."""
    from evalfleet.cli import foreground
    from evalfleet.plans import experiment_file, rescore
    from evalfleet.runs.leases import store_and_lease
    from evalfleet.runs.runner import check_redis
    from evalfleet_collector.store import experiments
    from evalfleet_shared.settings import redis_url

    loaded, flags = experiment_file.load(file, [*(overrides or ()), *_STAND_INS]), foreground.Flags(db, redis)
    check_redis(redis_url(redis))
    with open_store(db) as store:
        parent = experiments.find(store, parent_id)
        preparation = rescore.prepare_rescore(store, parent, loaded.spec, loaded.folder, embedded=not redis_url(redis))
        with loaded.locating(), redirect_stdout(sys.stderr), preparation as prepared:
            prepared.plan.reuse_judgements = not no_reuse
            lease = store_and_lease(store, prepared, experiment_id, parent=parent.id)
        foreground.finish(foreground.drive_in_foreground(lease, flags), flags, as_json)
