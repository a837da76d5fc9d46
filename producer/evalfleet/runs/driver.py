"""The one loop that runs an experiment: it sends what can start soon, and stores what comes back."""

import math
import secrets
import time

from evalfleet.runs import window
from evalfleet.runs.backlog import Backlog
from evalfleet.runs.bottleneck import STARTING, bottleneck
from evalfleet.runs.budget import Spending
from evalfleet.runs.control import Control, Progress
from evalfleet.runs.outstanding import Outstanding, Sending
from evalfleet.runs.pace import Pace
from evalfleet.runs.packing import given_up, grouped
from evalfleet.runs.stalls import Stalls
from evalfleet_collector.store import experiments, rows
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.results import collect
from evalfleet_shared.fleet.backend import DriverBackend, FleetView, RedisUnavailable
from evalfleet_shared.fleet.messages import MESSAGE_VERSION, Batch, Demand, Envelope, Manifest, Report
from evalfleet_shared.fleet.quotas import QuotaState
from evalfleet_shared.logs import log

LOOK_SECONDS = 0.25
# Results may gather this long, since a commit costs much the same for one as for a hundred. The longer wait is
# for when workers have more queued anyway.
LINGER_SECONDS, LONG_LINGER_SECONDS = 0.04, 0.15
BRIEF_GRACE = 5
MAX_TASKS_A_TURN = 2000
KILLS_ITS_WORKER = "this item killed its worker each time that it ran alone"


class Driver:
    def __init__(
        self, lease: Lease, board: DriverBackend, manifest: Manifest, control: Control, embedded: bool
    ) -> None:
        self._lease, self._board, self._manifest, self._control, self._embedded = (
            lease,
            board,
            manifest,
            control,
            embedded,
        )
        self._experiment = experiment = experiments.refreshed(lease.db, lease.experiment)
        self._spec, self._calls = experiment.plan.spec, window.calls_by_quota(experiment.plan)
        self._done, self._errored = experiment.done, experiment.errored
        self._backlog, self._out = Backlog(lease.db, experiment), Outstanding()
        self._spending = Spending(experiment, rows.spend_of(lease.db, experiment))
        self._pace, self._stalls = Pace(self._done), Stalls(experiment.key, time.monotonic())
        self._view, self._window = FleetView(), 0
        self._opened = self._adopted = self._begun = False
        self._looked = self._collected = -math.inf
        self._stopping_since: float | None = None
        self._troubled: tuple[float, float] | None = None  # the first and the latest failure of a spell

    @property
    def complete(self) -> bool:
        return self._left == 0

    @property
    def _left(self) -> int:
        return self._experiment.total - self._done

    def run(self) -> bool:
        """Until it is complete or stopped. Returns whether all that was out came back. Raises LeaseLost."""
        while not self._grace_is_over():
            stopping = self._stopping_since is not None
            try:
                if time.monotonic() - self._looked >= LOOK_SECONDS or (stopping and not self._out):
                    self._look()
                    if stopping and not self._out:
                        break
                if not stopping:
                    self._send()
                self._collect(timeout=0.02 if stopping or not self._window else LOOK_SECONDS / 2)
            except (RedisUnavailable, StoreUnavailable) as error:
                self._wait_out(
                    f"Waiting for {'Redis' if isinstance(error, RedisUnavailable) else 'the store'}: {error}"
                )
        self._record_risk()
        self._tell()
        return self._adopted and not self._out

    def _grace_is_over(self) -> bool:
        if self._stopping_since is None and (self.complete or self._control.status):
            self._stopping_since, self._looked = time.monotonic(), -math.inf
            return False
        grace = BRIEF_GRACE if self.complete else self._control.grace
        return self._stopping_since is not None and time.monotonic() - self._stopping_since > grace

    def _wait_out(self, trouble: str) -> None:
        now = time.monotonic()
        if self._troubled is None or now - self._troubled[1] > 30:
            log.warning("waiting out a failure", cause=trouble)
            self._troubled = (now, now)
        self._troubled = (self._troubled[0], now)
        if now - self._troubled[0] > self._spec.patience or self._control.status:
            self._control.stop("paused", trouble, grace=BRIEF_GRACE)
        self._out.redis_faltered(now)
        self._control.note, self._looked = trouble, -math.inf
        self._tell()
        time.sleep(LOOK_SECONDS)

    def _tell(self) -> None:
        total, cost = self._experiment.total, self._spending.cost
        self._control.on_progress(Progress(total, self._done, self._errored, self._pace.rate, cost, self._control.note))

    def _demand(self) -> Demand:
        experiment = self._experiment
        usable = window.usable_slots(self._view, experiment.key, self._calls, self._pace.rate)
        cap = None if self._embedded else self._spec.concurrency  # embedded, it is the number of slots
        slots = math.ceil(min(self._left, cap or math.inf, usable))
        return Demand(key=experiment.key, experiment=experiment.id, priority=self._spec.priority, slots=slots)

    def _look(self) -> None:
        """Renews the permit, and takes stock of the workers, the claims and the quotas."""
        self._view, now = self._renew(), time.monotonic()
        if not self._adopted:
            self._out.update({item: Sending(claim.ticket, now) for item, claim in self._view.claims.items()})
            while self._collect(timeout=0) > 10:
                pass
            self._adopted = True
        self._spending.see_ledger(self._view.spent)
        lost = self._out.sweep(self._view, self._experiment.key, now)
        if self._stopping_since is not None:
            lost += [item for item, sending in self._out.items() if not sending.claimed]
        self._take_back(lost)
        self._pace.mark(self._done)
        demand = self._demand()
        self._window, self._looked = window.window(self._view, demand, self._pace.rate), now
        self._consider_pausing(now)
        self._control.note = self._note(demand)
        self._tell()

    def _renew(self) -> FleetView:
        asking = (self._demand(), self._stopping_since is None, list({quota.name for quota in self._calls}))
        if self._opened:
            if view := self._board.renew(*asking):
                return view
            log.warning("Redis has lost the experiment; rebuilding it from the store")
            self._out.redis_faltered(time.monotonic())
            self._record_risk()
            for sending in self._out.values():
                sending.set_aside = True
        account = self._spending.account(ledger_lost=self._opened)
        self._board.open(self._manifest, self._lease.epoch, account, self._out.tickets())
        self._opened = True
        if view := self._board.renew(*asking):
            return view
        raise RedisUnavailable("it was emptied again")

    def _take_back(self, items: list[int]) -> None:
        for item in items:
            self._out.pop(item, None)
            self._backlog.put_back(item)
        if items:
            log.info("taking back items", count=len(items))
            self._board.settle(items)

    def _note(self, demand: Demand) -> str:
        if self._stopping_since is not None and not self.complete:
            return "Stopping: the calls in flight may finish."
        if self._stalls.declined_by:
            return f"Declined by {self._stalls.declined_by}"
        self._begun = self._begun or self._done > self._experiment.done or any(s.claimed for s in self._out.values())
        if self._window and not self._begun:
            return STARTING
        return bottleneck(self._view, demand, self._left, self._spec.concurrency, self._embedded)

    def _consider_pausing(self, now: float) -> None:
        stalls = self._stalls
        stalls.see(self._view, now)
        if stalls.all_decline(now) or (self._embedded and stalls.declined_by):
            self._control.stop("paused", f"Declined by {stalls.declined_by}")
        elif stalls.out_of_budget(now):
            self._control.stop("paused", self._spending.why_it_is_spent(self._view.spent))
        elif quota := stalls.failing_quota(self._view, self._spec.patience, now):
            self._lose_patience(quota)

    def _lose_patience(self, quota: QuotaState) -> None:
        """A few items that always fail look like an outage once they are all that is left, and no resume would end."""
        reason = f"{quota.name} has failed for {self._spec.patience:g} s: {quota.trouble}"
        tolerable = self._left + self._errored <= self._spec.max_errors * self._experiment.total
        if not (self._done and tolerable and self._stopping_since is None):
            return self._control.stop("paused", reason, grace=BRIEF_GRACE)
        self._take_back(list(self._out))
        while tasks := self._backlog.take(MAX_TASKS_A_TURN, ()):
            self._store([given_up(self._experiment.plan, tasks, reason)])
        return None

    def _send(self) -> None:
        room = min(self._window - len(self._out), MAX_TASKS_A_TURN)
        taken = self._backlog.take(room, self._out) if room > 0 else []
        if fatal := [task for task in taken if self._out.is_fatal(task)]:
            taken = [task for task in taken if not self._out.is_fatal(task)]
            self._store([given_up(self._experiment.plan, fatal, KILLS_ITS_WORKER)])
        if not taken:
            return
        ticket, now = secrets.token_hex(4), time.monotonic()
        for task in taken:
            task.ticket, task.alone = ticket, self._out.is_suspect(task)
            self._out[task.item] = Sending(ticket, now, self._spending.worst_cost(task, self._done))
        self._record_risk()
        envelopes = [
            Envelope(version=MESSAGE_VERSION, key=self._experiment.key, epoch=self._lease.epoch, tasks=tasks)
            for tasks in grouped(taken, self._view, self._pace.rate, self._embedded)
        ]
        self._board.send(envelopes, self._spec.priority)

    def _record_risk(self) -> None:
        if self._spending.budget is not None and self._adopted:
            self._lease.renew(at_risk=self._spending.reckon(sum(sending.worst_cost for sending in self._out.values())))

    def _collect(self, timeout: float) -> int:
        """Returns the number of batches."""
        well_stocked = not self._embedded and self._left > self._window > self._view.slots + 10
        if well_stocked and timeout:
            time.sleep(max(0, self._collected + LONG_LINGER_SECONDS - time.monotonic()))
        if not (batches := self._board.receive(timeout)):
            return 0
        early = self._collected + LINGER_SECONDS - time.monotonic()
        ended = sum(report.ending is not None for batch in batches for report in batch.reports)
        if early > 0 and timeout and (ended * 4 < len(self._out) or len(self._out) - ended > self._view.slots):
            time.sleep(early)
            batches = self._board.receive(0)
        done = self._store(batches)
        self._collected = time.monotonic()
        reports = [report for batch in batches for report in batch.reports]
        self._board.settle([report.item for report in reports if self._heed(report, report.item in done)])
        return len(batches)

    def _store(self, batches: list[Batch]) -> set[int]:
        collected = collect(self._lease, batches)
        self._done += collected.newly_done
        self._errored += collected.newly_errored
        self._spending.add(collected.spend)
        for item in collected.done:
            self._out.forget(item)
        if collected.advanced:
            self._stalls.advance(time.monotonic())
            self._troubled = None
        return collected.done

    def _heed(self, report: Report, done: bool) -> bool:
        """Returns whether it ends the item's current sending."""
        if (sending := self._out.hear(report)) is None:
            return False
        if sending.set_aside and sending.worst_cost > report.charged:
            self._board.refund(f"{report.item}:{report.ticket}", sending.worst_cost - report.charged)
        if not done:
            self._backlog.put_back(report.item)
        if self._adopted:  # an earlier driver's trouble may have been put right since
            if report.ending == "halted":
                self._control.stop("paused", report.reason, grace=BRIEF_GRACE)
            elif report.ending == "declined":
                self._stalls.hear_decline(report.reason or "a worker", time.monotonic())
        return True
