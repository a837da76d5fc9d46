"""The limiter's script, on a clock that the tests move."""

import random
from bisect import bisect_left

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalfleet_shared.fleet.local_backend import LocalQuotas


class Fleet:
    def __init__(self, **limits):
        self.now, self.limits = 1000.0, limits
        self.quotas = LocalQuotas(lambda: self.now)

    def ask(self, wants=(), worker="a", in_flight=0, **news):
        ask = {"worker": worker, "in_flight": in_flight, "wants": list(wants), "urgent": False}
        return self.quotas.exchange("q", ask | {"limits": self.limits, "news": news})

    def saturate(self, seconds, dice, tokens=lambda: 1, workers="abc"):
        """The start and the tokens of each call, when workers always have more waiting."""
        calls, end = [], self.now + seconds
        while self.now < end:
            wants = [tokens() for _ in range(64)]
            delays = self.ask(wants, dice.choice(workers))["delays"]
            calls += [(self.now + delay, size) for delay, size in zip(delays, wants, strict=False)]
            self.now += dice.uniform(0, 0.1)
        return sorted(calls)

    @property
    def state(self):
        return self.quotas.describe(["q"])["q"]


@settings(max_examples=20)
@given(st.integers(60, 12_000), st.integers())
def test_requests_are_paced_evenly_and_use_the_quota(rpm, seed):
    starts = [start for start, _ in Fleet(rpm=rpm).saturate(20, random.Random(seed))]
    busiest_second = max(bisect_left(starts, start + 1) - place for place, start in enumerate(starts))
    assert busiest_second <= rpm / 60 * 1.03 + 1
    assert len(starts) >= 0.95 * rpm / 3


@settings(max_examples=20)
@given(st.integers(120_000, 1_000_000), st.integers())
def test_tokens_are_paced_by_each_calls_size(tpm, seed):
    dice = random.Random(seed)
    calls = Fleet(tpm=tpm).saturate(20, dice, tokens=lambda: dice.randint(50, 900))
    spent = 0
    for start, tokens in calls:
        assert spent <= (start - calls[0][0] + 0.05) * tpm / 60
        spent += tokens
    assert spent >= 0.95 * tpm / 3


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6), st.integers(0, 6)), max_size=30))
def test_calls_in_flight_never_pass_the_cap_across_workers(moves):
    fleet, flying = Fleet(max_in_flight=5, rpm=600_000), dict.fromkeys("abc", 0)
    for worker, landed, wanted in moves:
        flying[worker] = max(0, flying[worker] - landed)
        flying[worker] += len(fleet.ask([1] * wanted, worker, flying[worker])["delays"])
        assert sum(flying.values()) <= 5
        fleet.now += 0.01


def test_a_dead_workers_slots_come_back():
    fleet = Fleet(max_in_flight=2, rpm=600_000)
    assert len(fleet.ask([1, 1], "dead")["delays"]) == 2
    assert fleet.ask([1], "alive")["delays"] == []
    fleet.now += 11
    assert len(fleet.ask([1, 1], "alive")["delays"]) == 2


def test_with_no_limit_it_starts_gently_and_then_speeds_up():
    fleet, dice = Fleet(), random.Random(0)
    assert len(fleet.saturate(1, dice)) < 60
    fleet.saturate(3, dice)
    assert len(fleet.saturate(1, dice)) > 300


def test_a_limit_from_the_headers_holds_where_it_is_the_stricter():
    fleet = Fleet(rpm=6000)
    fleet.ask(learned_rpm=600)
    assert len(fleet.saturate(10, random.Random(0))) == pytest.approx(100, abs=3)


def test_one_workers_429_holds_everyone_and_a_cluster_cuts_the_pace_once():
    fleet = Fleet(rpm=6000)
    fleet.saturate(5, random.Random(0))
    fleet.ask(worker="a", throttled_epoch=0, retry_after=2)
    assert fleet.ask([1], "b")["delays"] == []
    rates = []
    for _ in range(8):
        fleet.ask(worker="c", throttled_epoch=0)
        rates.append(fleet.state.rate)
    assert rates[0] == 99
    assert 70 < rates[1] == rates[-1] < 90


def test_the_odd_429_under_a_known_limit_does_not_cut_the_pace():
    fleet, dice = Fleet(rpm=6000), random.Random(0)
    for _ in range(30):
        fleet.saturate(0.5, dice)
        fleet.ask(throttled_epoch=fleet.ask()["epoch"])
    assert fleet.state.rate == 99


def test_an_outage_lets_only_probes_through_until_one_succeeds():
    fleet, dice = Fleet(rpm=6000), random.Random(0)
    assert fleet.ask(faults=5, trouble="HTTP 503")["down"]
    assert len(fleet.saturate(30, dice)) < 10
    assert (fleet.state.trouble, round(fleet.state.troubled_for)) == ("HTTP 503", 30)
    assert not fleet.ask(succeeded=True)["down"]
    assert len(fleet.saturate(2, dice)) > 180
