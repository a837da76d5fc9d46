"""Drives an experiment in the foreground: progress, Ctrl-C, and how it ends."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, overload

import typer

from evalfleet.cli.common import Invocation, say
from evalfleet.runs import launch, progress
from evalfleet.runs.control import Control
from evalfleet.runs.launch import AnyLease, AnyOutcome
from evalfleet.runs.matrix import MatrixOutcome
from evalfleet.runs.runner import Outcome, Runner
from evalfleet_collector.present.documents.leaderboard import leaderboard_document
from evalfleet_collector.present.documents.summary import summary_document
from evalfleet_collector.present.documents.verdict import too_many_errors
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.records.stops import Stop, StopReason


@overload
def run(runner: Runner, held: Lease, announcement: str = "") -> Outcome: ...
@overload
def run(runner: Runner, held: AnyLease, announcement: str = "") -> AnyOutcome: ...
def run(runner: Runner, held: AnyLease, announcement: str = "") -> AnyOutcome:
    control = Control()
    return launch.run(
        runner, held, control, while_driving=_attended(announcement or launch.announcement(held), control)
    )


@contextmanager
def _attended(announcement: str, control: Control) -> Iterator[None]:
    """Ctrl-C or SIGTERM lets the calls in flight finish, a second abandons them, and a third ends the process."""

    def on_signal(*_: object) -> None:
        control.signals += 1
        control.stop(Stop(StopReason.INTERRUPTED), control.grace if control.signals == 1 else 0)
        if control.signals > 2:  # a user's async function may be blocking the loop
            os._exit(3)

    handlers = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    say(announcement)
    try:
        with progress.shown(control):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def exit_with(outcome: AnyOutcome, cli: Invocation) -> NoReturn:
    if isinstance(outcome, MatrixOutcome):
        cli.print(outcome.leaderboard, leaderboard_document(outcome.leaderboard))
        _suggest_for_matrix(outcome, cli)
        raise typer.Exit(outcome.exit_code)
    without_reason = outcome.summary.model_copy(update={"reason": None})  # it follows, with what to do about it
    cli.print(outcome.summary, summary_document(outcome.experiment, without_reason))
    suggest_next_step(outcome, cli)
    raise typer.Exit(outcome.summary.exit_code)


def suggest_next_step(outcome: Outcome, cli: Invocation) -> None:
    summary = outcome.summary
    if summary.status != "completed":
        say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
        _suggest_resuming(summary.id, [outcome], cli)
        return
    if summary.too_many_errors:
        say(too_many_errors(summary))
    if summary.explanation and not cli.as_json:
        say(f"To see why the scores moved: {cli.command('explain', summary.id)}")
    _suggest_reading(outcome, cli)
    if summary.items.errored:
        say(f"To try the errored steps again: {cli.command('resume', summary.id, '--retry-errors')}")


def _suggest_for_matrix(outcome: MatrixOutcome, cli: Invocation) -> None:
    matrix = outcome.matrix
    for line in outcome.troubles():
        say(line)
    if outcome.unfinished:
        _suggest_resuming(matrix.id, outcome.unfinished, cli)
        return
    by_id = {variant.summary.id: variant for variant in outcome.variants}
    _suggest_reading(by_id[outcome.leaderboard.entries[0].id], cli)
    if not cli.as_json:
        say(f"To see the answers side by side: {cli.command('report', matrix.id, '--output', 'report.html')}")
    if any(variant.summary.items.errored for variant in outcome.variants):
        say(f"To try the errored steps again: {cli.command('resume', matrix.id, '--retry-errors')}")


def _suggest_resuming(stopped_id: str, stopped: list[Outcome], cli: Invocation) -> None:
    more = ["--budget", "USD"] if any(each.experiment.stop_reason == StopReason.BUDGET for each in stopped) else []
    say(f"What is done is kept. To go on: {cli.command('resume', stopped_id, *more)}")


def _suggest_reading(outcome: Outcome, cli: Invocation) -> None:
    summary = outcome.summary
    has_failures = any(metric.pass_rate is not None and metric.pass_rate < 1 for metric in summary.metrics.values())
    if not cli.as_json and (has_failures or summary.items.errored):
        say(f"To read the failures: {cli.command('rows', summary.id)}")
