"""Drives an experiment in the foreground: progress, Ctrl-C, and how it ends."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import typer

from evalfleet.cli.common import open_store, print_result, say
from evalfleet.runs import progress
from evalfleet.runs.control import Control
from evalfleet.runs.runner import Runner
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.present.documents.summary import summary_document
from evalfleet_collector.present.documents.verdict import too_many_errors
from evalfleet_collector.store import experiments
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared import settings
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.secrets import redact


@dataclass
class Flags:
    """The connection flags as the user gave them, to repeat in the commands that we suggest."""

    db: str | None
    redis: str | None

    @contextmanager
    def runner(self) -> Iterator[Runner]:
        """What users' code prints meanwhile goes to standard error, so that it cannot land in our JSON."""
        with open_store(self.db) as store, redirect_stdout(sys.stderr):
            yield Runner(store, settings.redis_url(self.redis))

    def command(self, *words: str) -> str:
        flags = [
            word for flag, url in (("--db", self.db), ("--redis", self.redis)) if url for word in (flag, redact(url))
        ]
        return shlex.join(["evalfleet", *words, *flags])


class Outcome(NamedTuple):
    experiment: Experiment
    summary: Summary


def drive(runner: Runner, lease: Lease) -> Outcome:
    """Ctrl-C or SIGTERM lets the calls in flight finish, a second abandons them, and a third ends the process."""
    control, signals = Control(), list[int]()

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        control.stop(Stop(StopReason.INTERRUPTED), control.grace if len(signals) == 1 else 0)
        if len(signals) > 2:  # a user's async function may be blocking the loop
            os._exit(3)

    handlers = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    say(f"Running {lease.experiment.id}: {lease.experiment.total:,} items.")
    try:
        with progress.shown() as control.on_progress:
            runner.drive(lease, control)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    experiment = experiments.refreshed(runner.db, lease.experiment)
    return Outcome(experiment, runner.finish(lease))


def exit_with(outcome: Outcome, flags: Flags, as_json: bool) -> NoReturn:
    without_reason = outcome.summary.model_copy(update={"reason": None})  # it follows, with what to do about it
    print_result(as_json, outcome.summary, summary_document(outcome.experiment, without_reason))
    suggest_next_step(outcome, flags)
    raise typer.Exit(outcome.summary.exit_code)


def suggest_next_step(outcome: Outcome, flags: Flags) -> None:
    summary = outcome.summary
    if summary.status != "completed":
        more = ["--budget", "USD"] if outcome.experiment.stop_reason is StopReason.BUDGET else []
        say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
        say(f"What is done is kept. To go on: {flags.command('resume', summary.id, *more)}")
    elif summary.items.errored:
        if summary.too_many_errors:
            say(too_many_errors(summary))
        say(f"To try the errored steps again: {flags.command('resume', summary.id, '--retry-errors')}")
