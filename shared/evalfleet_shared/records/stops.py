"""Why a run stopped before it was complete. Code looks at the reason, and the message is made from it."""

from enum import StrEnum
from typing import Literal

Status = Literal["queued", "running", "paused", "cancelled", "completed"]


class StopReason(StrEnum):
    """The values are stored, so they never change."""

    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    HANDED_BACK = "handed_back"  # by a `serve` that is shutting down
    BUDGET = "budget"
    SETUP = "setup"  # no item can succeed until a person acts, as with a bad key
    DECLINED = "declined"
    SICK_WORKERS = "sick_workers"
    PROVIDER_OUTAGE = "provider_outage"
    REDIS_OUTAGE = "redis_outage"
    STORE_OUTAGE = "store_outage"
    LEASE_LOST = "lease_lost"
    DRIVER_FAILED = "driver_failed"
    DRIVER_DIED = "driver_died"
    CANNOT_SERVE = "cannot_serve"
    NO_WORKER = "no_worker"  # `serve` gave its place to the next slot of its schedule
    LATE_ANSWER = "late_answer"  # it came after the last item was done


_STATUSES: dict[StopReason, Status] = {StopReason.CANCELLED: "cancelled", StopReason.HANDED_BACK: "queued"}
_MESSAGES = {
    StopReason.INTERRUPTED: "It was interrupted.",
    StopReason.BUDGET: "The budget of ${budget:g} is reached: {spent}, and the next call might pass it.",
    StopReason.SETUP: "{cause}",
    StopReason.DECLINED: "Declined by {cause}",
    StopReason.SICK_WORKERS: "Every worker that is alive has been taken out, such as {worker}: {cause}",
    StopReason.PROVIDER_OUTAGE: "{quota} has failed for {seconds:g} s: {cause}",
    StopReason.REDIS_OUTAGE: "Waiting for Redis: {cause}",
    StopReason.STORE_OUTAGE: "Waiting for the store: {cause}",
    StopReason.LEASE_LOST: "{cause}",
    StopReason.DRIVER_FAILED: "Its driver failed with {error}.",
    StopReason.DRIVER_DIED: "Its driver died.",
    StopReason.CANNOT_SERVE: "`serve` cannot run it. {cause}",
    StopReason.NO_WORKER: "No worker was alive, so it made way for the next scheduled run.",
    StopReason.LATE_ANSWER: "A late answer replaced an errored one, and is not yet scored.",
}


class Stop:
    """A reason, the status in which it leaves the experiment, and its message. `details` fill in the message."""

    def __init__(self, reason: StopReason, **details: object) -> None:
        self.reason = reason
        self.status = _STATUSES.get(reason, "paused")
        self.message = _MESSAGES[reason].format(**details) if reason in _MESSAGES else None
