"""Commands that run experiments."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()


@commands.command()
def check(
    file: options.File,
    limit: options.Limit = None,
    overrides: options.Overrides = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Validate every row, probe each model once, and forecast calls, cost and time."""
    from evalfleet.cli.check_view import print_check
    from evalfleet.plans import experiment_file
    from evalfleet.runs.check import check_experiment
    from evalfleet_collector.present import console
    from evalfleet_shared.settings import redis_url

    loaded = experiment_file.load(file, overrides or ())
    console.say("Checking every row, and then one call to each model.")
    with open_store(db) as store, loaded.locating(), redirect_stdout(sys.stderr):
        found = check_experiment(store, loaded.spec, loaded.folder, redis_url(redis), limit)
    if as_json:
        console.print_json(found)
    else:
        print_check(found)
    for problem in found.problems:
        console.say(problem, label="error")
    raise typer.Exit(0 if found.ok else 2)


@commands.command()
def run(
    file: options.File,
    experiment_id: options.NewId = None,
    limit: options.Limit = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only store it, for `evalfleet serve` to run.")] = False,
    overrides: options.Overrides = None,
    no_reuse: options.NoReuse = False,
    reuse_answers: options.ReuseAnswers = False,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Run an experiment: in this process, or on the fleet with --redis."""
    from evalfleet.cli import foreground
    from evalfleet.plans import experiment_file, prepare
    from evalfleet.runs.leases import store_and_lease
    from evalfleet.runs.runner import check_redis
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present import console
    from evalfleet_shared.settings import redis_url

    loaded, flags = experiment_file.load(file, overrides or ()), foreground.Flags(db, redis)
    check_redis(redis_url(redis))
    with open_store(db) as store:
        preparation = prepare.prepare(
            store, loaded.spec, loaded.folder, embedded=not (detach or redis_url(redis)), limit=limit
        )
        with loaded.locating(), redirect_stdout(sys.stderr), preparation as prepared:
            prepared.plan.reuse_judgements, prepared.plan.reuse_answers = not no_reuse, reuse_answers
            if detach:
                queued = summary_of(store, prepare.store(store, prepared, experiment_id))
            else:
                lease = store_and_lease(store, prepared, experiment_id)
        if not detach:
            foreground.finish(foreground.drive_in_foreground(lease, flags), flags, as_json)
        console.say(f"Queued for `evalfleet serve`. To watch it: {flags.command('status', queued.id)}")
        console.print_json(queued) if as_json else print(queued.id)


@commands.command()
def resume(
    experiment_id: options.Id,
    retry_errors: Annotated[bool, typer.Option("--retry-errors", help="Also redo the steps that errored.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A new cap on the whole experiment's cost.")
    ] = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Do only what an experiment still lacks."""
    from evalfleet.cli import foreground
    from evalfleet.runs.runner import reopen
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.store import experiments
    from evalfleet_shared.settings import redis_url

    if budget is not None and not 0 < budget < float("inf"):
        raise typer.BadParameter("it must be above 0.", param_hint="--budget")
    flags = foreground.Flags(db, redis)
    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        if experiment.status == "completed" and not (retry_errors and experiment.errored):
            foreground.finish(summary_of(store, experiment), flags, as_json)
        with redirect_stdout(sys.stderr):
            lease = reopen(store, experiment, redis_url(redis), retry_errors, budget)
        foreground.finish(foreground.drive_in_foreground(lease, flags), flags, as_json)


@commands.command()
def cancel(
    experiment_id: options.Id, db: options.Db = None, redis: options.Redis = None, as_json: options.Json = False
) -> None:
    """Stop an experiment, keeping what is done."""
    import time

    from evalfleet.cli.foreground import Flags
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.present import console
    from evalfleet_collector.store import experiments, leases

    with open_store(db) as store:
        experiment = experiments.find(store, experiment_id)
        while experiment.status not in ("cancelled", "completed"):
            leases.cancel(store, experiment)
            time.sleep(0.2 if experiment.driven else 0)
            experiment = experiments.refreshed(store, experiment)
        if as_json:
            console.print_json(summary_of(store, experiment))
        elif experiment.status == "completed":
            console.say(f"{experiment.id} is already complete.")
        else:
            console.say(f"Cancelled {experiment.id}, with {experiment.done:,}/{experiment.total:,} items done.")
            console.say(f"To go on: {Flags(db, redis).command('resume', experiment.id)}")
