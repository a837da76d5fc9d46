"""Watches how a process's threads and tasks compete for the GIL, by how late the event loop wakes."""

import asyncio
import sys
import time
from typing import NamedTuple

from evalfleet_worker.execution.timing import Timing

_BUSY_SHARE = 0.25  # of a core; other processes may be taking the rest
_DOUBTFUL_SHARE = 0.2
_CROWDED_TURNS = 3
_NOTICEABLE_SECONDS = 0.025
_NOTICEABLE_SHARE = 0.25


class Mark(NamedTuple):
    """Running totals, whose differences describe the time between two marks."""

    at: float
    cpu: float
    lag_area: float
    crowded: float


class Contention:
    def __init__(self) -> None:
        self.idle_for = 0.0  # how long the threads other than the loop's have left the CPU alone
        self.heavy_at = 0.0  # when a call of a function that is known to be heavy last ended
        self.watchers = 0  # the calls that want to know of any delay, and not only of one behind a heavy function
        self._lag_area = self._crowded = 0.0
        self._prompt_wakes = 0
        self._due: float | None = None

    @property
    def gil_is_free(self) -> bool:
        """Whether what last used the CPU was native code that had released the GIL."""
        return self._prompt_wakes >= 4

    async def sample(self, seconds: float) -> None:
        began, cpu_before, own_before = time.monotonic(), time.process_time(), time.thread_time()
        self._due = began + seconds
        try:
            await asyncio.sleep(seconds)
        finally:
            now = self.mark()
            self._lag_area, self._crowded, self._due = now.lag_area, now.crowded, None
        own = time.thread_time() - own_before
        # A thread that runs Python gives up the GIL only after the switch interval.
        is_prompt = now.at - began - max(seconds, own) < sys.getswitchinterval() * 0.7
        if now.cpu - cpu_before - own > _BUSY_SHARE * seconds:
            self.idle_for, self._prompt_wakes = 0, self._prompt_wakes + 1 if is_prompt else 0
        else:  # after a late wake, a thread may be holding the GIL and lack a core
            self.idle_for += seconds if is_prompt else seconds * _DOUBTFUL_SHARE

    def mark(self) -> Mark:
        now, cpu, lag_area, crowded = time.monotonic(), time.process_time(), self._lag_area, self._crowded
        if self._due and (lag := now - self._due) > 0:  # the sample that is under way
            lag_area += lag * lag
            if lag > _CROWDED_TURNS * sys.getswitchinterval():
                crowded += lag
        return Mark(now, cpu, lag_area, crowded)

    def delay_since(self, start: Mark, own: Timing | None = None) -> float:
        """Estimates how long a call waited behind other work. It is good enough to warn by, and no more."""
        if self.heavy_at < start.at and not self.watchers:
            return 0
        end, turn = self.mark(), sys.getswitchinterval()
        elapsed = end.at - start.at
        lag = (end.lag_area - start.lag_area) / elapsed if elapsed else 0
        if own is None:
            return 2 * lag  # a request waits for the loop to be sent, and again to be read
        # A thread waits that long for each of its turns, one turn of which the loop spent waiting for the thread.
        delay = max(0, lag - turn) * (1 + own.thread_cpu / turn)
        others = max(end.cpu - start.cpu, 0 if own.thread_cpu > own.loop_cpu else end.crowded - start.crowded)
        return max(0, min(delay, others - own.load, elapsed - own.queued - own.load))


def is_noticeable(delay: float, latency: float) -> bool:
    return delay > max(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * latency)
