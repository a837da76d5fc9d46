"""Reports what is running, on which workers and under which quotas."""

from datetime import UTC, datetime

from pydantic import BaseModel

from evalfleet_collector.analysis.summary.models import GateResult, ItemCounts
from evalfleet_collector.store import experiments, history
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.records.stops import Status
from evalfleet_shared.records.workers import SickWorker

MAX_PAUSED = 10


class _StoredGate(BaseModel):
    gate: GateResult


def gate_was_skipped(experiment: Experiment) -> bool:
    if experiment.verdict != "pass" or experiment.summary is None:
        return False
    return _StoredGate.model_validate_json(experiment.summary).gate.skipped


class Entry(BaseModel):
    id: str
    name: str
    status: Status
    reason: str | None  # why it stopped
    limited_by: str | None  # while it runs or waits to
    created_at: datetime
    items: ItemCounts
    verdict: str | None
    gate_skipped: bool  # its verdict is a pass only because every rule was skipped
    pinned: bool
    sick_workers: list[SickWorker]

    @classmethod
    def of(cls, experiment: Experiment) -> "Entry":
        status, reason = experiment.shown_status
        notes = {"running": experiment.note, "queued": "It waits for `evalfleet serve`, or `evalfleet resume`."}
        return cls(
            id=experiment.id,
            name=experiment.name,
            status=status,
            reason=reason,
            limited_by=notes.get(status),
            created_at=datetime.fromtimestamp(experiment.created_at, UTC),
            items=ItemCounts(total=experiment.total, done=experiment.done, errored=experiment.errored),
            verdict=experiment.verdict,
            gate_skipped=gate_was_skipped(experiment),
            pinned=experiment.pinned,
            sick_workers=experiment.sick_workers,
        )


def list_entries(db: Database, name: str | None = None, limit: int | None = None, offset: int = 0) -> list[Entry]:
    return [Entry.of(experiment) for experiment in experiments.recent(db, name, limit, offset)]


class WorkerStatus(BaseModel):
    id: str
    slots: int  # 0 while it stops
    items: int
    taken_out_of: list[str] = []  # the ids of those among `experiments`


class QuotaStatus(BaseModel):
    name: str
    calls_per_minute: float  # the recent rate
    rpm: float | None  # the lower of the configured and the learned
    tpm: float | None
    configured_rpm: float | None = None
    configured_tpm: float | None = None
    learned_rpm: float | None = None
    learned_tpm: float | None = None
    overruled: str | None = None  # why a configured limit does not hold
    max_in_flight: float | None
    in_flight: int
    trouble: str | None


class FleetStatus(BaseModel):
    experiments: list[Entry]
    workers: list[WorkerStatus] | None = None  # None without a Redis
    quotas: list[QuotaStatus] | None = None


def _taken_out_of(worker: str, shown: list[Experiment]) -> list[str]:
    return [experiment.id for experiment in shown if any(sick.id == worker for sick in experiment.sick_workers)]


def fleet_status(db: Database, view: FleetView | None, experiment_id: str | None = None) -> FleetStatus:
    if experiment_id is None:
        shown = experiments.queued_or_running(db) + history.paused(db, MAX_PAUSED)
    else:
        shown = [experiments.find(db, experiment_id)]
    status = FleetStatus(experiments=[Entry.of(experiment) for experiment in shown])
    if view is not None:
        status.workers = [
            WorkerStatus(
                id=worker.id, slots=worker.slots, items=worker.held, taken_out_of=_taken_out_of(worker.id, shown)
            )
            for worker in view.workers
        ]
        status.quotas = [
            QuotaStatus(
                calls_per_minute=round(quota.recent * 60, 1),
                overruled=quota.overruled,
                **quota.model_dump(include=set(QuotaStatus.model_fields)),
            )
            for quota in view.quotas.values()
        ]
    return status
