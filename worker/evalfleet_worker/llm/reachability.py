"""Notices that an endpoint only fails for this worker, and hands the items that wait for it back to the fleet."""

import time

from evalfleet_shared.fleet.messages import Endpoint
from evalfleet_worker.claims import ClaimedItem

FAILURES = 5
SECONDS = 3  # failures come back sooner than answers, so a few in a row show nothing


class Reachability:
    """Watches one endpoint. The driver finds out whether other workers can reach it."""

    def __init__(self) -> None:
        self.movable: dict[object, tuple[ClaimedItem, Endpoint]] = {}  # the calls whose steps have paid for nothing
        self._failures, self._failing_since = 0, 0.0

    def answered(self) -> None:
        self._failures = 0

    def failed(self, cause: str) -> None:
        now = time.monotonic()
        if not self._failures:
            self._failing_since = now
        self._failures += 1
        if self._failures >= FAILURES and now - self._failing_since >= SECONDS:
            self._failures = 0
            for claim, endpoint in self.movable.values():
                if not claim.calls_in_flight:
                    claim.interrupt("unreachable", cause, endpoint)
