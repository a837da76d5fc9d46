"""The driver's decisions, as pure functions of what it sees."""

from collections import Counter

import pytest

from evalfleet.runs.bottleneck import bottleneck
from evalfleet.runs.outstanding import Delivery, Outstanding
from evalfleet.runs.window import fair_share, usable_slots
from evalfleet_shared.fleet.backend import Claim, FleetView
from evalfleet_shared.fleet.messages import Demand, Load, Report, Task, WorkerState
from evalfleet_shared.fleet.quotas import Quota, QuotaState

TASK = Task.model_construct(item=0)


def demand(key, slots, priority=0):
    return Demand(key=key, experiment=key, slots=slots, priority=priority)


def fleet(running=0, waiting=0, slots=100, **quota):
    load = Load(running=running, waiting={"m": waiting} if waiting else {})
    quotas = {"m": QuotaState(**{"name": "m", "rate": 10, "recent": 10, "bound": "rpm", "rpm": 600, **quota})}
    return FleetView(workers=[WorkerState(id="w", slots=slots, loads={"own": load})], quotas=quotas)


@pytest.mark.parametrize(
    ("demands", "shares"),
    [
        ([demand("a", 500), demand("b", 500)], [50, 50]),
        ([demand("large", 500), demand("small", 10)], [90, 10]),
        ([demand("nightly", 500), demand("pull request", 80, priority=1)], [20, 80]),
    ],
)
def test_slots_are_shared_by_priority_and_then_evenly(demands, shares):
    assert [fair_share(100, demands, own) for own in demands] == shares


def test_an_experiment_asks_only_for_the_slots_that_its_quota_can_use():
    assert usable_slots(fleet(running=5), "own", Counter({Quota("m"): 2}), rate=5) == 15
    assert usable_slots(fleet(down=True), "own", Counter({Quota("m"): 1}), rate=0) == 2


@pytest.mark.parametrize(
    ("view", "wanted", "sentence"),
    [
        (FleetView(), 20, "No worker is alive"),
        (fleet(running=2, waiting=18), 20, "600 requests a minute. More workers would not help"),
        (fleet(running=2, waiting=18, bound="tpm", tpm=9000), 20, "9,000 tokens a minute"),
        (
            fleet(running=2, waiting=18, configured_rpm=900, learned_rpm=600),
            20,
            "600 requests a minute, below `rpm: 900`",
        ),
        (fleet(running=4, waiting=4, max_in_flight=4, in_flight=4), 8, "4 calls in flight"),
        (fleet(running=2, waiting=18, rate=1000), 20, "the time that its calls take"),
        (fleet(running=10, slots=10), 30, "10 slots. More workers would help"),
        (fleet(waiting=2, down=True, trouble="HTTP 503"), 2, "Waiting for the provider of m, which fails (HTTP 503)"),
    ],
)
def test_the_bottleneck_is_named(view, wanted, sentence):
    assert sentence in bottleneck(view, demand("own", wanted), left=1000, concurrency=None, embedded=False)


def lose_to_a_dead_worker(out, now, alone=False):
    out[0] = Delivery("t", now)
    out.apply(Report(item=0, ticket="t", started_alone=alone))
    view = FleetView(claims={0: Claim("t", "dead")})
    return out.sweep(view, "own", now) + out.sweep(view, "own", now + 1)


@pytest.mark.parametrize(("held", "taken_back"), [({0}, []), (set(), [0])])
def test_an_item_is_taken_from_a_live_worker_only_if_its_heartbeats_keep_leaving_it_out(held, taken_back):
    out, view = Outstanding(), fleet()
    out[0], view.claims, view.workers[0].loads["own"].items = Delivery("t", 0), {0: Claim("t", "w")}, held
    assert out.sweep(view, "own", 1) + out.sweep(view, "own", 600) == []
    view.workers[0].beat = 20
    assert out.sweep(view, "own", 6000) == taken_back


def test_an_item_that_is_recalled_from_a_sick_worker_waits_for_its_call_in_flight():
    out, view = Outstanding(), fleet()
    out[0], view.workers[0].loads["own"].items = Delivery("t", 0, recalled_from="w"), {0}
    assert out.sweep(view, "own", 1) + out.sweep(view, "own", 600) == []
    assert out.sweep(FleetView(), "own", 601) + out.sweep(FleetView(), "own", 602) == [0]


def test_an_item_is_not_taken_back_while_its_report_may_be_unread():
    out, view = Outstanding(), FleetView(claims={0: Claim("t", "gone")}, unread=3)
    out[0] = Delivery("t", 0)
    assert out.sweep(view, "own", 1) + out.sweep(view, "own", 60) + out.sweep(view, "own", 120) == []
    out.batches_read += 3
    assert out.sweep(view, "own", 121) == [0]


def test_an_unclaimed_item_is_sent_again_once_the_queue_is_empty():
    out = Outstanding()
    out[0] = Delivery("t", 0)
    assert (
        out.sweep(FleetView(queued=1), "own", 1)
        + out.sweep(FleetView(queued=1), "own", 10)
        + out.sweep(FleetView(), "own", 11)
        == []
    )
    assert out.sweep(FleetView(), "own", 15) == [0]
    assert not out.is_suspect(TASK)


def test_only_deaths_while_it_runs_alone_can_error_an_item():
    out = Outstanding()
    for now in range(10, 60, 10):
        assert lose_to_a_dead_worker(out, now) == [0]
    assert (out.is_suspect(TASK), out.is_fatal(TASK)) == (True, False)
    for now in range(60, 90, 10):
        lose_to_a_dead_worker(out, now, alone=True)
    assert out.is_fatal(TASK)


def test_workers_are_not_taken_for_dead_just_after_redis_comes_back():
    out = Outstanding()
    out.allow_for_outage(10)
    assert lose_to_a_dead_worker(out, 10) == []
