"""The one loop that runs an experiment: it sends what can start soon, and stores what comes back."""

import math
import secrets
import time
import uuid
from collections import deque

from evalfleet.driving import window
from evalfleet.driving.backlog import Backlog
from evalfleet.driving.bottleneck import STARTING, bottleneck
from evalfleet.driving.control import Control, Progress
from evalfleet.driving.outstanding import Outstanding, Sending
from evalfleet.driving.spending import Spending
from evalfleet_collector.store import experiments, rows
from evalfleet_collector.store.collecting import collect
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.answers import Answer
from evalfleet_shared.fleet.seam import Board, FleetView, Unreachable
from evalfleet_shared.logs import log
from evalfleet_shared.messages import MESSAGE_VERSION, Batch, Brief, Demand, Envelope, Report, Scores, Task
from evalfleet_shared.metrics import Measurement, MetricInfo, MetricResult

LOOK_SECONDS = 0.25
LINGER_SECONDS = 0.04  # lets results gather, since a commit costs the same for one as for a hundred
DECLINED_SECONDS = 60
RATE_SECONDS = 5
BRIEF_GRACE = 5
MOST_TASKS_A_MESSAGE = 32
MOST_TASKS_A_TURN = 2000
KILLS_ITS_WORKER = "this item killed its worker each time that it ran alone"


class Driver:
    def __init__(self, lease: Lease, board: Board, brief: Brief, control: Control, embedded: bool) -> None:
        self._lease, self._board, self._brief, self._control, self._embedded = lease, board, brief, control, embedded
        self._experiment = experiment = experiments.refreshed(lease.db, lease.experiment)
        self._spec, self._calls = experiment.plan.spec, window.calls_by_quota(experiment.plan)
        self._done, self._errored = experiment.done, experiment.errored
        self._backlog, self._out = Backlog(lease.db, experiment), Outstanding()
        self._spending = Spending(experiment, rows.spend_of(lease.db, experiment))
        self._view, self._window = FleetView(), 0
        self._opened = self._adopted = self._begun = False
        self._looked = self._collected = -math.inf
        self._advanced = time.monotonic()
        self._history = deque([(time.monotonic(), self._done)])
        self._declined: tuple[float, str] | None = None
        self._stopping_since: float | None = None

    @property
    def complete(self) -> bool:
        return self._done == self._experiment.total

    def run(self) -> bool:
        """Until it is complete or stopped. Returns whether all that was out came back. Raises LeaseLost."""
        troubled_since = None
        while not self._grace_is_over():
            try:
                if self._turn():
                    break
                troubled_since = None
            except (Unreachable, StoreUnavailable) as error:
                self._control.note = (
                    f"Waiting for {'Redis' if isinstance(error, Unreachable) else 'the store'}: {error}"
                )
                if troubled_since is None:
                    log.warning("waiting out a failure", cause=self._control.note)
                    troubled_since = time.monotonic()
                elif time.monotonic() - troubled_since > self._spec.patience or self._control.status:
                    self._control.stop("paused", self._control.note, grace=BRIEF_GRACE)
                self._out.redis_faltered(time.monotonic())
                self._looked = -math.inf
                self._tell()
                time.sleep(LOOK_SECONDS)
        self._record_risk()
        self._tell()
        return self._adopted and not self._out

    def _turn(self) -> bool:
        stopping = self._stopping_since is not None
        if time.monotonic() - self._looked >= LOOK_SECONDS or (stopping and not self._out):
            self._look()
            if stopping and not self._out:
                return True
        if not stopping:
            self._send()
        self._collect(timeout=0.02 if stopping or not self._window else LOOK_SECONDS / 2)
        return False

    def _grace_is_over(self) -> bool:
        if self._stopping_since is None and (self.complete or self._control.status):
            self._stopping_since, self._looked = time.monotonic(), -math.inf
            return False
        grace = BRIEF_GRACE if self.complete else self._control.grace
        return self._stopping_since is not None and time.monotonic() - self._stopping_since > grace

    @property
    def _rate(self) -> float:
        began, done = self._history[0]
        return max(0, self._done - done) / max(time.monotonic() - began, 0.1)

    def _demand(self) -> Demand:
        experiment = self._experiment
        usable = window.usable_slots(self._view, experiment.key, self._calls, self._rate)
        slots = math.ceil(min(experiment.total - self._done, self._spec.concurrency or math.inf, usable))
        return Demand(key=experiment.key, experiment=experiment.id, priority=self._spec.priority, slots=slots)

    def _look(self) -> None:
        """Renews the permit, and takes stock of the workers, the claims and the quotas."""
        permit, quotas = self._stopping_since is None, list({quota.name for quota in self._calls})
        view = self._board.renew(self._demand(), permit, quotas) if self._opened else None
        if view is None:
            if self._opened:
                log.warning("Redis has lost the experiment; rebuilding it from the store")
                self._out.redis_faltered(time.monotonic())
                self._record_risk()
                for sending in self._out.values():
                    sending.set_aside = True
            self._board.open(
                self._brief, self._lease.epoch, self._spending.budget, self._spending.presumed, self._out.tickets()
            )
            self._opened = True
            if (view := self._board.renew(self._demand(), permit, quotas)) is None:
                raise Unreachable("it was emptied again")
        self._view, now = view, time.monotonic()
        if not self._adopted:
            self._out.update({item: Sending(claim.ticket, now) for item, claim in view.claims.items()})
            while self._collect(timeout=0) > 10:
                pass
            self._adopted = True
        self._spending.see_ledger(view.spent)
        lost = self._out.sweep(view, self._experiment.key, now)
        if not permit:
            lost += [item for item, sending in self._out.items() if not sending.claimed]
        for item in lost:
            self._out.pop(item, None)
            self._backlog.put_back(item)
        if lost:
            log.info("taking back items that no worker holds", count=len(lost))
            self._board.settle(lost)
        self._history.append((now, self._done))
        while (
            len(self._history) > 2
            and self._history[1][0] < now - RATE_SECONDS
            and self._history[1][1] <= self._done - 10
        ):
            self._history.popleft()
        if len(self._history) > 2 and self._history[-2][1] == self._history[-3][1] == self._done:
            del self._history[-2]
        demand = self._demand()
        self._window, self._looked = window.window(view, demand, self._rate), now
        left = self._experiment.total - self._done
        self._begun = self._begun or self._done > self._experiment.done or any(s.claimed for s in self._out.values())
        note = bottleneck(view, demand, left, self._spec.concurrency, self._embedded)
        self._control.note = note if self._begun or not (view.slots and self._window) else STARTING
        self._consider_pausing(now)
        self._tell()

    def _consider_pausing(self, now: float) -> None:
        if self._declined:
            since, reason = self._declined
            self._control.note = f"Declined by {reason}"
            if now - since > DECLINED_SECONDS or self._embedded:
                self._control.stop("paused", self._control.note)
        for state in self._view.quotas.values():
            if min(state.troubled_for, now - self._advanced) > self._spec.patience:
                reason = f"{state.name} has failed for {self._spec.patience:g} s: {state.trouble}"
                self._control.stop("paused", reason, grace=BRIEF_GRACE)
        if self._stopping_since is not None and not self.complete:
            self._control.note = "Stopping: the calls in flight may finish."

    def _tell(self) -> None:
        total, cost = self._experiment.total, self._spending.cost
        self._control.on_progress(Progress(total, self._done, self._errored, self._rate, cost, self._control.note))

    def _send(self) -> None:
        if self._spending.tight:
            if self._out:
                return None
            if reason := self._spending.exhausted():
                return self._control.stop("paused", reason)
        room = min(self._window - len(self._out), MOST_TASKS_A_TURN)
        tasks = self._backlog.take(room, self._out) if room > 0 else []
        if fatal := [task for task in tasks if self._out.is_fatal(task)]:
            self._store([Batch(id=uuid.uuid4().hex, reports=[self._given_up(task) for task in fatal])])
            tasks = [task for task in tasks if all(task is not other for other in fatal)]
        if not tasks:
            return None
        ticket, now = secrets.token_hex(4), time.monotonic()
        for task in tasks:
            task.ticket, task.alone = ticket, self._out.is_suspect(task)
            self._out[task.item] = Sending(ticket, now, self._spending.worst_cost(task, self._done))
        self._record_risk()
        return self._board.send(self._envelopes(tasks), self._spec.priority)

    def _envelopes(self, tasks: list[Task]) -> list[Envelope]:
        """A message costs a worker milliseconds, but a large one would leave other workers idle."""
        workers = [worker for worker in self._view.workers if worker.slots]
        fewest_slots = min((worker.slots for worker in workers), default=1)
        size = min(MOST_TASKS_A_MESSAGE, fewest_slots // 2, 1 + int(self._rate / max(1, len(workers)) / 8))
        size = len(tasks) if self._embedded else max(1, size)
        together = [task for task in tasks if not task.alone]
        groups = [together[start : start + size] for start in range(0, len(together), size)]
        groups += [[task] for task in tasks if task.alone]
        return [
            Envelope(version=MESSAGE_VERSION, key=self._experiment.key, epoch=self._lease.epoch, tasks=group)
            for group in groups
        ]

    def _record_risk(self) -> None:
        if self._spending.budget is not None and self._adopted:
            self._lease.renew(at_risk=self._spending.reckon(sum(sending.worst_cost for sending in self._out.values())))

    def _given_up(self, task: Task) -> Report:
        answer = task.answer or Answer(outputs={"output": None}, error=KILLS_ITS_WORKER)
        scores = [
            Scores(
                step=step.key,
                answer_id=answer.identity(),
                metrics=[
                    MetricResult.of(Measurement(key=info.key, error=KILLS_ITS_WORKER), info, {})
                    for info in step.metrics or [MetricInfo(key=step.key)]
                ],
            )
            for step in self._experiment.plan.steps
        ]
        return Report(item=task.item, answer=answer, scores=scores)

    def _collect(self, timeout: float) -> int:
        batches = self._board.receive(timeout)
        if not batches:
            return 0
        early = self._collected + LINGER_SECONDS - time.monotonic()
        ended = sum(report.ending is not None for batch in batches for report in batch.reports)
        if early > 0 and timeout and ended * 4 < len(self._out):
            time.sleep(early)
            batches = self._board.receive(0)
        done = self._store(batches)
        self._collected, settled = time.monotonic(), []
        for report in (report for batch in batches for report in batch.reports):
            if sending := self._out.hear(report):
                if sending.set_aside and sending.worst_cost > report.charged:
                    self._board.refund(f"{report.item}:{report.ticket}", sending.worst_cost - report.charged)
                settled.append(report.item)
                self._heed(report)
                if report.item not in done:
                    self._backlog.put_back(report.item)
        self._board.settle(settled)
        return len(batches)

    def _store(self, batches: list[Batch]) -> set[int]:
        collected = collect(self._lease, batches)
        self._done += collected.newly_done
        self._errored += collected.newly_errored
        self._spending.add(collected.spend)
        for item in collected.done:
            self._out.forget(item)
        if collected.advanced:
            self._advanced, self._declined = time.monotonic(), None
        return collected.done

    def _heed(self, report: Report) -> None:
        if not self._adopted:  # an earlier driver's trouble may have been put right since
            return
        if report.ending == "halted":
            self._control.stop("paused", report.reason, grace=BRIEF_GRACE)
        elif report.ending == "over_budget":
            self._spending.tight = True
        elif report.ending == "declined":
            someone_works = window.running(self._view, self._experiment.key) or window.waiting(
                self._view, self._experiment.key
            )
            since = self._declined[0] if self._declined and not someone_works else time.monotonic()
            self._declined = (since, report.reason or "a worker")
