"""The items that are out with workers or on the queue, and which of them must be sent again."""

from collections import Counter
from dataclasses import dataclass

from evalfleet_shared.fleet.seam import WORKER_SECONDS, FleetView
from evalfleet_shared.messages import Report, Task

LAPSES_BEFORE_ALONE = 2
DEATHS_BEFORE_ERROR = 2
_LAST_WORDS_SECONDS = 0.5  # for the reports of a worker that has just left
_IN_TRANSIT_SECONDS = 3  # between the queue and a claim
_QUEUED_SECONDS = 30  # the queue may never be empty while other experiments run


@dataclass
class Sending:
    ticket: str
    unclaimed_since: float
    worst_cost: float = 0
    set_aside: bool = False  # its worst cost went into a ledger that was rebuilt
    claimed: bool = False
    started_alone: bool = False
    missing_since: float | None = None


class Outstanding(dict[int, Sending]):
    def __init__(self) -> None:
        super().__init__()
        self._lapses: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._calm_from = 0.0

    def tickets(self) -> dict[int, str]:
        return {item: sending.ticket for item, sending in self.items()}

    def is_suspect(self, task: Task) -> bool:
        return self._lapses[task.item] >= LAPSES_BEFORE_ALONE

    def is_fatal(self, task: Task) -> bool:
        return self._deaths[task.item] >= DEATHS_BEFORE_ERROR

    def redis_faltered(self, now: float) -> None:
        """Workers may look dead only because they could not beat."""
        self._calm_from = now + WORKER_SECONDS / 2
        for sending in self.values():
            sending.missing_since, sending.started_alone = None, False

    def hear(self, report: Report) -> Sending | None:
        """Removes and returns the item's current sending, if this ends it."""
        sending = self.get(report.item)
        if sending is None or sending.ticket != report.ticket:
            return None
        sending.started_alone |= report.started_alone
        return self.pop(report.item) if report.ending else None

    def forget(self, item: int) -> None:
        """It is done."""
        self._lapses.pop(item, None)
        self._deaths.pop(item, None)

    def sweep(self, view: FleetView, now: float) -> list[int]:
        """Removes and returns those whose worker has died, or whose message is lost."""
        alive, lost = {worker.id for worker in view.workers}, []
        for item, sending in self.items():
            claim = view.claims.get(item)
            worker = claim.worker if claim and claim.ticket == sending.ticket else None
            sending.claimed = worker in alive
            if worker is not None:
                sending.unclaimed_since = now
            if sending.claimed or (worker is None and view.queued):
                sending.missing_since = None
            elif sending.missing_since is None:
                sending.missing_since = now
            missing_for = 0 if sending.missing_since is None else now - sending.missing_since
            if worker is None:
                if missing_for > _IN_TRANSIT_SECONDS or now - sending.unclaimed_since > _QUEUED_SECONDS:
                    lost.append(item)
            elif missing_for > _LAST_WORDS_SECONDS and now > self._calm_from:
                lost.append(item)
                (self._deaths if sending.started_alone else self._lapses)[item] += 1
        for item in lost:
            del self[item]
        return lost
