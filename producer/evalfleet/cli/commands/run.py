"""Commands that write a first experiment, and that run experiments."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation, say

commands = Commands()


@commands.add()
def init(
    cli: Invocation, folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path()
) -> None:
    """Write a starter experiment that runs with no key. Nothing is overwritten."""
    from evalfleet.starter import scaffold
    from evalfleet_collector.present import console

    written = scaffold.write_starter(folder)
    experiment = str(folder / scaffold.EXPERIMENT)
    if cli.as_json:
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
        "  evalfleet rows starter",
        f"\nThen put your own rows in {scaffold.DATASET}. Comments in {scaffold.EXPERIMENT} show how to use a model.",
    ]
    console.console().print(console.text("\n".join(lines)), soft_wrap=True)


@commands.add()
def check(
    cli: Invocation,
    file: options.File,
    limit: options.Limit = None,
    sample: options.Sample = None,
    seed: options.Seed = None,
    where: options.Where = None,
    only_failed: options.OnlyFailed = None,
    overrides: options.Overrides = None,
) -> None:
    """Validate every row, probe each model once, and forecast calls, cost and time."""
    from evalfleet.cli.check_document import check_document
    from evalfleet.plans import experiment_file
    from evalfleet.plans.selection import Selection
    from evalfleet.runs.check import check_experiment

    loaded = experiment_file.load(file, overrides or ())
    selection = Selection(limit, sample, seed, tuple(where or ()), only_failed)
    request = loaded.request(selection=selection, stores_baseline=False)
    say(f"Checking every row, and then one call to each model{' of each variant' if loaded.variants[1:] else ''}.")
    with cli.store() as store, loaded.locating(), redirect_stdout(sys.stderr):
        result = check_experiment(store, request, cli.redis_url)
    cli.print(result, check_document(result))
    for problem in result.problems:
        say(problem, label="error")
    raise typer.Exit(0 if result.ok else 2)


@commands.add()
def run(
    cli: Invocation,
    file: options.File,
    experiment_id: options.NewId = None,
    limit: options.Limit = None,
    sample: options.Sample = None,
    seed: options.Seed = None,
    where: options.Where = None,
    only_failed: options.OnlyFailed = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only store it, for `evalfleet serve` to run.")] = False,
    overrides: options.Overrides = None,
    no_reuse: options.NoReuse = False,
    reuse_answers: options.ReuseAnswers = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="B", help="For max_drop: previous, pinned, an id, a name or an archive.")
    ] = None,
) -> None:
    """Run an experiment, or every variant of its matrix: in this process, or on the fleet with --redis."""
    from evalfleet.cli import foreground
    from evalfleet.plans import experiment_file
    from evalfleet.plans.archived_baseline import baseline_overrides
    from evalfleet.plans.selection import Selection
    from evalfleet.runs import launch

    loaded = experiment_file.load(file, [*(overrides or ()), *baseline_overrides(baseline)])
    selection = Selection(limit, sample, seed, tuple(where or ()), only_failed)
    request = loaded.request(selection=selection, reuse_judgements=not no_reuse, reuse_answers=reuse_answers)
    if not detach:
        with cli.runner() as runner, loaded.locating():
            outcome = foreground.run(runner, launch.start(runner, request, experiment_id))
        foreground.exit_with(outcome, cli)
    with cli.runner() as runner, loaded.locating():
        runner.check_redis()
        queued = launch.submit(runner, request, experiment_id, detached=True)
        outcome = launch.outcome_of(runner.db, queued)
    say(f"Queued for `evalfleet serve`. To watch it: {cli.command('status', queued.id)}")
    cli.print(outcome.result)
    if not cli.as_json:
        print(queued.id)


@commands.add()
def resume(
    cli: Invocation,
    experiment_id: options.Id,
    retry_errors: Annotated[bool, typer.Option("--retry-errors", help="Also redo the steps that errored.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A new cap on the whole cost of the experiment, or its matrix.")
    ] = None,
) -> None:
    """Do only what an experiment or a matrix still lacks."""
    from evalfleet.cli import foreground
    from evalfleet.runs import launch

    options.check_budget(budget)
    with cli.runner() as runner:
        stored = launch.find(runner.db, experiment_id)
        held = launch.resume(runner, stored, retry_errors, budget)
        if held:
            say("It goes on with the keys and prompts that it began with. To use edits to those, start a new run.")
        outcome = foreground.run(runner, held) if held else launch.outcome_of(runner.db, stored)
    foreground.exit_with(outcome, cli)


@commands.add()
def cancel(cli: Invocation, experiment_id: options.Id) -> None:
    """Stop an experiment or a matrix, keeping what is done."""
    from evalfleet.runs import launch

    with cli.store() as store:
        stored = launch.find(store, experiment_id)
        stopped = launch.cancel(store, stored)
        if cli.as_json:
            cli.print(launch.outcome_of(store, stored).result)
        elif all(each.status == "completed" for each in stopped):
            say(f"{stored.id} is already complete.")
        else:
            done, total = sum(each.done for each in stopped), sum(each.total for each in stopped)
            say(f"Cancelled {stored.id}, with {done:,}/{total:,} items done.")
            say(f"To go on: {cli.command('resume', stored.id)}")


@commands.add()
def rescore(
    cli: Invocation,
    parent_id: options.Id,
    file: options.File,
    experiment_id: options.NewId = None,
    no_reuse: options.NoReuse = False,
    overrides: options.Overrides = None,
) -> None:
    """Make a new experiment: FILE's evaluators on ID's stored answers. The target is never called."""
    from evalfleet.cli import foreground
    from evalfleet.plans import experiment_file
    from evalfleet.plans.matrix import rescore_request
    from evalfleet_collector.store import experiments

    loaded = experiment_file.load(file, overrides or (), scoring_only=True)
    with cli.runner() as runner, loaded.locating():
        parent = experiments.find(runner.db, parent_id)
        request = rescore_request(runner.db, loaded.spec, parent, folder=loaded.folder, reuse_judgements=not no_reuse)
        outcome = foreground.run(runner, runner.start(request, experiment_id))
    foreground.exit_with(outcome, cli)
