"""Limits the items that have a call or a function in flight on a worker."""

import asyncio
import math
import time
from collections import Counter, deque
from contextlib import nullcontext

from evalfleet_worker.claims import ClaimedItem

_MAX_READ_AHEAD = 1000
_ROUND_TRIPS_FOR_A_CALL = 6  # for its message, its claim, its budget and its quota
_SUSPENDED_SECONDS = 0.1
_FIRST_GUESS = 1.0


class Slots:
    """An item that only waits for Redis occupies none, so a distant Redis does not lower the calls in flight."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.is_suspended = False
        self.mean_seconds = _FIRST_GUESS  # for which one is occupied
        self._uses: Counter[ClaimedItem] = Counter()
        self._since: dict[ClaimedItem, float] = {}
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._vacated = 0

    def read_ahead(self, round_trip: float) -> int:
        """Returns how many more items than slots must be in hand to keep every slot occupied."""
        wanted = self.count * _ROUND_TRIPS_FOR_A_CALL * round_trip / max(self.mean_seconds, 0.001)
        return min(_MAX_READ_AHEAD, math.ceil(wanted))

    def forget_durations(self) -> None:
        """The next experiment's calls may be much slower, and reading far ahead would then keep items from others."""
        self.mean_seconds, self._vacated = _FIRST_GUESS, 0

    def suspend(self, is_suspended: bool) -> None:
        """Lets nothing start, and hands nothing back. It may be called from any thread."""
        self.is_suspended = is_suspended

    async def occupy(self, claim: ClaimedItem) -> None:
        """An item's steps share one slot. `vacate` must follow. Raises Interrupted."""
        try:
            while self._must_wait(claim):
                if self.is_suspended:
                    await claim.sleep(_SUSPENDED_SECONDS)
                else:
                    self._waiters.append(asyncio.get_running_loop().create_future())
                    await claim.wait(self._waiters[-1])
            self._uses[claim] += 1
            self._since.setdefault(claim, time.monotonic())
        finally:
            self._wake_next()  # this one may have been woken for a slot that it did not take

    async def occupy_within(self, claim: ClaimedItem, seconds: float) -> bool:
        """Returns whether it has occupied one."""
        try:
            async with asyncio.timeout(seconds) if self._must_wait(claim) else nullcontext():
                await self.occupy(claim)
        except TimeoutError:
            return False
        return True

    def vacate(self, claim: ClaimedItem) -> None:
        self._uses[claim] -= 1
        if not self._uses[claim]:
            del self._uses[claim]
            self._vacated += 1
            seconds = time.monotonic() - self._since.pop(claim)
            self.mean_seconds += (seconds - self.mean_seconds) / min(self._vacated, 2 * self.count)
            self._wake_next()

    def _must_wait(self, claim: ClaimedItem) -> bool:
        return self.is_suspended or (claim not in self._uses and len(self._uses) >= self.count)

    def _wake_next(self) -> None:
        while self._waiters and len(self._uses) < self.count:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return
