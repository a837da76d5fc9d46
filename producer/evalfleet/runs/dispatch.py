"""Sends an experiment's items to workers, stores their reports, and sends again whatever is lost."""

import math
import secrets
from collections.abc import Collection, Iterator

from evalfleet.runs import window
from evalfleet.runs.outstanding import Delivery, Outstanding
from evalfleet.runs.state import RunState
from evalfleet.runs.versions import VersionCheck
from evalfleet_collector.store import work
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.results import collect
from evalfleet_shared.fleet.backend import DriverBackend, FleetView, RedisUnavailable
from evalfleet_shared.fleet.messages import BUDGET, MESSAGE_VERSION, Batch, Demand, Envelope, Manifest, Report, Task
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason

MAX_TASKS_PER_TURN = 2000
MAX_TASKS_PER_MESSAGE = 32
KILLS_ITS_WORKER = "this item killed its worker each time that it ran alone"
_MESSAGES_PER_SECOND = 6  # to each worker, at high rates


class Backlog:
    """The items that wait to be sent: first those that came back, then the next of the dataset."""

    def __init__(self, lease: Lease) -> None:
        self._db, self._experiment = lease.db, lease.experiment
        self._returned: set[int] = set()
        self._unsent: Iterator[int] = iter(())

    def put_back(self, item: int) -> None:
        self._returned.add(item)

    def take(self, count: int, outstanding: Collection[int]) -> list[Task]:
        """With nothing outstanding it looks through the store again, so an item that slips through is still run."""
        numbers = sorted(self._returned)[:count]
        self._returned.difference_update(numbers)
        for again in (False, True):
            if again and not numbers and not outstanding:
                self._unsent = work.unfinished_items(self._db, self._experiment)
            while len(numbers) < count and (item := next(self._unsent, None)) is not None:
                numbers.append(item)
        numbers = [item for item in dict.fromkeys(numbers) if item not in outstanding]
        return work.tasks_for(self._db, self._experiment, numbers) if numbers else []


class Dispatcher:
    """Any of its methods may raise RedisUnavailable or StoreUnavailable, and may then be called again."""

    def __init__(self, lease: Lease, backend: DriverBackend, manifest: Manifest, state: RunState) -> None:
        self._lease, self._backend, self._manifest, self._state = lease, backend, manifest, state
        self._backlog, self._calls = Backlog(lease), window.calls_by_quota(manifest.plan)
        self._versions = VersionCheck(lease)
        self._published = False
        self.outstanding = Outstanding()
        self.adopted = False  # it has taken over what an earlier driver left in Redis
        self.has_begun = False  # a worker has claimed or finished an item

    def demand(self) -> Demand:
        state, experiment, spec = self._state, self._state.experiment, self._manifest.plan.spec
        usable = window.usable_slots(state.view, experiment.key, self._calls, state.throughput.rate)
        cap = None if state.embedded else spec.concurrency  # embedded, it is the number of slots
        slots = math.ceil(min(state.left, cap or math.inf, usable))
        return Demand(key=experiment.key, experiment=experiment.id, priority=spec.priority, slots=slots)

    def renew(self, now: float) -> FleetView:
        """Extends or withdraws the permit. It publishes the experiment at first, and again if Redis has lost it."""
        arguments = (self.demand(), not self._state.stopping, list({quota.name for quota in self._calls}))
        if self._published:
            if view := self._backend.renew(*arguments):
                return view
            log.warning("Redis has lost the experiment; rebuilding it from the store")
            self.outstanding.allow_for_outage(now)
            self.record_risk()
        budget = self._state.budget.opening_state(ledger_lost=self._published)
        self._backend.open(self._manifest, self._lease.epoch, budget, self.outstanding.tickets())
        self._published = True
        if view := self._backend.renew(*arguments):
            return view
        raise RedisUnavailable("it was emptied again")

    def adopt(self, view: FleetView, now: float) -> None:
        self.outstanding.update({item: Delivery(claim.ticket, now) for item, claim in view.claims.items()})
        while batches := self._backend.receive(0):
            self.accept(batches, now)
            if len(batches) <= 10:  # the rest is from workers that are still busy
                break
        self.adopted = True

    def send(self, window_size: int, now: float) -> None:
        """Sends items until that many are outstanding."""
        state, room = self._state, min(window_size - len(self.outstanding), MAX_TASKS_PER_TURN)
        tasks = self._backlog.take(room, self.outstanding) if room > 0 else []
        if fatal := [task for task in tasks if self.outstanding.is_fatal(task)]:
            tasks = [task for task in tasks if not self.outstanding.is_fatal(task)]
            self._error(fatal, KILLS_ITS_WORKER, now)
        if not tasks:
            return
        ticket = secrets.token_hex(4)
        for task in tasks:
            task.ticket, task.alone = ticket, self.outstanding.is_suspect(task)
            self.outstanding[task.item] = Delivery(ticket, now, state.budget.worst_cost(task))
        self.record_risk()
        envelopes = [
            Envelope(version=MESSAGE_VERSION, key=state.experiment.key, epoch=self._lease.epoch, tasks=group)
            for group in _grouped(tasks, state)
        ]
        self._backend.send(envelopes, self._manifest.plan.spec.priority)

    def accept(self, batches: list[Batch], now: float) -> None:
        """Stores the batches last received, and only then drops them from Redis."""
        self._versions.admit(batches)
        done = self._store(batches, now)
        reports = [report for batch in batches for report in batch.reports]
        self._backend.settle([report.item for report in reports if self._ends_delivery(report, done, now)])

    def take_back_lost(self, now: float) -> None:
        """While the run is stopping, that includes the items that no worker has claimed."""
        state = self._state
        lost = self.outstanding.sweep(state.view, state.experiment.key, now)
        unclaimed = [item for item, delivery in self.outstanding.items() if not delivery.claimed]
        self.has_begun |= state.done > state.experiment.done or len(unclaimed) < len(self.outstanding)
        self._take_back(lost + unclaimed if state.stopping else lost)

    def error_remaining(self, cause: str, now: float) -> None:
        self._take_back(list(self.outstanding))
        while tasks := self._backlog.take(MAX_TASKS_PER_TURN, ()):
            self._error(tasks, cause, now)

    def record_risk(self) -> None:
        """Stores what may be spent beyond what is recorded, so that the budget holds if this driver dies."""
        state, budget = self._state, self._state.budget
        if budget.limit is not None and self.adopted:
            waiting = state.view.waiting(state.experiment.key)[BUDGET]
            risk = budget.risk([each.worst_cost for each in self.outstanding.values()], waiting, state.done)
            if risk > budget.at_risk or risk < budget.at_risk * (0.9 if self.outstanding else 1):
                self._lease.record_risk(risk)
                budget.at_risk = risk

    def _take_back(self, items: list[int]) -> None:
        for item in items:
            self.outstanding.pop(item, None)
            self._backlog.put_back(item)
        if items:
            log.info("taking back items", count=len(items))
            self._backend.settle(items)

    def _error(self, tasks: list[Task], cause: str, now: float) -> None:
        self._store([Batch(reports=[Report.errored(task, self._manifest.plan, cause) for task in tasks])], now)

    def _store(self, batches: list[Batch], now: float) -> set[int]:
        collected = collect(self._lease, batches)
        self._state.record_results(collected, now)
        for item in collected.done:
            self.outstanding.forget(item)
        return collected.done

    def _ends_delivery(self, report: Report, done: set[int], now: float) -> bool:
        if self.outstanding.apply(report) is None:
            return False
        if report.item not in done:
            self._backlog.put_back(report.item)
        if self.adopted:  # what stopped an earlier driver may have been put right since
            if report.ending == "halted":
                self._state.halt = self._state.halt or Stop(StopReason.SETUP, cause=report.reason)
            elif report.ending == "declined":
                self._state.record_decline(Stop(StopReason.DECLINED, cause=report.reason or "a worker"), now)
        return True


def _grouped(tasks: list[Task], state: RunState) -> list[list[Task]]:
    """A message costs a worker milliseconds, but a large one would leave other workers idle."""
    slots = [worker.slots for worker in state.view.workers if worker.slots] or [1]
    size = min(
        MAX_TASKS_PER_MESSAGE, min(slots) // 2, 1 + int(state.throughput.rate / len(slots) / _MESSAGES_PER_SECOND)
    )
    size = len(tasks) if state.embedded else max(1, size)
    together = [task for task in tasks if not task.alone]
    return [together[start : start + size] for start in range(0, len(together), size)] + [[t] for t in tasks if t.alone]
