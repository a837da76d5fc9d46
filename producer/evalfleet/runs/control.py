"""How a running driver is watched and stopped from outside."""

from collections.abc import Callable
from dataclasses import dataclass, field

from evalfleet_shared.records.stops import Stop

GRACE_SECONDS = 25
SHORT_GRACE_SECONDS = 5  # where the calls in flight are unlikely to end well
STARTING = "Starting."


@dataclass(frozen=True)
class Progress:
    total: int
    done: int
    errored: int
    rate: float  # recent items a second
    cost: float | None
    note: str  # what limits the run
    seconds_without_worker: float = 0

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.rate > 0.001 else None


@dataclass
class Control:
    """Safe to use from another thread, or from a signal handler."""

    on_progress: Callable[[Progress], object] = lambda _: None
    note: str = STARTING  # what limits the run, as the driver last saw
    requested: Stop | None = None
    grace: float = GRACE_SECONDS  # for the calls in flight
    signals: int = 0  # how many a command has received. The calls in flight may still complete the run.
    _followers: list["Control"] = field(default_factory=list)

    def stop(self, stop: Stop, grace: float = GRACE_SECONDS) -> None:
        """The first reason stands, and the shortest grace."""
        self.grace = min(self.grace, grace)
        self.requested = self.requested or stop
        for follower in self._followers:
            follower.stop(stop, grace)

    def follower(self) -> "Control":
        """Returns a control that is stopped whenever this one is, and not the other way round."""
        self._followers.append(follower := Control())
        if self.requested:
            follower.stop(self.requested, self.grace)
        return follower
