"""The rules that end a run early. The driver asks them in order on every turn, and follows the first decision."""

from collections.abc import Callable
from dataclasses import dataclass

from evalfleet.runs.control import GRACE_SECONDS, SHORT_GRACE_SECONDS
from evalfleet.runs.state import RunState
from evalfleet_shared.records.stops import Stop, StopReason

DECLINED_SECONDS = 60
BUDGET_SECONDS = 1.5  # longer than a heartbeat and a waiting call's next try


@dataclass(frozen=True)
class Pause:
    """Leave the experiment resumable, once the calls in flight have had `grace` seconds to finish."""

    stop: Stop
    grace: float = GRACE_SECONDS


@dataclass(frozen=True)
class ErrorRemaining:
    """Error every step that is left, which completes the experiment."""

    cause: str


@dataclass(frozen=True)
class GiveWay:
    """Hand the items back, and run again when no other variant of the matrix holds any of its budget."""


StopRule = Callable[[RunState], Pause | ErrorRemaining | GiveWay | None]


def worker_halted(state: RunState) -> Pause | None:
    """No item can succeed until a person acts."""
    return Pause(state.halt, SHORT_GRACE_SECONDS) if state.halt else None


def backend_outage(state: RunState) -> Pause | None:
    """Redis or the store has been failing for longer than `patience`."""
    outage = state.outage
    if outage and outage.latest_at - outage.first_at > state.experiment.plan.spec.patience:
        return Pause(outage.stop, SHORT_GRACE_SECONDS)
    return None


def workers_decline(state: RunState) -> Pause | None:
    """On a fleet, a worker that can run the experiment has a while to turn up. In one process none can."""
    declines = state.declines
    if declines and (state.embedded or state.polled_at - declines.first_at > DECLINED_SECONDS):
        return Pause(declines.stop)
    return None


def only_sick_workers(state: RunState) -> Pause | None:
    """The healthy workers have gone, and none has come for longer than `patience`."""
    worker = state.sick_worker_left
    if worker and state.polled_at - state.worker_seen_at > state.experiment.plan.spec.patience:
        return Pause(Stop(StopReason.SICK_WORKERS, worker=worker, cause=state.taken_out[worker]))
    return None


def budget_exhausted(state: RunState) -> Pause | GiveWay | None:
    """No call can be afforded. Items that waited for other variants' money would keep those from the workers."""
    if state.unaffordable_for <= BUDGET_SECONDS:
        return None
    return GiveWay() if state.budget.may_grow else Pause(state.budget.stop(state.view.ledger.spent))


def provider_outage(state: RunState) -> Pause | ErrorRemaining | None:
    """A provider has done nothing but fail for longer than `patience`."""
    spec, stalled_for = state.experiment.plan.spec, state.polled_at - state.progressed_at
    for quota in state.view.quotas.values():
        if min(quota.troubled_for, stalled_for) > spec.patience:
            stop = Stop(StopReason.PROVIDER_OUTAGE, quota=quota.name, seconds=spec.patience, cause=quota.trouble)
            # A few items that always fail look like an outage once they are all that is left, and no resume would end.
            if state.done and state.can_error_the_rest and not state.stopping:
                return ErrorRemaining(str(stop.message))
            return Pause(stop, SHORT_GRACE_SECONDS)
    return None


def stop_rules() -> list[StopRule]:
    return [worker_halted, backend_outage, workers_decline, only_sick_workers, budget_exhausted, provider_outage]
