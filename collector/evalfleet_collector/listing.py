"""Experiments in brief, as lists show them."""

from datetime import UTC, datetime

from pydantic import BaseModel

from evalfleet_collector.store import experiments, tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment, Status
from evalfleet_collector.summary.models import ItemCounts


class Entry(BaseModel):
    id: str
    name: str
    status: Status
    reason: str | None  # why it stopped
    limited_by: str | None  # while it runs or waits to
    created_at: datetime
    items: ItemCounts
    verdict: str | None
    pinned: bool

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
            pinned=experiment.pinned,
        )


def list_entries(db: Database, name: str | None = None, limit: int | None = None, offset: int = 0) -> list[Entry]:
    named = [] if name is None else [tables.experiments.c.name == name]
    return [Entry.of(experiment) for experiment in experiments.where(db, *named, limit=limit, offset=offset)]
