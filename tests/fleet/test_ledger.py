"""A ledger in a real Redis is rebuilt from the workers' accounts, and a dead worker's reservations are written off."""

import asyncio
import itertools

import pytest

from evalfleet.runs.ledger import LedgerKeeper
from evalfleet_shared.fleet.backend import WORKER_SECONDS
from evalfleet_shared.fleet.connection import client_for
from evalfleet_shared.fleet.ledger import BudgetState, Hold, Outputs
from evalfleet_shared.fleet.messages import Demand, Manifest, WorkerState
from evalfleet_shared.fleet.redis_driver import RedisDriverBackend
from evalfleet_shared.fleet.redis_worker import RedisWorkerBackend
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import LiveAnswers, Plan
from evalfleet_worker.llm.accounts import Accounts
from support.processes import wait_until

KEY = "key"
SPEC = ExperimentSpec(name="trial", dataset="d.csv", target={"column": "a"})
MANIFEST = Manifest(experiment="trial", plan=Plan(answers=LiveAnswers(), spec=SPEC))


class Fleet:
    """A driver and the workers a and b, under a budget of $100 of which an earlier run spent $5."""

    def __init__(self, server, wait):
        self.server, self.wait, self._beats = server, wait, itertools.count()
        self.driver, self.backend = (
            RedisDriverBackend(client_for(server.url), server.url, KEY),
            RedisWorkerBackend(server.url),
        )
        self.keeper, self.workers = LedgerKeeper(), {name: Accounts(self.backend, name) for name in "ab"}
        self.driver.open(MANIFEST, 1, BudgetState(100, 5, 5, "first"), {})
        self.poll("ab")

    def poll(self, beating, now=0):
        for name in beating:
            state = WorkerState(id=name, slots=1, beat=next(self._beats), accounts=self.workers[name].statement())
            self.wait(self.backend.heartbeat(state))
        view = self.driver.renew(Demand(key=KEY, experiment="trial"), True, [])
        if correction := self.keeper.correction(view, now):
            view.ledger = self.driver.correct(correction)
            self.keeper.corrected(correction, view.ledger)
        return view.ledger

    def reserve(self, name, amount=20):
        """Returns the function that charges the call, or None if it is refused."""
        accounts = self.workers[name]
        balance = self.wait(accounts.reserve(KEY, hold := Hold(accounts.new_call(), amount, likely=3)))
        if not balance.granted:
            return None
        return lambda cost: self.wait(accounts.charge(KEY, balance.ledger, hold, cost, Outputs()))

    def lose_the_ledger(self, name="second"):
        self.server.client().flushall()
        self.keeper.note_loss()
        self.driver.open(MANIFEST, 1, BudgetState(100, 60, 5, name, rebuilt=True), {})


@pytest.fixture
def fleet(redis_server):
    with asyncio.Runner() as runner:
        yield (fleet := Fleet(redis_server, runner.run))
        fleet.driver.close(erase=True)
        runner.run(fleet.backend.close())


def test_a_rebuilt_ledger_waits_for_every_worker_and_then_counts_each_call_once(fleet):
    fleet.reserve("a")(2)
    fleet.poll("ab")
    fleet.reserve("b")(4)  # the driver has seen neither this call nor the next
    in_flight = fleet.reserve("a")
    fleet.lose_the_ledger()
    assert [fleet.poll(beating).closed for beating in ("a", "a", "b")] == [True] * 3
    assert fleet.reserve("a", 0.01) is None
    assert fleet.poll("b")[1:] == (31, 20, 31, 20, False)
    fleet.reserve("b")(8)
    in_flight(1)
    assert fleet.poll("ab")[1:3] == (20, 0)
    fleet.lose_the_ledger("third")
    fleet.poll("ab")
    assert fleet.poll("ab")[1:3] == (20, 0)


def test_a_dead_workers_calls_count_at_their_likely_cost_until_it_proves_to_be_alive(fleet):
    fleet.reserve("a")(2)
    frozen, _ = fleet.reserve("a"), fleet.reserve("b")
    fleet.poll("ab")
    fleet.wait(fleet.backend.leave("a"))
    assert fleet.poll("b")[1:3] == (5 + 2 + 3 + 20, 20)
    frozen(7)
    assert fleet.poll("ab")[1:3] == (5 + 2 + 7 + 20, 20)
    fleet.lose_the_ledger()
    fleet.poll("ab")
    assert fleet.poll("ab")[1:3] == (5 + 2 + 7 + 20, 20)


def test_what_a_worker_spent_before_it_left_outlives_the_ledger(fleet):
    fleet.poll("ab")
    fleet.reserve("a")(2)
    fleet.wait(fleet.backend.leave("a"))
    fleet.poll("b")
    fleet.lose_the_ledger()
    fleet.poll("b")
    assert fleet.poll("b")[1:3] == (7, 0)


def test_a_worker_that_dies_with_redis_holds_up_the_ledger_only_for_a_while(fleet):
    fleet.reserve("a")(2)
    fleet.reserve("a")
    fleet.poll("ab")
    fleet.lose_the_ledger()
    assert [fleet.poll("b", now).closed for now in (0, WORKER_SECONDS - 1)] == [True, True]
    ledger = fleet.poll("b", WORKER_SECONDS)
    assert (ledger.closed, ledger.held) == (False, 0)
    assert 5 + 2 + 3 <= ledger.spent < 20


def test_a_charge_that_redis_missed_is_sent_again(fleet):
    charge = fleet.reserve("a")
    fleet.server.client().save()
    fleet.server.process.kill()
    charge(2)
    fleet.server.start()
    wait_until(lambda: fleet.wait(asyncio.sleep(0.05)) or fleet.poll("ab")[1:3] == (7, 0))


def test_a_worker_that_leaves_just_as_redis_returns_still_charges_its_calls(fleet, monkeypatch):
    monkeypatch.setattr("evalfleet_worker.llm.accounts.LAST_TRY_SECONDS", 60)  # however busy the machine is
    charge = fleet.reserve("a")
    with fleet.server.client() as client:
        client.save()
    fleet.server.process.kill()
    charge(2)
    fleet.server.start()
    fleet.wait(fleet.workers["a"].close())
    assert fleet.poll("b").spent == 7
