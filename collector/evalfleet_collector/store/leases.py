"""The driver that has an experiment's lease runs it. The epoch fences out a driver that wakes up late."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, func, text, true, update
from sqlalchemy.sql.dml import ReturningUpdate

from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import LEASE_SECONDS, Experiment
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import EvalfleetError
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.spec.plan import Plan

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
        """Returns None if another driver has the lease, or if its epoch or the status has changed since `seen`."""
        if not db.is_sqlite and seen.lease_owner:
            with db.reading() as connection:
                connection.execute(_END_FROZEN_HOLDER, {"pk": seen.pk, "seconds": FROZEN_SECONDS})
        taken = experiments.change(
            db,
            seen,
            table.c.lease_epoch == seen.lease_epoch,
            table.c.status == seen.status,
            experiments.RAN_HERE,
            true() if holder_is_dead else experiments.unleased(db),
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

    def with_plan(self, plan: Plan) -> "Lease":
        """Returns the same lease, for an experiment whose stored plan has been replaced."""
        return replace(self, experiment=replace(self.experiment, plan_json=plan.model_dump_json()))

    @cached_property
    def _fenced_update(self) -> ReturningUpdate[Any]:
        fence = (table.c.pk == self.experiment.pk, table.c.lease_epoch == self.epoch, table.c.lease_owner.is_not(None))
        return update(table).where(*fence).returning(table.c.cancel_requested)

    @cached_property
    def _renewal(self) -> ReturningUpdate[Any]:
        return self._fenced_update.values(lease_until=self.db.now + LEASE_SECONDS)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Runs the block as a transaction that renews the lease. Raises LeaseLost if it has been taken over."""
        with self.db.writing() as connection:
            self._execute(connection, self._renewal)
            yield connection

    def renew(self) -> bool:
        """Returns whether someone has asked to cancel the experiment."""
        return self._write(self._renewal)

    def renew_with_note(self, note: str | None) -> bool:
        """Renews the lease as `renew` does, and records what limits the run."""
        return self._write(self._renewal.values(note=note))

    def record_risk(self, at_risk: float) -> None:
        self._write(self._renewal.values(at_risk=at_risk))

    def reset_for_resume(self, budget: float | None) -> None:
        """Sets the budget, and drops a request to cancel that was meant for an earlier run."""
        self._write(self._renewal.values(cancel_requested=False, budget=budget))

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
        self._write(self._fenced_update.values(**cleared, **values))

    def _write(self, statement: ReturningUpdate[Any]) -> bool:
        with self.db.writing() as connection:
            return self._execute(connection, statement)

    def _execute(self, connection: Connection, statement: ReturningUpdate[Any]) -> bool:
        if (row := connection.execute(statement).first()) is None:
            raise LeaseLost(f"Another driver has taken over {self.experiment.id}.")
        return bool(row.cancel_requested)


def cancel(db: Database, experiment: Experiment) -> None:
    """Asks the experiment's driver to stop, or cancels it at once if it has no driver."""
    incomplete = table.c.status != "completed"
    stopped = {"status": "cancelled", "stop_reason": StopReason.CANCELLED, "lease_epoch": table.c.lease_epoch + 1}
    cleared = dict.fromkeys(("reason", "note", "lease_owner", "lease_until")) | {"cancel_requested": False}
    if not experiments.change(db, experiment, incomplete, experiments.unleased(db), **stopped, **cleared):
        experiments.change(db, experiment, incomplete, cancel_requested=True)
