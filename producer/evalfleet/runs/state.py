"""What a driver knows about its run. Stop rules read it, and nothing here looks at a clock of its own."""

from collections import deque
from dataclasses import dataclass, field

from evalfleet.runs.budget import BudgetTracker
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.results import Collected
from evalfleet_collector.store.work import Counts
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.messages import BUDGET
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.spec.experiment import exceeds_max_errors

_RATE_SECONDS, _RATE_ITEMS = 5, 10
_OUTAGE_GAP_SECONDS = 30  # failures that are further apart belong to different outages


class Throughput:
    """Items a second, over the last few seconds, or over the last few items if those took longer."""

    def __init__(self, done: int, now: float) -> None:
        self._marks = deque([(now, done)])
        self.rate = 0.0

    def mark(self, done: int, now: float) -> None:
        marks = self._marks
        if done != marks[-1][1]:
            marks.append((now, done))
        while len(marks) > 2 and marks[1][0] < now - _RATE_SECONDS and marks[1][1] <= done - _RATE_ITEMS:
            marks.popleft()
        began, before = marks[0]
        self.rate = max(0, done - before) / max(now - began, 0.1)


@dataclass(frozen=True)
class Incident:
    """A failure that keeps recurring, and the stop that it leads to if it lasts."""

    stop: Stop
    first_at: float
    latest_at: float


@dataclass
class RunState:
    experiment: Experiment  # as it was when the driver started
    budget: BudgetTracker
    embedded: bool
    polled_at: float  # when `view` was read
    view: FleetView = field(default_factory=FleetView)
    stopping_since: float | None = None
    halt: Stop | None = None  # a worker's report that no item can succeed
    declines: Incident | None = None  # since any worker last had an item in hand
    outage: Incident | None = None  # of Redis or the store
    taken_out: dict[str, str] = field(default_factory=dict)  # the sick workers, each with the cause
    is_reviewed: bool = True  # triage has seen every result, so the errors that are stored will stand
    counts_are_stale: bool = False  # a commit may have happened without its acknowledgement

    def __post_init__(self) -> None:
        self.done, self.errored = self.experiment.done, self.experiment.errored
        self.progressed_at = self.polled_at  # when a step was last stored
        self.worker_seen_at = self.affordable_at = self.polled_at
        self.throughput = Throughput(self.done, self.polled_at)

    @property
    def left(self) -> int:
        return self.experiment.total - self.done

    @property
    def can_error_the_rest(self) -> bool:
        """The run would stay within `max_errors` even if every item that is left ended in an error."""
        experiment = self.experiment
        return not exceeds_max_errors(self.left + self.errored, experiment.total, experiment.plan.spec.max_errors)

    @property
    def complete(self) -> bool:
        return self.left == 0 and self.is_reviewed and not self.counts_are_stale

    @property
    def stopping(self) -> bool:
        return self.stopping_since is not None

    @property
    def unaffordable_for(self) -> float:
        """For this long, every item in hand has waited for the budget, and no call in flight could give any back."""
        return self.polled_at - max(self.affordable_at, self.progressed_at)

    @property
    def sick_worker_left(self) -> str | None:
        """One of the workers that are alive, if all of them have been taken out."""
        sick = (worker.id for worker in self.view.workers if worker.id in self.taken_out)
        return None if self.view.slots else next(sick, None)

    @property
    def reporting_outage(self) -> Stop | None:
        """Redis answers, but does not take some worker's results."""
        for worker in self.view.workers:
            if (load := worker.loads.get(self.experiment.key)) and load.report_error:
                cause = f"it does not take the results of worker {worker.id} ({load.report_error.rstrip('.')})."
                return Stop(StopReason.REDIS_OUTAGE, cause=cause)
        return None

    def record_counts(self, counts: Counts) -> None:
        self.done, self.errored = counts

    def record_view(self, view: FleetView, now: float) -> None:
        for worker in view.workers:
            if worker.id in self.taken_out:
                worker.slots = 0
        self.view, self.polled_at = view, now
        if view.slots or self.embedded:
            self.worker_seen_at = now
        if outage := self.reporting_outage:
            self.record_outage(outage, now)
        self.throughput.mark(self.done, now)
        running, waiting = view.running(self.experiment.key), view.waiting(self.experiment.key)
        if running or waiting:
            self.declines = None
        if running or set(waiting) != {BUDGET} or self.budget.is_settling:
            self.affordable_at = now

    def record_results(self, collected: Collected, now: float) -> None:
        self.done += collected.newly_done
        self.errored += collected.newly_errored
        self.is_reviewed = False
        self.budget.add(collected.spend)
        if collected.conflict:
            self.halt = self.halt or Stop(StopReason.SETUP, cause=collected.conflict)
        if collected.advanced or collected.conversing:
            self.progressed_at, self.declines, self.outage = now, None, None

    def record_decline(self, stop: Stop, now: float) -> None:
        self.declines = Incident(stop, self.declines.first_at if self.declines else now, now)

    def record_outage(self, stop: Stop, now: float) -> None:
        ongoing = self.outage if self.outage and now - self.outage.latest_at <= _OUTAGE_GAP_SECONDS else None
        self.outage = Incident(stop, ongoing.first_at if ongoing else now, now)
        self.throughput.mark(self.done, now)
