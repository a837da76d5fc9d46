"""Tells when waiting longer will not help: workers decline, the budget is spent, or a provider stays down."""

from evalfleet.runs import window
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.messages import BUDGET
from evalfleet_shared.fleet.quotas import QuotaState

DECLINED_SECONDS = 60
BUDGET_SECONDS = 1.5  # longer than a heartbeat and a waiting call's next try


class Stalls:
    def __init__(self, key: str, now: float) -> None:
        self._key, self._advanced = key, now
        self._worked = self._afforded = now
        self.declined_by: str | None = None

    def advance(self, now: float) -> None:
        """A step was stored."""
        self._advanced = self._worked = self._afforded = now
        self.declined_by = None

    def hear_decline(self, reason: str, now: float) -> None:
        if self.declined_by is None:
            self._worked = now
        self.declined_by = reason

    def see(self, view: FleetView, now: float) -> None:
        running, waiting = window.running(view, self._key), window.waiting(view, self._key)
        if running or waiting:
            self._worked, self.declined_by = now, None
        if running or set(waiting) != {BUDGET}:
            self._afforded = now

    def all_decline(self, now: float) -> bool:
        return self.declined_by is not None and now - self._worked > DECLINED_SECONDS

    def out_of_budget(self, now: float) -> bool:
        return now - self._afforded > BUDGET_SECONDS

    def failing_quota(self, view: FleetView, patience: float, now: float) -> QuotaState | None:
        stalled_for = now - self._advanced
        return next((state for state in view.quotas.values() if min(state.troubled_for, stalled_for) > patience), None)
