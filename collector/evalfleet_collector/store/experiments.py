"""Experiments as the store records them."""

import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from evalfleet_collector.store import tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.records.stops import Status, Stop, StopReason
from evalfleet_shared.spec.plan import ExperimentKind, Plan

_CHUNK_ROWS, _CHUNK_BYTES = 2000, 8 * 2**20
_STALE_SECONDS = 60


@dataclass(frozen=True)
class Experiment:
    """One row, as it was when it was read."""

    pk: int
    id: str
    name: str
    key: str  # its name in Redis
    ready: bool  # false while its dataset is being stored, or it is being deleted
    kind: ExperimentKind
    status: Status
    stop_reason: StopReason | None
    reason: str | None  # the stop's message
    note: str | None  # what limits it, while it runs
    plan_json: str
    dataset_digest: str
    created_at: float
    started_at: float | None
    finished_at: float | None
    total: int
    done: int
    errored: int
    lease_epoch: int
    lease_owner: str | None
    lease_until: float | None
    cancel_requested: bool
    partial: bool  # cut by --limit
    pinned: bool
    budget: float | None
    at_risk: float  # what may have been spent beyond what is recorded
    parent_pk: int | None  # of the one whose answers it rescores
    baseline_pk: int | None  # recorded when it is completed
    verdict: str | None
    summary: str | None  # cached once it is complete
    now: float

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self.plan_json)

    @property
    def repetitions(self) -> int:
        return self.plan.spec.repetitions

    @property
    def driven(self) -> bool:
        return self.lease_until is not None and self.lease_until > self.now

    @property
    def shown_status(self) -> tuple[Status, str | None]:
        """With the reason. One that nobody drives is not running, whatever its row says."""
        if self.status == "running" and not self.driven:
            stop = Stop(StopReason.DRIVER_DIED)
            return stop.status, stop.message
        return self.status, self.reason


def where(
    db: Database, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Experiment]:
    """Newest first."""
    columns = [column.label("plan_json") if column.name == "plan" else column for column in table.c]
    query = select(*columns, db.now.label("now")).where(table.c.ready, *conditions)
    with db.reading() as connection:
        rows = connection.execute(query.order_by(table.c.pk.desc()).limit(limit).offset(offset))
        return [Experiment(**row._asdict()) for row in rows]


def undriven(db: Database) -> ColumnElement[bool]:
    return table.c.lease_until.is_(None) | (table.c.lease_until <= db.now)


def by_pk(db: Database, pk: int | None) -> Experiment | None:
    return None if pk is None else next(iter(where(db, table.c.pk == pk)), None)


def by_id(db: Database, experiment_id: str) -> Experiment | None:
    return next(iter(where(db, table.c.id == experiment_id)), None)


def queued_or_running(db: Database, name: str | None = None, excluding: Collection[int] = ()) -> list[Experiment]:
    """`excluding` holds primary keys."""
    named = [] if name is None else [table.c.name == name]
    return where(db, table.c.status.in_(["queued", "running"]), table.c.pk.not_in(excluding), *named)


def lookup(db: Database, id_or_name: str) -> Experiment | None:
    """A name stands for its latest experiment."""
    return by_id(db, id_or_name) or next(iter(where(db, table.c.name == id_or_name, limit=1)), None)


def find(db: Database, id_or_name: str) -> Experiment:
    if found := lookup(db, id_or_name):
        return found
    recent = where(db, limit=20)
    known = dict.fromkeys(name for experiment in recent for name in (experiment.name, experiment.id))
    fix = suggest(id_or_name, known) or "The store is empty: check the working directory and --db."
    raise Refused(Problem(f"There is no experiment {id_or_name!r}.", fix))


def refreshed(db: Database, experiment: Experiment) -> Experiment:
    if found := by_pk(db, experiment.pk):
        return found
    raise Refused(f"{experiment.id} has been deleted.")


def change(db: Database, experiment: Experiment, *conditions: ColumnElement[bool], **values: Any) -> bool:
    """Returns whether the conditions held."""
    with db.writing() as connection:
        return bool(
            connection.execute(update(table).where(table.c.pk == experiment.pk, *conditions).values(values)).rowcount
        )


def create(
    db: Database, experiment_id: str, plan: Plan, examples: Iterable[tuple[str, str]], **values: Any
) -> Experiment:
    """Stores the plan and each example's id and JSON. Nobody sees the experiment until all of it is there."""
    _sweep(db)
    row = {
        **dict.fromkeys(("total", "done", "errored", "lease_epoch", "at_risk"), 0),
        **dict.fromkeys(("ready", "cancel_requested", "partial", "pinned"), False),
        "name": plan.spec.name,
        "kind": plan.answers.experiment_kind,
        "status": "queued",
        "plan": plan.model_dump_json(),
        "budget": plan.spec.budget,
        "key": (key := secrets.token_hex(12)),
        "id": f"\n{key}",
        "dataset_digest": "",
    }
    with db.writing() as connection:
        created = insert(table).values({**row, "created_at": db.now, "lease_until": db.now + _STALE_SECONDS})
        pk = connection.execute(created.returning(table.c.pk)).scalar_one()
    this, count, remaining = update(table).where(table.c.pk == pk), 0, iter(examples)
    try:
        while chunk := _chunk(remaining):
            rows = [
                {"experiment": pk, "position": n, "id": id, "data": data} for n, (id, data) in enumerate(chunk, count)
            ]
            count += len(chunk)
            with db.writing() as connection:
                connection.execute(this.values(lease_until=db.now + _STALE_SECONDS))
                connection.execute(insert(tables.examples), rows)
        with db.writing() as connection:
            whole = {"id": experiment_id, "ready": True, "total": count * plan.spec.repetitions, "lease_until": None}
            connection.execute(this.values({**whole, **values}))
    except BaseException as error:
        _erase(db, pk)
        if isinstance(error, IntegrityError):
            raise id_taken(experiment_id) from None
        raise
    return where(db, table.c.pk == pk)[0]


def id_taken(experiment_id: str) -> Refused:
    return Refused(Problem(f"The id {experiment_id!r} is taken.", "Resume that experiment, or choose another id."))


def remove(db: Database, experiment: Experiment) -> None:
    """Refuses one that a driver holds."""
    hidden = {"ready": False, "id": f"\n{experiment.key}", "lease_epoch": table.c.lease_epoch + 1, "lease_until": 0}
    if not change(db, experiment, undriven(db), **hidden):
        raise Refused(Problem(f"{experiment.id} is running.", "Cancel it first."))
    _erase(db, experiment.pk)


def _chunk(examples: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    chunk, size = [], 0
    for example in islice(examples, _CHUNK_ROWS):
        chunk.append(example)
        if (size := size + len(example[1])) > _CHUNK_BYTES:
            break
    return chunk


def _erase(db: Database, pk: int) -> None:
    for part in tables.OF_AN_EXPERIMENT:
        with db.writing() as connection:
            connection.execute(delete(part).where(part.c.experiment == pk))
    with db.writing() as connection:
        connection.execute(delete(table).where(table.c.pk == pk))


def _sweep(db: Database) -> None:
    """Clears away what a process left when it died while creating or deleting."""
    with db.reading() as connection:
        stale = connection.scalars(select(table.c.pk).where(~table.c.ready, table.c.lease_until < db.now)).all()
    for pk in stale:
        _erase(db, pk)
