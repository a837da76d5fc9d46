"""Commands that write a first experiment, and that run experiments."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import open_experiment, open_store, print_result, say

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Write a starter experiment that runs with no key. Nothing is overwritten."""
    from evalfleet.starter import scaffold
    from evalfleet_collector.present import console

    written = scaffold.write_starter(folder)
    experiment = str(folder / scaffold.EXPERIMENT)
    if as_json:
        console.print_json({"experiment": experiment, "written": [str(path) for path in written]})
        return
    purposes = {
        scaffold.EXPERIMENT: "what to run, and how to score it",
        scaffold.DATASET: "the questions, and the right answers",
        scaffold.APPLICATION: "the application under test",
        scaffold.SCHEMA: "lets an editor complete and check the keys",
    }
    width = max(len(str(path)) for path in written)
    lines = [
        "Wrote:",
        *(f"  {path!s:{width}}  {purposes[path.name]}" for path in written),
        "\nRun it, with no key:",
        f"  evalfleet run {shlex.quote(experiment)}",
        "\nSee which answers were wrong:",
        "  evalfleet report starter --output report.html",
        f"\nThen put your own rows in {scaffold.DATASET}. Comments in {scaffold.EXPERIMENT} show how to use a model.",
    ]
    console.console().print(console.text("\n".join(lines)), soft_wrap=True)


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
    from evalfleet.cli.check_document import check_document
    from evalfleet.plans import experiment_file
    from evalfleet.plans.prepare import EvaluationRequest
    from evalfleet.runs.check import check_experiment
    from evalfleet_shared.settings import redis_url

    loaded = experiment_file.load(file, overrides or ())
    say("Checking every row, and then one call to each model.")
    with open_store(db) as store, loaded.locating(), redirect_stdout(sys.stderr):
        result = check_experiment(
            store, EvaluationRequest(spec=loaded.spec, folder=loaded.folder, limit=limit), redis_url(redis)
        )
    print_result(as_json, result, check_document(result))
    for problem in result.problems:
        say(problem, label="error")
    raise typer.Exit(0 if result.ok else 2)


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
    from evalfleet.plans import experiment_file
    from evalfleet.plans.prepare import EvaluationRequest
    from evalfleet_collector.analysis.summary.summarize import summary_of

    loaded, flags = experiment_file.load(file, overrides or ()), foreground.Flags(db, redis)
    request = EvaluationRequest(
        spec=loaded.spec, folder=loaded.folder, limit=limit, reuse_judgements=not no_reuse, reuse_answers=reuse_answers
    )
    if not detach:
        with flags.runner() as runner, loaded.locating():
            outcome = foreground.drive(runner, runner.start(request, experiment_id))
        foreground.exit_with(outcome, flags, as_json)
    with flags.runner() as runner, loaded.locating():
        runner.check_redis()
        queued = summary_of(runner.db, runner.submit(request, experiment_id, detached=True))
    say(f"Queued for `evalfleet serve`. To watch it: {flags.command('status', queued.id)}")
    print_result(as_json, queued)
    if not as_json:
        print(queued.id)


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
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.store import experiments

    options.check_budget(budget)
    flags = foreground.Flags(db, redis)
    with flags.runner() as runner:
        experiment = experiments.find(runner.db, experiment_id)
        if lease := runner.resume(experiment, retry_errors, budget):
            outcome = foreground.drive(runner, lease)
        else:
            outcome = foreground.Outcome(experiment, summary_of(runner.db, experiment))
    foreground.exit_with(outcome, flags, as_json)


@commands.command()
def cancel(
    experiment_id: options.Id, db: options.Db = None, redis: options.Redis = None, as_json: options.Json = False
) -> None:
    """Stop an experiment, keeping what is done."""
    import time

    from evalfleet.cli.foreground import Flags
    from evalfleet_collector.analysis.summary.summarize import summary_of
    from evalfleet_collector.store import experiments, leases

    with open_experiment(db, experiment_id) as (store, experiment):
        while experiment.status not in ("cancelled", "completed"):
            leases.cancel(store, experiment)
            time.sleep(0.2 if experiment.driven else 0)
            experiment = experiments.refreshed(store, experiment)
        if as_json:
            print_result(as_json, summary_of(store, experiment))
        elif experiment.status == "completed":
            say(f"{experiment.id} is already complete.")
        else:
            say(f"Cancelled {experiment.id}, with {experiment.done:,}/{experiment.total:,} items done.")
            say(f"To go on: {Flags(db, redis).command('resume', experiment.id)}")


@commands.command()
def rescore(
    parent_id: options.Id,
    file: options.File,
    experiment_id: options.NewId = None,
    no_reuse: options.NoReuse = False,
    overrides: options.Overrides = None,
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Make a new experiment: FILE's evaluators on ID's stored answers. The target is never called."""
    from evalfleet.cli import foreground
    from evalfleet.plans import experiment_file
    from evalfleet.plans.rescore import RescoreRequest
    from evalfleet_collector.store import experiments

    loaded, flags = experiment_file.load(file, overrides or (), scoring_only=True), foreground.Flags(db, redis)
    with flags.runner() as runner, loaded.locating():
        parent = experiments.find(runner.db, parent_id)
        request = RescoreRequest(spec=loaded.spec, folder=loaded.folder, parent=parent, reuse_judgements=not no_reuse)
        outcome = foreground.drive(runner, runner.start(request, experiment_id))
    foreground.exit_with(outcome, flags, as_json)
