"""Decides how many items to keep outstanding: only what can start within seconds, given the slots and the quotas."""

import math
from collections import Counter
from itertools import groupby

from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.messages import Demand
from evalfleet_shared.fleet.quotas import Quota
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.workload import http_calls, model_calls

WAITING_SECONDS = 2  # of a quota's calls may wait on workers
QUEUED_SECONDS = 0.5  # of work may stand in the queue, to hide the round trip
MAX_QUEUED = 2000
_UNKNOWN_RATE = 10
_ROUND_TRIPS_FOR_AN_ITEM = 20  # from its report, through two turns of the driver, to its successor's claim


def calls_by_quota(plan: Plan) -> Counter[Quota]:
    """Counts the calls that one item makes."""
    models = Counter(Quota.of(plan.spec.models[name]) for name in model_calls(plan))
    return models + Counter(map(Quota.of, http_calls(plan)))


def usable_slots(view: FleetView, key: str, calls: Counter[Quota], rate: float) -> float:
    """Returns how many items the quotas allow in flight. `rate` is the items done in a second."""
    allowance, lag = math.inf, view.round_trip * _ROUND_TRIPS_FOR_AN_ITEM
    for quota, count in calls.items():
        state = view.quotas.get(quota.name)
        turns = (0 if state.down else state.rate) if state else (quota.rpm or _UNKNOWN_RATE * 60) / 60
        allowance = min(allowance, turns / count * (WAITING_SECONDS + lag))
        if most := (state.max_in_flight if state else None) or quota.max_in_flight:
            allowance = min(allowance, most + rate * (1 + lag))
    return view.running(key) + max(2, allowance)


def items_in_transit(view: FleetView, rate: float) -> float:
    return rate * (QUEUED_SECONDS + view.round_trip * _ROUND_TRIPS_FOR_AN_ITEM)


def fair_share(slots: int, demands: list[Demand], own: Demand) -> int:
    """Shares the slots by priority, and then evenly. What one experiment does not need goes to the others."""
    ranked = sorted([own, *(d for d in demands if d.key != own.key)], key=lambda d: (-d.priority, d.slots))
    left = float(slots)
    for _, level in groupby(ranked, key=lambda demand: demand.priority):
        peers = list(level)
        for index, demand in enumerate(peers):
            share = min(demand.slots, left / (len(peers) - index))
            if demand is own:
                return math.ceil(share)
            left -= share
    raise AssertionError("own is among the ranked")


def window(view: FleetView, own: Demand, rate: float) -> int:
    if not (share := fair_share(view.slots, view.demands, own)):
        return 0
    # Where Redis is far away, the rate so far is no guide: the window is what has limited it.
    possible = sum(worker.calls_per_second for worker in view.workers) * share / view.slots
    queued = items_in_transit(view, rate) + max(rate, possible - rate) * view.round_trip * _ROUND_TRIPS_FOR_AN_ITEM
    return min(own.slots, share + min(MAX_QUEUED, math.ceil(queued)))
