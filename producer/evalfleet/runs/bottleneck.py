"""Says in one sentence what limits a running experiment, and so whether more workers would help."""

from evalfleet.runs import window
from evalfleet.runs.control import STARTING
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.messages import BUDGET, Demand
from evalfleet_shared.fleet.quotas import QuotaState

NO_WORKER = "No worker is alive, so it waits. Start one with `evalfleet worker`, on the same Redis."
_NO_HELP = "More workers would not help."


def _is_full(state: QuotaState) -> bool:
    return state.max_in_flight is not None and state.in_flight >= state.max_in_flight


def _is_saturated(state: QuotaState) -> bool:
    """Calls also wait a moment for a quota that has room. A slow quota's recent rate is too noisy to use."""
    return _is_full(state) or state.recent > state.rate / 2 or state.rate < 5


def _by_quota(state: QuotaState) -> str:
    if _is_full(state):
        return f"Limited by the quota of {state.name}: {state.max_in_flight:,.0f} calls in flight. {_NO_HELP}"
    if state.bound == "ramp":
        return f"Speeding up to find the limit of {state.name}."
    ending = " ".join(filter(None, [state.overruled, _NO_HELP]))
    if state.bound == "throttled":
        pace = f"{state.rate * 60:,.0f} requests a minute"
        return f"Limited by the provider, which throttles {state.name} near {pace}. {ending}"
    limit = f"{state.tpm:,.0f} tokens" if state.bound == "tpm" else f"{state.rpm:,.0f} requests"
    return f"Limited by the quota of {state.name}: {limit} a minute. {ending}"


def _by_cpu(view: FleetView, key: str, embedded: bool) -> str | None:
    """Describes the workers that run the experiment, if most of them have no CPU to spare."""
    states = [worker.cpu for worker in view.workers if key in worker.loads]
    if 2 * sum(state.loop_blocked for state in states) > len(states):
        return "Limited by an async function that blocks the event loop. Make it a plain function, or await its calls."
    if 2 * sum(state.saturated for state in states) <= len(states):
        return None
    used = f"{sum(state.cores for state in states) / len(states):.0%} of a core"
    if embedded:
        what, fix = f"this process ({used})", "A fleet of several worker processes would help"
    else:
        what, fix = f"the workers ({used} each)", "More worker processes would help"
    return f"Limited by the CPU of {what}. {fix}, and a higher `concurrency` would not."


def bottleneck(view: FleetView, own: Demand, left: int, concurrency: int | None, embedded: bool) -> str:
    if not view.slots:
        return STARTING if embedded else NO_WORKER
    sentence = _limit(view, own, left, concurrency, embedded)
    return sentence.removesuffix(f" {_NO_HELP}") if embedded else sentence


def _limit(view: FleetView, own: Demand, left: int, concurrency: int | None, embedded: bool) -> str:
    for state in view.quotas.values():
        if state.down or state.troubled_for > 5:
            return f"Waiting for the provider of {state.name}, which fails ({state.trouble}). {_NO_HELP}"
    running, waiting = view.running(own.key), view.waiting(own.key)
    share = window.fair_share(view.slots, view.demands, own)
    if waiting[BUDGET] > max(running / 8, waiting.total() / 2):
        return f"Limited by the budget, in which each call reserves its worst case. {_NO_HELP}"
    busiest = view.quotas.get(waiting.most_common(1)[0][0]) if waiting else None
    if busiest and _is_saturated(busiest) and (share >= own.slots or waiting.total() > running):
        return _by_quota(busiest)
    if by_cpu := _by_cpu(view, own.key, embedded):
        return by_cpu
    if share < own.slots:
        if embedded:
            return f"Limited to {view.slots} in flight in this process. A higher `concurrency`, or a fleet, would help."
        shared = f", of which other experiments have {view.slots - share}" if share < view.slots else ""
        return f"Limited by the workers' {view.slots} slots{shared}. More workers would help."
    if concurrency and left > concurrency and own.slots >= concurrency:
        return f"Limited by `concurrency`: {concurrency} items in flight. {_NO_HELP}"
    return f"Limited by the time that its calls take. {_NO_HELP}"
