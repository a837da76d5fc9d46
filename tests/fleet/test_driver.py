"""The driver's loop and its stop rules, on a real store, with a scripted fleet and a clock that only it moves."""

import itertools

import pytest

from evalfleet.runs import driver, leases
from evalfleet.runs.budget import BudgetTracker
from evalfleet.runs.control import GRACE_SECONDS, SHORT_GRACE_SECONDS, Control
from evalfleet.runs.driver import Driver
from evalfleet.runs.stop_rules import BUDGET_SECONDS, DECLINED_SECONDS, Pause, stop_rules
from evalfleet_collector.store.rows import examples_at
from evalfleet_shared.fleet.backend import Claim, FleetView, RedisUnavailable
from evalfleet_shared.fleet.ledger import LedgerState
from evalfleet_shared.fleet.messages import BUDGET, Batch, Load, Manifest, Report, Task, WorkerState
from evalfleet_shared.fleet.quotas import QuotaState
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.stops import Stop, StopReason

ITEMS = 20
FINISH = {"answer": Answer(response="yes"), "ending": "finished"}
RELEASE = {"ending": "released"}


class Fleet:
    """The clock and the backend. One worker claims whatever is sent, and `behave` says what it reports."""

    def __init__(self):
        self.time, self.permitted, self.held, self.batches, self.sent = 0.0, False, {}, [], []
        self.behave = lambda task: FINISH
        self.is_down = lambda: False
        self.waits_for, self.failing_since = None, None

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        assert self.time < 2000, "the driver does not end"

    def open(self, manifest, epoch, budget, tickets):
        self._reach()

    def renew(self, demand, permit, quotas):
        self._reach()
        self.permitted, busy = permit, len(self.held)
        load = Load(items=set(self.held), running=busy)
        if self.waits_for is not None and busy:
            load = Load(items=set(self.held), waiting={self.waits_for: busy})
        view = FleetView(workers=[WorkerState(id="w", slots=4, loads={demand.key: load})])
        view.claims = {item: Claim(task.ticket, "w") for item, task in self.held.items()}
        if self.failing_since is not None:
            failing = {"troubled_for": self.time - self.failing_since, "trouble": "HTTP 503"}
            view.quotas["m"] = QuotaState(name="m", rate=1, bound="rpm", **failing)
        return view

    def send(self, envelopes, priority):
        self._reach()
        for task in itertools.chain(*(envelope.tasks for envelope in envelopes)):
            self.held[task.item] = task
            self.sent.append(task.item)

    def receive(self, timeout):
        self._reach()
        self.sleep(timeout)
        for task in list(self.held.values()):
            if news := self.behave(task):
                del self.held[task.item]
                self.batches.append(Batch(reports=[Report(item=task.item, ticket=task.ticket, **news)]))
        return list(self.batches)

    def correct(self, correction):
        return LedgerState()

    def set_budget(self, budget):
        return budget

    def settle(self, items):
        self._reach()
        self.batches = []
        self.release(items)

    def release(self, items):
        for item in items:
            self.held.pop(item, None)

    def _reach(self):
        if self.is_down():
            raise RedisUnavailable("connection refused")


@pytest.fixture
def fleet():
    return Fleet()


@pytest.fixture
def drive(project, fleet):
    """Returns the stop that was requested, if any."""

    def run(control=None, embedded=False, items=ITEMS, **keys):
        assert project.run([{"said": "yes"}] * items, "--detach", **keys).code == 0
        control = control or Control()
        with project.store() as db:
            lease = leases.try_lease(db, project.stored())
            manifest = Manifest(experiment=lease.experiment.id, plan=lease.experiment.plan)
            Driver(lease, fleet, manifest, control, embedded, clock=fleet).run()
        assert not fleet.permitted or fleet.is_down()
        return control.requested

    return run


def stuck(fleet, items):
    """These never finish, and come back once the permit is withdrawn."""
    fleet.behave = lambda task: FINISH if task.item not in items else None if fleet.permitted else RELEASE


def test_each_item_is_sent_once_however_slow_it_is(project, fleet, drive):
    fleet.behave = lambda task: FINISH if task.item or fleet.time > 900 else None
    assert drive() is None
    assert (sorted(fleet.sent), project.done()) == (list(range(ITEMS)), ITEMS)


def test_a_halted_item_pauses_the_run_before_anything_more_is_sent(fleet, drive):
    fleet.behave = lambda task: {"ending": "halted", "reason": "m: HTTP 401"}
    stop = drive()
    assert (stop.reason, stop.status, stop.message) == (StopReason.SETUP, "paused", "m: HTTP 401")
    assert fleet.sent == [0, 1, 2, 3]


def test_a_fleet_has_a_minute_to_find_a_worker_that_does_not_decline(project, fleet, drive):
    fleet.behave = lambda task: {"ending": "declined", "reason": "worker w: no module"}
    stop = drive()
    assert (stop.reason, stop.message) == (StopReason.DECLINED, "Declined by worker w: no module")
    assert DECLINED_SECONDS < fleet.time < DECLINED_SECONDS + 2
    assert project.stored().errored == 0


def test_declines_are_forgotten_once_a_worker_runs_an_item(project, fleet, drive):
    fleet.behave = lambda task: {"ending": "declined"} if fleet.time < 50 else FINISH if fleet.time > 200 else None
    assert drive() is None
    assert project.done() == ITEMS


def test_in_one_process_a_decline_pauses_at_once(fleet, drive):
    fleet.behave = lambda task: {"ending": "declined"}
    assert drive(embedded=True).reason is StopReason.DECLINED
    assert fleet.time < 1


def test_the_run_pauses_when_every_item_waits_for_the_budget(fleet, drive):
    stuck(fleet, range(ITEMS))
    fleet.waits_for = BUDGET
    stop = drive(budget=2)
    assert stop.reason is StopReason.BUDGET
    assert stop.message == "The budget of $2 is reached: $0 is spent, and the next call might pass it."
    assert BUDGET_SECONDS < fleet.time < BUDGET_SECONDS + 1


def test_waiting_for_a_quota_never_pauses_the_run(project, fleet, drive):
    fleet.waits_for, fleet.behave = "m", lambda task: FINISH if fleet.time > 100 else None
    assert drive(budget=2, patience=10) is None
    assert project.done() == ITEMS


def test_a_provider_that_fails_for_longer_than_patience_pauses_the_run(project, fleet, drive):
    stuck(fleet, range(10, ITEMS))
    fleet.failing_since = 0
    stop = drive(patience=30)
    assert (stop.reason, stop.message) == (StopReason.PROVIDER_OUTAGE, "m has failed for 30 s: HTTP 503")
    assert 30 < fleet.time < 33
    assert (project.stored().done, project.stored().errored) == (10, 0)


def test_the_last_few_items_are_errored_if_max_errors_covers_them(project, fleet, drive):
    stuck(fleet, [7])
    fleet.failing_since = 0
    assert drive(patience=30, max_errors=1 / ITEMS) is None
    assert (project.stored().done, project.stored().errored) == (ITEMS, 1)
    assert project.export()[7]["error"] == "m has failed for 30 s: HTTP 503"


def test_max_errors_covers_exactly_its_share_whatever_the_rounding(project, fleet, drive):
    stuck(fleet, range(21, 50))
    fleet.failing_since = 0
    assert drive(items=50, patience=30, max_errors=0.58) is None
    assert (project.stored().done, project.stored().errored) == (50, 29)


def test_an_outage_of_redis_within_patience_is_waited_out(project, fleet, drive):
    fleet.is_down = lambda: len(fleet.sent) > 4 and fleet.time < 90
    assert drive(patience=100) is None
    assert fleet.time > 90
    assert (project.stored().done, project.stored().errored) == (ITEMS, 0)


def test_a_longer_outage_pauses_the_run(fleet, drive):
    fleet.is_down = lambda: len(fleet.sent) > 4
    stop = drive(patience=100)
    assert (stop.reason, stop.message) == (StopReason.REDIS_OUTAGE, "Waiting for Redis: connection refused")
    assert 100 < fleet.time < 100 + SHORT_GRACE_SECONDS + 2


def test_outages_that_are_far_apart_do_not_add_up(fleet, drive):
    fleet.is_down = lambda: fleet.time % 100 > 80
    fleet.behave = lambda task: FINISH if fleet.time > 300 else None
    assert drive(patience=30) is None


@pytest.mark.parametrize(("takes", "stored"), [(GRACE_SECONDS - 1, 4), (GRACE_SECONDS + 5, 0)])
def test_after_an_interruption_the_calls_in_flight_have_the_grace_period(project, fleet, drive, takes, stored):
    control = Control()

    def behave(task):
        control.stop(Stop(StopReason.INTERRUPTED))
        return FINISH if fleet.time > takes else None

    fleet.behave = behave
    assert drive(control).reason is StopReason.INTERRUPTED
    assert (fleet.sent, project.done()) == ([0, 1, 2, 3], stored)
    assert fleet.time < GRACE_SECONDS + 1


def test_a_new_rule_needs_only_a_place_in_the_list(project, drive, monkeypatch):
    def after_the_first_results(state):
        return Pause(Stop(StopReason.CANCELLED)) if state.done else None

    monkeypatch.setattr(driver, "stop_rules", lambda: [*stop_rules(), after_the_first_results])
    assert drive().status == "cancelled"
    assert project.done() == 4


@pytest.mark.parametrize("reason", StopReason)
def test_every_reason_that_pauses_has_a_message(reason):
    stop = Stop(reason, cause="it broke", budget=1, spent="$1", quota="m", worker="w", seconds=1, error="KeyError")
    assert bool(stop.message) == (stop.status == "paused")


def test_the_cost_at_risk_counts_each_turn_that_the_model_answers(project, provider):
    """Only output is priced, so a call costs at most $1 however much it is shown."""
    price = {"input": 0, "output": 1000}
    models = {"writer": {"model": "writer", "price": price, "params": {"max_tokens": 1000}}}

    def at_risk(name, **target):
        rows = [{"turns": ["Name a city."] * count} for count in (1, 2, 6)]
        keys = {"models": models, "target": {"model": "writer", **target}, "budget": 100}
        assert project.run(rows, "--detach", name=name, **keys).code == 0
        experiment = project.stored(name)
        with project.store() as db:
            examples = examples_at(db, experiment, range(3))
        budget = BudgetTracker(experiment, [])
        return [budget.worst_cost(Task(item=0, example=example)) for example in examples]

    assert at_risk("turns") == pytest.approx([1, 2, 6])
    assert at_risk("replaced", prompt="Answer these: {{ turns }}") == pytest.approx([1, 1, 1])
