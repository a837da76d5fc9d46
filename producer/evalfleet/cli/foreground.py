"""Drives an experiment in the foreground: progress, Ctrl-C, and how it ends."""

import os
import shlex
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import NoReturn

import typer

from evalfleet.runs import progress
from evalfleet.runs.aftermath import wrap_up
from evalfleet.runs.control import Control
from evalfleet.runs.runner import drive
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.present import console
from evalfleet_collector.present.summary_view import print_summary
from evalfleet_collector.store.leases import Lease
from evalfleet_shared import settings
from evalfleet_shared.secrets import redact


@dataclass
class Flags:
    """As the user gave them, to repeat in the commands that we suggest."""

    db: str | None
    redis: str | None

    def command(self, *words: str) -> str:
        flags = [
            word for flag, url in (("--db", self.db), ("--redis", self.redis)) if url for word in (flag, redact(url))
        ]
        return shlex.join(["evalfleet", *words, *flags])


def drive_in_foreground(lease: Lease, flags: Flags) -> Summary:
    control, signals = Control(), list[int]()

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        control.stop("paused", "It was interrupted.", control.grace if len(signals) == 1 else 0)
        if len(signals) > 2:  # a user's async function may be blocking the loop
            os._exit(3)

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    console.say(f"Running {lease.experiment.id}: {lease.experiment.total:,} items.")
    try:
        # What users' functions print must not land in our JSON.
        with progress.shown() as control.on_progress, redirect_stdout(sys.stderr):
            summary = drive(lease, settings.redis_url(flags.redis), control)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if not signals:
        wrap_up(lease.db, lease.experiment)
    return summary


def finish(summary: Summary, flags: Flags, as_json: bool) -> NoReturn:
    if as_json:
        console.print_json(summary)
    else:
        print_summary(summary.model_copy(update={"reason": None}))  # it follows, with what to do about it
    say_what_is_left(summary, flags)
    raise typer.Exit(summary.exit_code)


def say_what_is_left(summary: Summary, flags: Flags) -> None:
    if summary.status != "completed":
        more = ["--budget", "USD"] if (summary.reason or "").startswith("The budget") else []
        console.say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
        console.say(f"What is done is kept. To go on: {flags.command('resume', summary.id, *more)}")
    elif summary.items.errored:
        if summary.too_many_errors:
            share = summary.items.errored / summary.items.total
            console.say(f"{share:.1%} of the items errored, which is above max_errors ({summary.max_errors:.1%}).")
        console.say(f"To try the errored steps again: {flags.command('resume', summary.id, '--retry-errors')}")
