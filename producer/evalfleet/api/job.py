"""Drives an experiment in a thread of its own, so that the caller can wait, await, iterate or interrupt."""

import asyncio
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Self

from evalfleet.api.progress import shown
from evalfleet.api.summarizing import SummaryEvaluators
from evalfleet.plans.prepare import LiveFunctions
from evalfleet.runs.aftermath import wrap_up
from evalfleet.runs.control import GRACE_SECONDS, Control
from evalfleet.runs.runner import drive
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import record_summary_metrics
from evalfleet_collector.present import console
from evalfleet_collector.store import experiments
from evalfleet_collector.store.leases import Lease

_INTERRUPTED = "It was interrupted."
_SLICE_SECONDS = 0.2  # Windows delivers no Ctrl-C to an endless wait


@cache
def _lasting_loop() -> asyncio.AbstractEventLoop:
    """One for all runs, since a user's async client stays bound to the loop on which it was first used."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalfleet-loop", daemon=True).start()
    return loop


class Job:
    def __init__(
        self,
        lease: Lease,
        redis_url: str | None,
        live: LiveFunctions,
        loop: asyncio.AbstractEventLoop | None = None,
        summarizers: SummaryEvaluators | None = None,
    ) -> None:
        self.lease, self._redis_url, self._loop, self._summarizers = lease, redis_url, loop, summarizers
        self._live = None if redis_url else live  # workers import their own, which the driver's digests must match
        self.outcome: Future[Summary] = Future()
        self._control = Control()

    def start(self) -> Self:
        experiment = self.lease.experiment
        console.say(f"Running {experiment.id}: {_items(experiment.total)}.")
        self.outcome.set_running_or_notify_cancel()
        threading.Thread(target=self._run, name="evalfleet-driver", daemon=True).start()
        return self

    def wait(self) -> Summary:
        while not self.outcome.done():
            self.wait_up_to(_SLICE_SECONDS)
        return self.outcome.result()

    def wait_up_to(self, seconds: float) -> None:
        """Ctrl-C lets the calls in flight finish, a second one abandons them, and then it is raised."""
        try:
            wait([self.outcome], seconds)
        except KeyboardInterrupt:
            for grace in (GRACE_SECONDS, 0):
                self._control.stop("paused", _INTERRUPTED, grace)
                with suppress(KeyboardInterrupt):
                    while wait([self.outcome], _SLICE_SECONDS).not_done:
                        pass
            raise

    async def awaited(self) -> Summary:
        """Being cancelled is as Ctrl-C is to `wait`."""
        ended = asyncio.wrap_future(self.outcome)
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            self._control.stop("paused", _INTERRUPTED)
            try:
                await asyncio.wait([ended])
            finally:
                self._control.stop("paused", _INTERRUPTED, grace=0)
            raise

    def outlast_the_script(self) -> None:
        """For a job that nobody waits for. `atexit` would be too late: by then Python starts no more threads."""
        import concurrent.futures.thread  # noqa: F401 (its own hook must come first, so that it runs last)

        threading._register_atexit(self.wait)  # type: ignore[attr-defined]

    def give_up(self) -> None:
        """In place of `start`."""
        with self.lease.db:
            self.lease.release("paused", _INTERRUPTED)

    def _run(self) -> None:
        db, experiment = self.lease.db, self.lease.experiment
        loop = self._loop or _lasting_loop()
        try:
            with db:
                with shown() as self._control.on_progress:
                    summary = drive(self.lease, self._redis_url, self._control, self._live, loop)
                if summary.status == "completed":
                    if metrics := self._summarizers and self._summarizers.metrics(db, experiment, loop):
                        summary = record_summary_metrics(db, experiments.refreshed(db, experiment), metrics)
                    _say_how_it_went(summary)
                else:
                    console.say(f"{summary.status.capitalize()}. {summary.reason or ''}".strip())
                    console.say(f"What is done is kept. To go on, repeat the call with resume={summary.id!r}.")
                if summary.reason != _INTERRUPTED:
                    wrap_up(db, experiment)
        except BaseException as error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(summary)


def _say_how_it_went(summary: Summary) -> None:
    """Errors are told unasked: a script that prints only a mean would hide them."""
    items, verdict = summary.items, f" Gate: {summary.gate.verdict}." if summary.gate else ""
    console.say(f"Finished {summary.id}: {_items(items.done)}, {items.errored:,} errored.{verdict}")
    for error in summary.errors[:3]:
        console.say(f"  {error.count:,} in {error.step}: {error.cause}")


def _items(count: int) -> str:
    return "1 item" if count == 1 else f"{count:,} items"
