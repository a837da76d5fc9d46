"""Drives an experiment or a matrix in a thread of its own, so that the caller can wait, await, iterate or interrupt."""

import asyncio
import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Self

from evalfleet.runs import launch, progress
from evalfleet.runs.control import GRACE_SECONDS, Control
from evalfleet.runs.launch import AnyLease, AnyOutcome
from evalfleet.runs.matrix import MatrixOutcome
from evalfleet.runs.runner import Runner
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.formatting import counted
from evalfleet_collector.present import console, terminal
from evalfleet_collector.present.documents.explanation import lead_of
from evalfleet_collector.present.documents.leaderboard import leaderboard_document
from evalfleet_collector.present.documents.verdict import gate_headline, scope_of
from evalfleet_collector.present.text import plain
from evalfleet_shared.once import once
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_worker.execution.timing import Executor, new_event_loop

_INTERRUPTED = Stop(StopReason.INTERRUPTED)
_HOW_TO_RESUME = "What is done is kept. To go on, repeat the call with resume={!r}."
_WAIT_SECONDS = 0.2  # Windows delivers no Ctrl-C to an endless wait


class _OutlastingExecutor(Executor):
    """A pool takes no work once the script has ended, but a job that outlasts it still needs to look up hosts."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with suppress(RuntimeError):
            return super().submit(function, *args, **kwargs)
        return _in_thread(lambda: function(*args, **kwargs), "evalfleet-executor")


def _in_thread(function: Callable[[], Any], name: str) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name=name, daemon=True).start()
    return future


@once
def background_loop() -> asyncio.AbstractEventLoop:
    """One for all runs, since a user's async client stays bound to the loop on which it was first used."""
    loop = new_event_loop(_OutlastingExecutor())
    threading.Thread(target=loop.run_forever, name="evalfleet-loop", daemon=True).start()
    return loop


class Job:
    outcome: Future[AnyOutcome]

    def __init__(self, runner: Runner, held: AnyLease) -> None:
        self._runner, self._held, self._control = runner, held, Control()

    def start(self) -> Self:
        console.say(launch.announcement(self._held))
        self.outcome = _in_thread(self._run, "evalfleet-driver")
        return self

    def give_up(self) -> None:
        """Pauses an experiment that was stored but will not be started."""
        with self._runner.db:
            self._held.stop(_INTERRUPTED)

    def wait(self) -> AnyOutcome:
        while not self.outcome.done():
            self.wait_up_to(_WAIT_SECONDS)
        return self.outcome.result()

    def wait_up_to(self, seconds: float) -> None:
        try:
            wait([self.outcome], seconds)
        except KeyboardInterrupt:
            self._interrupt()
            raise

    async def awaited(self) -> AnyOutcome:
        """Cancelling the caller has the effect that Ctrl-C has on `wait`."""
        ended = asyncio.wrap_future(self.outcome)
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            self._control.stop(_INTERRUPTED)
            try:
                await asyncio.wait([ended])
            finally:
                self._control.stop(_INTERRUPTED, grace=0)
            raise

    def outlast_the_script(self) -> None:
        """Python joins non-daemon threads before it exits. Ctrl-C ends that wait, and `atexit` then pauses the run."""
        atexit.register(self._interrupt)
        threading.Thread(target=self.wait, name="evalfleet-exit", daemon=False).start()

    def _interrupt(self) -> None:
        """Lets the calls in flight finish. Another Ctrl-C abandons them."""
        for grace in (GRACE_SECONDS, 0):
            self._control.stop(_INTERRUPTED, grace)
            with suppress(KeyboardInterrupt):
                while wait([self.outcome], _WAIT_SECONDS).not_done:
                    pass

    def _run(self) -> AnyOutcome:
        with self._runner.db:
            outcome = launch.run(self._runner, self._held, self._control, progress.shown(self._control))
        if isinstance(outcome, MatrixOutcome):
            _report_ranking(outcome)
        else:
            _report_ending(outcome.summary)
        return outcome


def _report_ranking(outcome: MatrixOutcome) -> None:
    terminal.print_document(leaderboard_document(outcome.leaderboard), stderr=True)
    for line in outcome.troubles():
        console.say(line)
    if outcome.unfinished:
        console.say(_HOW_TO_RESUME.format(outcome.matrix.id))


def _report_ending(summary: Summary) -> None:
    """Errors are always printed: a script that prints only a mean would hide them."""
    if summary.status != "completed":
        console.say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
        console.say(_HOW_TO_RESUME.format(summary.id))
        return
    items, verdict = summary.items, f" {gate_headline(summary.gate)[0]}." if summary.gate else ""
    console.say(f"Finished {summary.id}: {counted(items.done, 'item')}, {items.errored:,} errored.{verdict}")
    for sentence in [*([lead_of(summary.explanation)] if summary.explanation else []), *scope_of(summary)]:
        console.say(plain(sentence))
    for error in summary.errors[:3]:
        console.say(f"  {error.count:,} in {error.step}: {error.cause}")
        for lead in error.leads:
            console.say(f"    {lead}")
    for warning in [*(summary.gate.warnings if summary.gate else ()), *summary.warnings]:
        console.say(warning, label="warning")
