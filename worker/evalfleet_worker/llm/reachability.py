"""Notices that an endpoint only fails for this worker, and hands the items that wait for it back to the fleet."""

import math
import time
from dataclasses import dataclass

from evalfleet_shared.fleet.messages import Endpoint
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.errors import ErrorKind, StepError

FAILURES = 5
SECONDS = 3  # failures come back sooner than answers, so a few in a row show nothing


@dataclass(eq=False)
class Call:
    claim: ClaimedItem
    endpoint: Endpoint
    is_due: bool = False  # it was in flight when the others were handed back, and follows them if it fails


class Reachability:
    """Watches one endpoint. The driver finds out whether other workers can reach it."""

    def __init__(self) -> None:
        self.movable: set[Call] = set()  # those whose steps have paid for nothing
        self._failures, self._failing_since, self._answered_at = 0, 0.0, -math.inf
        self._has_served = False

    def succeeded(self) -> None:
        self._has_served = True
        self._answered()

    def failed(self, call: Call, error: StepError, began: float, counts: bool) -> None:
        """`counts` is false where the item itself may be the cause."""
        # Any worker is throttled now and then, but one whose key has no quota is never served.
        if error.is_permanent or (error.kind is ErrorKind.THROTTLED and self._has_served):
            self._answered()
            return
        if counts:
            if not self._failures:
                self._failing_since = max(began, self._answered_at)
            self._failures += 1
        if self._failures >= FAILURES and time.monotonic() - self._failing_since >= SECONDS:
            self._failures = 0
            for each in self.movable:
                each.is_due = True
        elif not call.is_due:
            return
        for each in self.movable:
            if each.is_due and not each.claim.calls_in_flight:
                each.claim.interrupt("unreachable", f"{call.endpoint.model}: {error}", each.endpoint)

    def _answered(self) -> None:
        self._failures, self._answered_at = 0, time.monotonic()
