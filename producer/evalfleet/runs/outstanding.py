"""Tracks the items that are with workers or on the queue, and finds those that must be sent again."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

from evalfleet_shared.fleet.backend import WORKER_SECONDS, FleetView
from evalfleet_shared.fleet.messages import Report, Task, WorkerState

LAPSES_BEFORE_ALONE = 2
DEATHS_BEFORE_ERROR = 2
_FINAL_REPORTS_SECONDS = 0.5  # for the reports of a worker that has just left
_IN_TRANSIT_SECONDS = 3  # between the queue and a claim
_UNLISTED_BEATS = 10
_QUEUED_SECONDS = 30  # the queue may never be empty while other experiments run


@dataclass
class Delivery:
    """One sending of an item."""

    ticket: str
    unclaimed_since: float
    worst_cost: float = 0
    sent_at: float = 0
    size: int = 0  # bytes
    images: dict[str, int] = field(default_factory=dict)  # the bytes of each, by its digest
    claimed: bool = False
    recalled_from: str | None = None  # the worker that may still have a call in flight, though its claim is gone
    lost_after: int | None = None  # the count of batches to read, since its report may be among them
    started_alone: bool = False
    missing_since: float | None = None
    unlisted_since: int | None = None  # the heartbeat of its worker

    def missing_for(self, now: float) -> float:
        self.missing_since = now if self.missing_since is None else self.missing_since
        return now - self.missing_since

    def never_arrived(self, queued: int, now: float) -> bool:
        if queued:
            self.missing_since = None
            return now - self.unclaimed_since > _QUEUED_SECONDS
        return self.missing_for(now) > _IN_TRANSIT_SECONDS

    def was_dropped(self, worker: WorkerState, key: str, item: int, now: float) -> bool:
        """A claim can outlive the work: if the reply to it was lost, or Redis came back from an old snapshot."""
        self.unclaimed_since, self.missing_since = now, None
        if key in worker.loads and item in worker.loads[key].items:
            self.unlisted_since = None
            return False
        self.unlisted_since = worker.beat if self.unlisted_since is None else self.unlisted_since
        return worker.beat - self.unlisted_since > _UNLISTED_BEATS


class Outstanding(dict[int, Delivery]):
    def __init__(self) -> None:
        super().__init__()
        self._lapses: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._trusted_from = 0.0
        self.batches_read = 0

    def tickets(self) -> dict[int, str]:
        return {item: delivery.ticket for item, delivery in self.items()}

    def is_suspect(self, task: Task) -> bool:
        return self._lapses[task.item] >= LAPSES_BEFORE_ALONE

    def is_fatal(self, task: Task) -> bool:
        return self._deaths[task.item] >= DEATHS_BEFORE_ERROR

    def allow_for_outage(self, now: float) -> None:
        """Workers may look dead only because they could not send heartbeats."""
        self._trusted_from = now + WORKER_SECONDS / 2
        for delivery in self.values():
            delivery.missing_since, delivery.unlisted_since, delivery.started_alone = None, None, False

    def apply(self, report: Report) -> Delivery | None:
        """Removes and returns the item's current delivery, if this ends it."""
        delivery = self.get(report.item)
        if delivery is None or delivery.ticket != report.ticket:
            return None
        delivery.started_alone |= report.started_alone
        return self.pop(report.item) if report.ending else None

    def forget(self, item: int) -> None:
        """Clears the failures that count against an item, once it is done or its conversation has gone on."""
        self._lapses.pop(item, None)
        self._deaths.pop(item, None)

    def to_recall(self, view: FleetView, workers: Container[str]) -> list[int]:
        """Returns the items that these workers have claimed."""
        return [
            item
            for item, claim in view.claims.items()
            if claim.worker in workers and item in self and self[item].ticket == claim.ticket
        ]

    def sweep(self, view: FleetView, key: str, now: float) -> list[int]:
        """Removes and returns those whose worker has died or dropped them, or whose message is lost."""
        workers, lost = {worker.id: worker for worker in view.workers}, []
        for item, delivery in self.items():
            claim = view.claims.get(item)
            claimant = claim.worker if claim and claim.ticket == delivery.ticket else delivery.recalled_from
            delivery.claimed = claimant in workers
            if claimant is None:
                gone = delivery.never_arrived(view.queued, now)
            elif claimant in workers:
                gone = delivery.was_dropped(workers[claimant], key, item, now)
            else:
                gone = delivery.missing_for(now) > _FINAL_REPORTS_SECONDS and now > self._trusted_from
            if not gone:
                delivery.lost_after = None
            elif self._has_read_its_reports(delivery, view):
                lost.append(item)
                if claimant is not None and claimant not in workers:
                    (self._deaths if delivery.started_alone else self._lapses)[item] += 1
        for item in lost:
            del self[item]
        return lost

    def _has_read_its_reports(self, delivery: Delivery, view: FleetView) -> bool:
        """With a slow store, an item that its worker no longer has may be finished, and its report still unread."""
        if delivery.lost_after is None:
            delivery.lost_after = self.batches_read + view.unread
        return not view.unread or self.batches_read >= delivery.lost_after
