"""Whoever holds an experiment's lease runs it. The epoch fences out a driver that wakes up late."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, func, text, update
from sqlalchemy.sql.dml import ReturningUpdate

from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import EvalfleetError
from evalfleet_shared.records.stops import Stop, StopReason

LEASE_SECONDS = 15
FROZEN_SECONDS = 10

# PostgreSQL's timeout for idle transactions misses a client that froze in the middle of a batch of statements.
_END_FROZEN_HOLDER = text(
    "SELECT pg_terminate_backend(pid) FROM experiments JOIN pg_stat_activity ON backend_xid = experiments.xmax"
    " WHERE pk = :pk AND usename = current_user AND wait_event = 'ClientRead'"
    " AND extract(epoch from clock_timestamp() - state_change) > :seconds"
)


class LeaseLost(EvalfleetError):
    """Another driver has taken the experiment over."""


@dataclass(frozen=True)
class Lease:
    db: Database
    experiment: Experiment  # as it was when the lease was taken

    @classmethod
    def take(cls, db: Database, seen: Experiment, owner: str, holder_is_dead: bool = False) -> "Lease | None":
        """None if another holds it, or if it has changed hands or status since it was seen."""
        if not db.is_sqlite and seen.lease_owner:
            with db.reading() as connection:
                connection.execute(_END_FROZEN_HOLDER, {"pk": seen.pk, "seconds": FROZEN_SECONDS})
        taken = experiments.change(
            db,
            seen,
            table.c.lease_epoch == seen.lease_epoch,
            table.c.status == seen.status,
            *([] if holder_is_dead else [experiments.undriven(db)]),
            lease_epoch=seen.lease_epoch + 1,
            lease_owner=owner,
            lease_until=db.now + LEASE_SECONDS,
            started_at=func.coalesce(table.c.started_at, db.now),
            status="running",
            **dict.fromkeys(("stop_reason", "reason", "note", "finished_at", "summary", "verdict")),
        )
        return cls(db, experiments.refreshed(db, seen)) if taken else None

    @property
    def epoch(self) -> int:
        return self.experiment.lease_epoch

    @cached_property
    def _own_row(self) -> ReturningUpdate[Any]:
        held = (table.c.pk == self.experiment.pk, table.c.lease_epoch == self.epoch, table.c.lease_owner.is_not(None))
        return update(table).where(*held).returning(table.c.cancel_requested)

    @cached_property
    def _renewal(self) -> ReturningUpdate[Any]:
        return self._own_row.values(lease_until=self.db.now + LEASE_SECONDS)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that only the holder can make. It renews the lease."""
        with self.db.writing() as connection:
            self._change(connection, self._renewal)
            yield connection

    def renew(self, **values: Any) -> bool:
        """Also sets columns of the experiment. Returns whether someone has asked to cancel it."""
        with self.db.writing() as connection:
            return self._change(connection, self._renewal.values(values))

    def _change(self, connection: Connection, statement: ReturningUpdate[Any]) -> bool:
        if (row := connection.execute(statement).first()) is None:
            raise LeaseLost(f"Another driver has taken over {self.experiment.id}.")
        return bool(row[0])

    def stop(self, stop: Stop) -> None:
        """Releases the lease, and leaves the experiment resumable."""
        self._release(status=stop.status, stop_reason=stop.reason, reason=stop.message)

    def complete(self, summary: str, verdict: str | None, baseline: Experiment | None) -> None:
        """Releases the lease of an experiment whose items are all done."""
        baseline_pk = baseline.pk if baseline else None
        self._release(
            status="completed", summary=summary, verdict=verdict, baseline_pk=baseline_pk, finished_at=self.db.now
        )

    def _release(self, **values: Any) -> None:
        cleared = dict.fromkeys(("lease_owner", "lease_until", "note")) | {"cancel_requested": False}
        with self.db.writing() as connection:
            self._change(connection, self._own_row.values(**cleared, **values))


def held_from_the_start(db: Database, owner: str) -> dict[str, Any]:
    """The columns of a new experiment whose creator holds its lease, so that `serve` cannot take it first."""
    lease = {"lease_epoch": 1, "lease_owner": owner, "lease_until": db.now + LEASE_SECONDS}
    return {"status": "running", "started_at": db.now, **lease}


def cancel(db: Database, experiment: Experiment) -> None:
    """Asks its driver to stop, or stops it outright if it has none."""
    unfinished = table.c.status != "completed"
    stopped = {"status": "cancelled", "stop_reason": StopReason.CANCELLED, "lease_epoch": table.c.lease_epoch + 1}
    cleared = dict.fromkeys(("reason", "note", "lease_owner", "lease_until")) | {"cancel_requested": False}
    if not experiments.change(db, experiment, unfinished, experiments.undriven(db), **stopped, **cleared):
        experiments.change(db, experiment, unfinished, cancel_requested=True)
