"""Starts a call of a heavy function only when there is CPU for it, so that its latency holds no queueing.

A light function starts at once. A heavy one, or one that is not yet known, starts when the calls in flight are waiting
for something else than the CPU. So a function that computes runs one call at a time, and one that waits runs many.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median_low

from evalfleet_shared.fleet.messages import CpuState
from evalfleet_worker.execution.contention import Contention
from evalfleet_worker.execution.timing import Timing, waited_for_a_core

HEAVY_SECONDS = 0.01  # of CPU in a call: two of Python's switch intervals
_SAMPLE_SECONDS, _SLOW_SAMPLE_SECONDS = 0.002, 0.02
_UNKNOWN_IDLE_SECONDS = 0.006
_HEADROOM = 1.1
_MAX_PROFILES = 1024
_STATE_SECONDS = 1
_SATURATED = 0.85


@dataclass(eq=False)
class _Profile:
    """What is known of one function."""

    loads: deque[float] = field(default_factory=lambda: deque(maxlen=7))
    load: float | None = None  # the median, so that a first call's imports do not count
    core_share: float = 0  # the most of its time that a call has spent on the CPU
    served: float = 0  # the load that was admitted, by which functions take turns

    @property
    def is_light(self) -> bool:
        return self.load is not None and self.load < HEAVY_SECONDS

    @property
    def is_heavy(self) -> bool:
        return len(self.loads) > 1 and not self.is_light

    @property
    def idle_needed(self) -> float:
        return _UNKNOWN_IDLE_SECONDS if self.load is None else min(self.load / 10, 0.02)


@dataclass(eq=False)
class Turn:
    profile: _Profile
    granted: asyncio.Future[None] | None = None  # None where the call need not wait
    peers: int = 0  # the most calls, of heavy or unknown functions, that were in flight with it


class CpuAdmission:
    def __init__(self) -> None:
        self.contention = Contention()
        self._profiles: dict[Hashable, _Profile] = {}
        self._waiting: dict[_Profile, deque[Turn]] = {}
        self._running: set[Turn] = set()
        self._task: asyncio.Task[None] | None = None
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._admitted_at_cpu, self._overrides = 0.0, 0
        self._held = self._blocked = self._paced_until = 0.0
        self._state = CpuState()
        self._state_since: tuple[float, float, float] | None = None

    def request(self, function: Hashable) -> Turn:
        """Returns a turn, which is to be awaited if it has a future, and released in any case."""
        if function not in self._profiles and len(self._profiles) >= _MAX_PROFILES:
            del self._profiles[next(iter(self._profiles))]
        turn = Turn(profile := self._profiles.get(function) or self._profiles.setdefault(function, _Profile()))
        if profile.is_light:
            return turn
        self._keep_sampling()
        if not (self._running or self._waiting):
            self._start(turn)
            return turn
        if profile not in self._waiting:
            profile.served = min((other.served for other in self._waiting), default=0)
        turn.granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(profile, deque()).append(turn)
        return turn

    def release(self, turn: Turn, timing: Timing | None = None, seconds: float = 0) -> None:
        """`timing` is that of the call, which took that many seconds, if it was made."""
        self._running.discard(turn)
        if turn.granted:
            turn.granted.cancel()
        profile = turn.profile
        if timing is not None and timing.is_complete:
            profile.loads.append(timing.load)
            profile.load = median_low(profile.loads)
            profile.core_share = max(profile.core_share, timing.load / max(seconds, timing.load, 1e-6))
            self._blocked += timing.blocked if timing.blocked > 9 * timing.loop_cpu else 0
            self._overrides = 0
            if profile.is_heavy:
                self.contention.heavy_at = time.monotonic()
        if profile.is_light:
            for waiting in self._waiting.pop(profile, ()):
                _grant(waiting)
        elif not self._running and timing and timing.thread_cpu > timing.loop_cpu + timing.blocked:
            self._admit_next()  # after one that held the loop, the loop first gets a sample's time to catch up

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Samples the event loop throughout the block, since other engines and our own work can delay it too."""
        self.contention.watchers += 1
        self._keep_sampling()
        try:
            yield
        finally:
            self.contention.watchers -= 1

    def state(self) -> CpuState:
        """Returns the use of the CPU over about the last second."""
        now = time.monotonic(), time.process_time(), waited_for_a_core()
        self._state_since = self._state_since or now
        elapsed, cpu, core_wait = (new - old for new, old in zip(now, self._state_since, strict=True))
        if elapsed >= _STATE_SECONDS:
            cores, is_full = cpu / elapsed, cpu + min(core_wait, cpu) > _SATURATED * elapsed
            saturated = self._held > elapsed / 2 or (is_full and not self.contention.gil_is_free)
            self._state = CpuState(cores=round(cores, 2), saturated=saturated, loop_blocked=self._blocked > elapsed / 2)
            self._state_since, self._held, self._blocked = now, 0, 0
        return self._state

    async def close(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    def _keep_sampling(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._admit_all())

    async def _admit_all(self) -> None:
        while self._waiting or self._running or self.contention.watchers:
            began, was_waiting = time.monotonic(), bool(self._waiting)
            await self.contention.sample(_SAMPLE_SECONDS if was_waiting else _SLOW_SAMPLE_SECONDS)
            if was_waiting and (not self.contention.idle_for or any(profile.is_heavy for profile in self._waiting)):
                self._held += time.monotonic() - began
            self._admit_next()

    def _admit_next(self) -> None:
        if not self._waiting:
            return
        profile = min(self._waiting, key=lambda each: each.served)
        queue, count = self._waiting[profile], self._room_for(profile)
        while queue and count:
            if _grant(turn := queue.popleft()):
                self._start(turn)
                count -= 1
        if not queue:
            del self._waiting[profile]

    def _room_for(self, profile: _Profile) -> int:
        contention = self.contention
        if not self._running:
            return 1
        if time.monotonic() < self._paced_until:
            return 0
        if contention.idle_for >= profile.idle_needed:
            # An unknown function's calls start in growing batches, unless the last ones used the CPU before waiting.
            seems_light = profile.load is None and time.process_time() - self._admitted_at_cpu < HEAVY_SECONDS
            return 1 + len(self._running) // 4 if seems_light else 1
        if contention.idle_for:
            return 0
        profiles = [profile, *(turn.profile for turn in self._running)]
        if contention.gil_is_free and sum(each.core_share or 1 for each in profiles) <= self._cores:
            return 1
        # Far more CPU has gone than a call takes, so it may be another thread's, which must not starve the calls.
        usual = max(2.0**self._overrides if each.load is None else 3 * each.load for each in profiles)
        if time.process_time() - self._admitted_at_cpu > usual * (self._cores if contention.gil_is_free else 1):
            self._overrides += 1
            return 1
        return 0

    def _start(self, turn: Turn) -> None:
        self._running.add(turn)
        for each in self._running:
            each.peers = max(each.peers, len(self._running) - 1)
        turn.profile.served += turn.profile.load or HEAVY_SECONDS
        if turn.profile.is_heavy:  # calls that wait first and compute later would otherwise all compute at once
            cores = self._cores if self.contention.gil_is_free else 1
            self._paced_until = time.monotonic() + _HEADROOM * (turn.profile.load or 0) / cores
        self._admitted_at_cpu, self.contention.idle_for = time.process_time(), 0


def _grant(turn: Turn) -> bool:
    """Returns False for a turn that was given up while it waited."""
    if turn.granted is None or turn.granted.done():
        return False
    turn.granted.set_result(None)
    return True
