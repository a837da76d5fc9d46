"""Sends an experiment's items to workers, stores their reports, and sends again whatever is lost."""

import math
import secrets
from collections import defaultdict
from collections.abc import Iterator

from evalfleet.runs import envelopes, window
from evalfleet.runs.backlog import Backlog
from evalfleet.runs.image_feed import ImageFeed
from evalfleet.runs.outstanding import Delivery, Outstanding
from evalfleet.runs.state import RunState
from evalfleet.runs.triage.triage import Triage
from evalfleet.runs.versions import VersionCheck
from evalfleet_collector.store import rejudgings, work
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.results import collect
from evalfleet_shared.fleet.backend import DriverBackend, FleetView, RedisUnavailable, SendFailed
from evalfleet_shared.fleet.messages import MESSAGE_VERSION, Batch, Demand, Envelope, Manifest, Report, Task
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason

MAX_TASKS_PER_TURN = 2000
MAX_QUEUED_BYTES = 4 * 2**20  # of an experiment's tasks that no worker has claimed; a larger task goes alone
KILLS_ITS_WORKER = "this item killed its worker each time that it ran alone"


class Dispatcher:
    """Any of its methods may raise RedisUnavailable or StoreUnavailable, and may then be called again."""

    def __init__(self, lease: Lease, backend: DriverBackend, manifest: Manifest, state: RunState) -> None:
        self._lease, self._backend, self._manifest, self._state = lease, backend, manifest, state
        self._backlog, self._calls = Backlog(lease), window.calls_by_quota(manifest.plan)
        self._versions = VersionCheck(lease)
        self._triage = Triage(lease, state)
        self._published = False
        self._task_bytes = 1  # the mean of the latest
        self.outstanding = Outstanding()
        self._images = ImageFeed(lease.db, backend, self.outstanding)
        self.adopted = False  # it has taken over what an earlier driver left in Redis
        self.has_begun = False  # a worker has claimed or finished an item

    def demand(self) -> Demand:
        state, experiment, spec = self._state, self._state.experiment, self._manifest.plan.spec
        usable = window.usable_slots(state.view, experiment.key, self._calls, state.throughput.rate)
        usable = min(usable, state.budget.usable_slots(state.view, state.throughput.rate, state.polled_at))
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
        waiting = self.outstanding.batches_read + view.unread  # any more are from workers that are still busy
        while self.outstanding.batches_read < waiting and (batches := self._backend.receive(0)):
            self.accept(batches, now)
        self.adopted = True

    def send(self, window_size: int, now: float) -> None:
        """Sends items until that many are outstanding."""
        state, room = self._state, min(window_size - len(self.outstanding), MAX_TASKS_PER_TURN)
        if room <= 0 or (self._triage.barred and not self._triage.workers_in()):
            return
        tasks, sizes = self._next_tasks(room)
        if fatal := [task for task in tasks if self.outstanding.is_fatal(task)]:
            tasks = [task for task in tasks if not self.outstanding.is_fatal(task)]
            self._error(fatal, KILLS_ITS_WORKER, now)
        if not tasks:
            return
        ticket = secrets.token_hex(4)
        for task in tasks:
            task.ticket, task.alone = ticket, self.outstanding.is_suspect(task)
            worst_cost, size, images = state.budget.worst_cost(task), sizes[task.item], task.example.stored_images
            self.outstanding[task.item] = Delivery(ticket, now, worst_cost, sent_at=now, size=size, images=images)
        self.record_risk()
        try:
            self._images.put(tasks)
        except (RedisUnavailable, StoreUnavailable):
            self._put_back([task.item for task in tasks])
            raise
        try:
            self._backend.send(list(self._envelopes(tasks, sizes)), self._manifest.plan.spec.priority)
        except SendFailed as failure:
            self._put_back([task.item for envelope in failure.unsent for task in envelope.tasks])
            raise

    def accept(self, batches: list[Batch], now: float) -> None:
        """Stores the batches last received, and only then drops them from Redis."""
        self._versions.admit(batches)
        self._triage.admit(batches)
        done = self._store(batches, now)
        reports = [(report, batch.worker) for batch in batches for report in batch.reports]
        ended = [report.item for report, worker in reports if self._ends_delivery(report, worker, done, now)]
        self._triage.note_done(done)
        self._backend.settle(ended)
        self.outstanding.batches_read += len(batches)

    def review(self) -> None:
        """Has triage look at the failures so far, and queues the items that it wants run."""
        try:
            self._triage.review(is_idle=not (self.outstanding or self._backlog.returned))
            self._state.is_reviewed = True
        finally:
            self._backlog.put_back(self._triage.take_items_to_send())

    def forget_doubtful_errors(self) -> None:
        self._triage.forget_rejections()

    def read_progress(self) -> None:
        """Replaces the driver's own counts with the store's."""
        state = self._state
        state.record_counts(work.counts_of(self._lease))
        state.budget.replace(rejudgings.spend_against_budget(self._lease.db, state.experiment))
        state.counts_are_stale = False

    def take_back_lost(self, now: float) -> None:
        """While the run is stopping, that includes the items that no worker has claimed."""
        state = self._state
        if recalled := self.outstanding.to_recall(state.view, self._triage.barred):
            self._backend.release(recalled)
            for item in recalled:
                self.outstanding[item].recalled_from = state.view.claims[item].worker
        lost = self.outstanding.sweep(state.view, state.experiment.key, now)
        unclaimed = [item for item, delivery in self.outstanding.items() if not delivery.claimed]
        self.has_begun |= state.done > state.experiment.done or len(unclaimed) < len(self.outstanding)
        self._take_back(lost + unclaimed if state.stopping else lost)
        self._images.drop_claimed()

    def error_remaining(self, cause: str, now: float) -> None:
        self._take_back(list(self.outstanding))
        while tasks := self._backlog.take(MAX_TASKS_PER_TURN, ()):
            self._error(tasks, cause, now)

    def record_risk(self) -> None:
        """Stores what may be spent beyond what is recorded, so that the budget holds if this driver dies."""
        state, budget = self._state, self._state.budget
        if budget.limit is not None and self.adopted:
            risk = budget.risk([each.worst_cost for each in self.outstanding.values()], state.done)
            if risk > budget.at_risk or risk < budget.at_risk * (0.9 if self.outstanding else 1):
                self._lease.record_risk(risk)
                budget.at_risk = risk

    def _next_tasks(self, room: int) -> tuple[list[Task], dict[int, int]]:
        """Returns the tasks that fit in the window and in Redis, and the bytes of each."""
        free = MAX_QUEUED_BYTES - sum(each.size for each in self.outstanding.values() if not each.claimed)
        if free <= 0:
            return [], {}
        holds_back = self._triage.holds_back
        tasks = self._backlog.take(min(room, 1 + free // self._task_bytes), self.outstanding, holds_back)
        if not (tasks or self.outstanding or holds_back):
            self._state.counts_are_stale = True  # the store has no work left, whatever they say
        fitting = self._images.fitting(tasks, len(self._state.view.workers))
        self._backlog.put_back(task.item for task in tasks[fitting:])
        tasks = tasks[:fitting]
        if self._state.embedded or not tasks:
            return tasks, defaultdict(int)
        sizes: dict[int, int] = {}
        for task in tasks:
            if free > 0:
                sizes[task.item] = envelopes.bytes_of(task)
                free -= sizes[task.item]
        self._backlog.put_back(task.item for task in tasks[len(sizes) :])
        self._task_bytes = sum(sizes.values()) // len(sizes)
        return tasks[: len(sizes)], sizes

    def _envelopes(self, tasks: list[Task], sizes: dict[int, int]) -> Iterator[Envelope]:
        state, workers, by_avoided = self._state, self._triage.usable_workers(), defaultdict(list)
        for task in tasks:
            by_avoided[self._triage.avoided_by(task.item, workers)].append(task)
        for avoided, alike in by_avoided.items():
            avoid, key = dict.fromkeys(avoided, "") | self._triage.barred, state.experiment.key
            for group in envelopes.grouped(alike, sizes, state):
                yield Envelope(version=MESSAGE_VERSION, key=key, epoch=self._lease.epoch, tasks=group, avoid=avoid)

    def _put_back(self, items: list[int]) -> None:
        for item in items:
            self.outstanding.pop(item, None)
        self._backlog.put_back(items)

    def _take_back(self, items: list[int]) -> None:
        self._put_back(items)
        if items:
            log.info("taking back items", count=len(items))
            self._backend.release(items)

    def _error(self, tasks: list[Task], cause: str, now: float) -> None:
        self._store([Batch(reports=[Report.errored(task, self._manifest.plan, cause) for task in tasks])], now)

    def _store(self, batches: list[Batch], now: float) -> set[int]:
        collected = collect(self._lease, batches)
        self._state.record_results(collected, now)
        for item in collected.done | collected.conversing:
            self.outstanding.forget(item)
        return collected.done

    def _ends_delivery(self, report: Report, worker: str | None, done: set[int], now: float) -> bool:
        # What stopped an earlier driver may have been put right since.
        if self.adopted and (current := self.outstanding.get(report.item)) and current.ticket == report.ticket:
            self._triage.observe(worker, report, current.sent_at, now)
            if report.ending == "declined":
                self._state.record_decline(Stop(StopReason.DECLINED, cause=report.reason or "a worker"), now)
        if self.outstanding.apply(report) is None:
            return False
        if report.item not in done:
            self._backlog.put_back([report.item])
        return True
