"""The backends in memory and on Redis keep one contract."""

import asyncio

import fakeredis
import pytest

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.connection import client_for
from evalfleet_shared.fleet.ledger import BudgetState, Hold, LedgerState, Outputs
from evalfleet_shared.fleet.local_backend import LocalBackend, LocalQuotas
from evalfleet_shared.fleet.messages import Batch, Demand, Envelope, Manifest, Report, Task, WorkerState
from evalfleet_shared.fleet.redis_driver import RedisDriverBackend
from evalfleet_shared.fleet.redis_worker import RedisWorkerBackend
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import LiveAnswers, Plan

KEY = "key"
MANIFEST = Manifest(
    experiment="trial",
    plan=Plan(answers=LiveAnswers(), spec=ExperimentSpec(name="trial", dataset="d.csv", target={"column": "a"})),
)
DEMAND = Demand(key=KEY, experiment="trial", slots=7)


@pytest.fixture
def wait():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(params=["memory", "redis"])
def backends(request, wait):
    if request.param == "memory":
        fleet = LocalBackend(lambda _: None, LocalQuotas())
        yield fleet, fleet
        return
    url = request.getfixturevalue("redis_server").url
    driver, worker = RedisDriverBackend(client_for(url), url, KEY), RedisWorkerBackend(url)
    yield driver, worker
    driver.close(erase=True)
    wait(worker.close())


@pytest.fixture
def fake_redis():
    client = fakeredis.FakeRedis(decode_responses=True)
    return client, lambda: RedisDriverBackend(client, "redis://unused.invalid", KEY)


def send(driver, ticket):
    driver.send(
        [Envelope(version=1, key=KEY, epoch=1, tasks=[Task(item=0, ticket=ticket, example=Example(id="x"))])], 0
    )


def test_an_item_is_claimed_by_one_worker_and_only_with_its_latest_ticket(backends, wait):
    driver, worker = backends
    assert driver.renew(DEMAND, True, []) is None
    driver.open(MANIFEST, 1, BudgetState(), {})
    assert wait(worker.manifest(KEY)) == MANIFEST
    send(driver, "old")
    send(driver, "new")
    assert wait(worker.claim(KEY, "a", {0: "old"})).held == set()
    assert wait(worker.claim(KEY, "a", {0: "new"})).held == {0}
    assert wait(worker.claim(KEY, "b", {0: "new"})).held == set()
    wait(worker.heartbeat(WorkerState(id="a", slots=3)))
    view = driver.renew(DEMAND, True, [])
    assert (view.claims, view.slots) == ({0: ("new", "a")}, 3)


def test_a_driver_that_wakes_after_a_takeover_can_neither_send_an_item_nor_take_one_back(redis_server, wait):
    url = redis_server.url
    (old, new), worker = (RedisDriverBackend(client_for(url), url, KEY) for _ in range(2)), RedisWorkerBackend(url)
    old.open(MANIFEST, 1, BudgetState(), {})
    new.open(MANIFEST, 2, BudgetState(), {})
    send(old, "stale")
    assert wait(worker.claim(KEY, "a", {0: "stale"})).held == set()
    send(new, "current")
    old.release([0])
    old.settle([0])
    assert wait(worker.claim(KEY, "a", {0: "current"})).held == {0}
    new.settle([0])
    assert new.renew(DEMAND, True, []).claims == {}
    for driver in (old, new):
        driver.close(erase=False)
    wait(worker.close())


def test_results_come_again_until_they_are_settled(backends, wait):
    driver, worker = backends
    first, second = (Batch(id=id, reports=[Report(item=0)]) for id in "12")
    wait(worker.report(KEY, first))
    assert driver.receive(0) == driver.receive(0) == [first]
    wait(worker.report(KEY, second))
    driver.settle([])
    assert driver.receive(0) == [second]


def test_a_call_needs_the_permit_and_room_in_the_budget(backends, wait):
    driver, worker = backends
    one, two = Hold("w one", 0.5), Hold("w two", 0.5)
    driver.open(MANIFEST, 1, BudgetState(1, 0.25, ledger="first"), {})
    assert wait(worker.reserve(KEY, one)) is None
    driver.renew(DEMAND, True, [])
    assert [wait(worker.reserve(KEY, hold)).granted for hold in (one, one, two)] == [True, True, False]
    assert [wait(worker.reserve(KEY, Hold("w small", 0.125, spare=spare))).granted for spare in (0.5, 0)] == [
        False,
        True,
    ]
    wait(worker.charge(KEY, Hold("w small", 0.125), 0, Outputs()))
    for _ in range(2):
        wait(worker.charge(KEY, one, 0.125, Outputs(1, 700, True)))
    assert wait(worker.reserve(KEY, two._replace(spare=0.9))) == (True, "first", 0.625, 0.125, (1, 700, True))
    assert driver.renew(DEMAND, False, []).ledger == LedgerState("first", spent=0.875, held=0.5)
    assert not wait(worker.claim(KEY, "a", {})).permitted


def test_workers_share_a_quota(backends, wait):
    _, worker = backends
    request = {
        "in_flight": 0,
        "wants": [1, 1],
        "urgent": False,
        "limits": {"max_in_flight": 3, "rpm": 60_000},
        "news": {},
    }
    assert [len(wait(worker.exchange("q", request | {"worker": id}))["delays"]) for id in "abc"] == [2, 1, 0]


def test_a_driver_that_wakes_up_late_cannot_withdraw_its_successors_permit(fake_redis):
    client, new_driver = fake_redis
    old, new = new_driver(), new_driver()
    old.open(MANIFEST, 1, BudgetState(), {})
    new.open(MANIFEST, 2, BudgetState(), {})
    new.renew(DEMAND, True, [])
    old.renew(DEMAND, False, [])
    assert client.get(keys.ExperimentKeys(KEY).permit) == "2"


def test_all_of_an_experiments_keys_expire_if_its_driver_never_returns(fake_redis):
    client, new_driver = fake_redis
    driver = new_driver()
    driver.open(MANIFEST, 1, BudgetState(), {0: "ticket"})
    driver.renew(DEMAND, True, [])
    assert min(map(client.ttl, client.keys())) > 0


def test_a_ledger_from_an_old_snapshot_is_noticed_and_replaced(fake_redis):
    client, new_driver = fake_redis
    driver, ledger = new_driver(), keys.ExperimentKeys(KEY).ledger
    driver.open(MANIFEST, 1, BudgetState(2), {})
    driver.renew(DEMAND, True, [])
    snapshot = client.hgetall(ledger)
    driver.renew(DEMAND, True, [])
    client.hset(ledger, mapping=snapshot)
    assert [driver.renew(DEMAND, True, []) for _ in range(2)] == [None, None]
    driver.open(MANIFEST, 1, BudgetState(2, 1.5, 1.5), {})
    assert driver.renew(DEMAND, True, []).ledger.spent == 1.5
