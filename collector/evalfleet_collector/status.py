"""What is running, on which workers and under which quotas."""

from pydantic import BaseModel

from evalfleet_collector.listing import Entry
from evalfleet_collector.store import experiments, tables
from evalfleet_collector.store.database import Database
from evalfleet_shared.fleet.seam import FleetView

MOST_PAUSED = 10


class WorkerStatus(BaseModel):
    id: str
    slots: int  # 0 while it stops
    items: int


class QuotaStatus(BaseModel):
    name: str
    calls_per_minute: float  # of late
    rpm: float | None  # configured or learned
    tpm: float | None
    max_in_flight: float | None
    in_flight: int
    trouble: str | None


class FleetStatus(BaseModel):
    experiments: list[Entry]
    workers: list[WorkerStatus] | None = None  # None without a Redis
    quotas: list[QuotaStatus] | None = None


def fleet_status(db: Database, view: FleetView | None, experiment_id: str | None = None) -> FleetStatus:
    if experiment_id is None:
        column = tables.experiments.c.status
        found = experiments.where(db, column.in_(["running", "queued"]))
        found += experiments.where(db, column == "paused", limit=MOST_PAUSED)
    else:
        found = [experiments.find(db, experiment_id)]
    status = FleetStatus(experiments=[Entry.of(experiment) for experiment in found])
    if view is not None:
        status.workers = [WorkerStatus(id=worker.id, slots=worker.slots, items=worker.held) for worker in view.workers]
        status.quotas = [
            QuotaStatus(
                calls_per_minute=round(quota.recent * 60, 1), **quota.model_dump(include=set(QuotaStatus.model_fields))
            )
            for quota in view.quotas.values()
        ]
    return status
