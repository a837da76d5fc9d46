"""Drives an experiment in the foreground: progress, Ctrl-C, and how it ends."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from evalfleet.cli.common import Invocation, say
from evalfleet.runs import progress
from evalfleet.runs.control import Control
from evalfleet.runs.runner import Outcome, Runner
from evalfleet_collector.present.documents.summary import summary_document
from evalfleet_collector.present.documents.verdict import too_many_errors
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.records.stops import Stop, StopReason


def run(runner: Runner, lease: Lease) -> Outcome:
    control = Control()
    return runner.run(lease, control, while_driving=_attended(lease.experiment, control))


@contextmanager
def _attended(experiment: Experiment, control: Control) -> Iterator[None]:
    """Ctrl-C or SIGTERM lets the calls in flight finish, a second abandons them, and a third ends the process."""

    def on_signal(*_: object) -> None:
        control.signals += 1
        control.stop(Stop(StopReason.INTERRUPTED), control.grace if control.signals == 1 else 0)
        if control.signals > 2:  # a user's async function may be blocking the loop
            os._exit(3)

    handlers = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    say(f"Running {experiment.id}: {experiment.total:,} items.")
    try:
        with progress.shown(control):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def exit_with(outcome: Outcome, cli: Invocation) -> NoReturn:
    without_reason = outcome.summary.model_copy(update={"reason": None})  # it follows, with what to do about it
    cli.print(outcome.summary, summary_document(outcome.experiment, without_reason))
    suggest_next_step(outcome, cli)
    raise typer.Exit(outcome.summary.exit_code)


def suggest_next_step(outcome: Outcome, cli: Invocation) -> None:
    summary = outcome.summary
    if summary.status != "completed":
        more = ["--budget", "USD"] if outcome.experiment.stop_reason == StopReason.BUDGET else []
        say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
        say(f"What is done is kept. To go on: {cli.command('resume', summary.id, *more)}")
    elif summary.items.errored:
        if summary.too_many_errors:
            say(too_many_errors(summary))
        say(f"To try the errored steps again: {cli.command('resume', summary.id, '--retry-errors')}")
