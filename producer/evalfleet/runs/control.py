"""How a running driver is watched and stopped from outside."""

from collections.abc import Callable
from dataclasses import dataclass

from evalfleet_collector.store.experiments import Status

GRACE_SECONDS = 25


@dataclass(frozen=True)
class Progress:
    total: int
    done: int
    errored: int
    rate: float  # items a second, of late
    cost: float | None
    note: str  # what limits it

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.rate > 0.001 else None


@dataclass
class Control:
    """Safe to use from another thread, or from a signal handler."""

    on_progress: Callable[[Progress], object] = lambda _: None
    note: str = "Starting."  # what limits it, as the driver last saw
    status: Status | None = None  # what the experiment is to be left as
    reason: str | None = None
    grace: float = GRACE_SECONDS  # for the calls in flight

    def stop(self, status: Status, reason: str | None, grace: float = GRACE_SECONDS) -> None:
        """The first reason stands, and the shortest grace."""
        self.grace = min(self.grace, grace)
        if self.status is None:
            self.reason, self.status = reason, status
