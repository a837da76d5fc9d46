"""The loop that runs an experiment: it polls the fleet, sends what can start soon, and stores what comes back."""

import math
import time
from contextlib import suppress

from evalfleet.runs import window
from evalfleet.runs.bottleneck import bottleneck
from evalfleet.runs.budget import BudgetTracker
from evalfleet.runs.control import SHORT_GRACE_SECONDS, STARTING, Control, Progress
from evalfleet.runs.dispatch import Dispatcher
from evalfleet.runs.state import RunState
from evalfleet.runs.stop_rules import ErrorRemaining, GiveWay, Pause, stop_rules
from evalfleet.runs.turns import WAITING, BudgetShare
from evalfleet_collector.store import experiments, rejudgings
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.fleet.backend import DriverBackend, RedisUnavailable
from evalfleet_shared.fleet.messages import Demand, Manifest
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason

POLL_SECONDS = 0.25
WARNING_SECONDS = 30
# Results may gather this long, since a commit costs much the same for one as for a hundred. The longer wait is
# for when workers have more queued anyway.
LINGER_SECONDS, LONG_LINGER_SECONDS = 0.04, 0.15
ONLY_SICK_WORKERS = "Every worker that is alive has been taken out, so it waits. Fix and restart one, or start another."


class Clock:
    """The driver's only source of time, so that a test can replace it."""

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Driver:
    def __init__(
        self,
        lease: Lease,
        backend: DriverBackend,
        manifest: Manifest,
        control: Control,
        embedded: bool,
        clock: Clock | None = None,
    ) -> None:
        experiment = experiments.refreshed(lease.db, lease.experiment)
        share = BudgetShare(lease, experiment.budget) if experiment.matrix_pk and experiment.budget else None
        budget = BudgetTracker(experiment, rejudgings.spend_against_budget(lease.db, experiment), share)
        self._backend, self._control, self._clock = backend, control, clock or Clock()
        self._state = RunState(experiment, budget, embedded, polled_at=self._clock.now())
        self._dispatcher = Dispatcher(lease, backend, manifest, self._state)
        self._rules = stop_rules()
        self._window, self.gives_way = 0, False
        self._poll_due = self._review_due = self._collected_at = self._warned_at = -math.inf

    @property
    def complete(self) -> bool:
        return self._state.complete

    def run(self) -> bool:
        """Runs until it is complete or stopped, and returns whether every item came back. Raises LeaseLost."""
        while not self._grace_is_over():
            try:
                self._review()
                self._follow_stop_rules()
                if self._is_drained() or self._clock.now() >= self._poll_due:
                    self._poll()
                    if self._is_drained():
                        break
                self._send()
                self._collect(timeout=0.02 if self._state.stopping or not self._window else POLL_SECONDS / 2)
            except RedisUnavailable as error:
                self._wait_out(Stop(StopReason.REDIS_OUTAGE, cause=error))
            except StoreUnavailable as error:
                self._state.counts_are_stale = True
                self._backend.note_store(is_failing=True)
                self._wait_out(Stop(StopReason.STORE_OUTAGE, cause=error))
        self._warn_of_lost_results()
        if self._state.left:
            with suppress(StoreUnavailable):
                self._dispatcher.forget_doubtful_errors()
        with suppress(StoreUnavailable):  # the figure that is stored is then too high, which is the safe side
            self._dispatcher.record_risk()
        self._report_progress()
        return self._dispatcher.adopted and not self._dispatcher.outstanding

    def _is_drained(self) -> bool:
        return self._state.stopping and not self._dispatcher.outstanding

    def _grace_is_over(self) -> bool:
        state, now = self._state, self._clock.now()
        if state.stopping_since is not None:
            return now - state.stopping_since > (SHORT_GRACE_SECONDS if self.complete else self._control.grace)
        if self.complete or self._control.requested or self.gives_way:
            state.stopping_since, self._poll_due = now, now  # that poll withdraws the permit
        return False

    def _review(self) -> None:
        state, now = self._state, self._clock.now()
        if now >= self._review_due or not (state.is_reviewed or (state.left and self._dispatcher.outstanding)):
            self._review_due = now + POLL_SECONDS
            self._dispatcher.review()

    def _send(self) -> None:
        """A Redis that is too full for tasks still gives up its results, which makes room."""
        if self._state.stopping or self._control.requested or not self._state.left:
            return
        try:
            self._dispatcher.send(self._window, self._clock.now())
        except RedisUnavailable as error:
            self._wait_out(Stop(StopReason.REDIS_OUTAGE, cause=error))

    def _warn_of_lost_results(self) -> None:
        if self._state.embedded and self._state.counts_are_stale:
            reports = (report for batch in self._backend.receive(0) for report in batch.reports)
            if items := {report.item for report in reports if report.answer or report.scores}:
                log.warning("the store never took some results, so `resume` will repeat them", items=len(items))

    def _follow_stop_rules(self) -> None:
        match next(filter(None, (rule(self._state) for rule in self._rules)), None):
            case Pause(stop, grace):
                self._control.stop(stop, grace)
            case GiveWay():
                self.gives_way = True
            case ErrorRemaining(cause):
                self._dispatcher.error_remaining(cause, self._clock.now())

    def _wait_out(self, outage: Stop) -> None:
        now = self._clock.now()
        self._state.record_outage(outage, now)
        if now - self._warned_at > WARNING_SECONDS:
            self._warned_at = now
            log.warning("waiting out a failure", cause=outage.message)
        if self._control.requested:
            self._control.stop(outage, SHORT_GRACE_SECONDS)
        self._dispatcher.outstanding.allow_for_outage(now)
        self._control.note, self._poll_due = str(outage.message), now
        self._report_progress()
        self._clock.sleep(POLL_SECONDS)

    def _poll(self) -> None:
        """Renews the permit, and reads the workers, the claims and the quotas."""
        state, dispatcher = self._state, self._dispatcher
        view = dispatcher.renew(self._clock.now())
        now = self._clock.now()
        if not dispatcher.adopted:
            dispatcher.adopt(view, now)
        state.budget.reconcile(view, now, self._backend.correct)
        state.record_view(view, now)
        if not state.stopping and state.budget.adjust_share(view, self._backend.set_budget):
            state.affordable_at = now
        dispatcher.take_back_lost(now)
        dispatcher.record_risk()
        demand = dispatcher.demand()
        self._window, self._poll_due = window.window(view, demand, state.throughput.rate), now + POLL_SECONDS
        self._control.note = self._note(demand)
        self._report_progress()

    def _collect(self, timeout: float) -> None:
        self._store_reports(timeout)
        if self._state.counts_are_stale:
            self._dispatcher.read_progress()
            self._backend.note_store(is_failing=False)

    def _store_reports(self, timeout: float) -> None:
        state, clock, outstanding = self._state, self._clock, len(self._dispatcher.outstanding)
        if not state.embedded and state.left > self._window > state.view.slots + 10:
            clock.sleep(max(0, self._collected_at + LONG_LINGER_SECONDS - clock.now()))
        if not (batches := self._backend.receive(timeout)):
            return
        early = self._collected_at + LINGER_SECONDS - clock.now()
        ended = sum(report.ending is not None for batch in batches for report in batch.reports)
        if early > 0 and (ended * 4 < outstanding or outstanding - ended > state.view.slots):
            clock.sleep(early)
            batches = self._backend.receive(0)
        self._dispatcher.accept(batches, clock.now())
        self._collected_at = clock.now()

    def _note(self, demand: Demand) -> str:
        state = self._state
        if self.gives_way:
            return WAITING
        if state.stopping and not self.complete:
            return "Stopping: the calls in flight may finish."
        if outage := state.reporting_outage:
            return str(outage.message)
        if state.sick_worker_left:
            return ONLY_SICK_WORKERS
        if state.declines:
            return str(state.declines.stop.message)
        if self._window and not self._dispatcher.has_begun:
            return STARTING
        return bottleneck(state.view, demand, state.left, state.experiment.plan.spec.concurrency, state.embedded)

    def _report_progress(self) -> None:
        state, control = self._state, self._control
        counts = (state.experiment.total, state.done, state.errored)
        without_worker = state.polled_at - state.worker_seen_at
        control.on_progress(Progress(*counts, state.throughput.rate, state.budget.cost, control.note, without_worker))
