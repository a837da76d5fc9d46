"""Experiments as the store records them."""

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, insert, select, true, update
from sqlalchemy.exc import IntegrityError

from evalfleet_collector.store import images, space, tables
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.records.stops import Status, Stop, StopReason
from evalfleet_shared.records.workers import SICK_WORKERS, SickWorker
from evalfleet_shared.spec.plan import ExperimentKind, Plan

LEASE_SECONDS = 15
CHUNK_ROWS, CHUNK_BYTES = 2000, 8 * 2**20
IS_ACTIVE = table.c.status.in_(("queued", "running"))
RAN_HERE = table.c.imported.is_(None)
IS_LISTED = table.c.owner_pk.is_(None)

_PARSED = ("plan", "sick_workers")
_STALE_SECONDS = 60
_IDS_SHOWN = 12


@dataclass(frozen=True)
class Experiment:
    """A snapshot of an experiment's row."""

    pk: int
    id: str
    name: str
    key: str  # its name in Redis
    ready: bool  # false while its dataset is being stored, or it is being deleted
    kind: ExperimentKind
    status: Status
    stop_reason: str | None  # a StopReason, or one that a later release has added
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
    partial: bool  # it has only some of its dataset's examples
    pinned: bool
    budget: float | None
    at_risk: float  # what may have been spent beyond what is recorded
    parent_pk: int | None  # of the experiment whose answers it rescores
    baseline_pk: int | None  # recorded when it is completed
    verdict: str | None
    summary: str | None  # cached once it is complete
    sick_workers_json: str | None
    matrix_pk: int | None  # of the matrix of which it is a variant
    turn_epoch: int | None
    imported: str | None  # the digest of its content, if it came from an archive
    owner_pk: int | None  # of the experiment that it explains, by judging the baseline's answers again
    now: float  # the database's clock when the row was read

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self.plan_json)

    @property
    def sick_workers(self) -> list[SickWorker]:
        return SICK_WORKERS.validate_json(self.sick_workers_json or "[]")

    @property
    def repetitions(self) -> int:
        return self.plan.spec.repetitions

    @property
    def example_count(self) -> int:
        return self.total // self.repetitions

    @property
    def leased(self) -> bool:
        return self.lease_until is not None and self.lease_until > self.now

    @property
    def shown_status(self) -> tuple[Status, str | None]:
        """The status and the stop's message. An experiment with no driver is not running, whatever its row says."""
        if self.status == "running" and not self.leased:
            stop = Stop(StopReason.DRIVER_DIED)
            return stop.status, stop.message
        return self.status, self.reason


def where(
    db: Database, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0, owned: bool = False
) -> list[Experiment]:
    """Returns the matching experiments, the newest first. The store's named queries are built on it.

    A re-judging belongs to another experiment, and is left out unless `owned`.
    """
    conditions += () if owned else (IS_LISTED,)
    columns = [column.label(f"{column.name}_json") if column.name in _PARSED else column for column in table.c]
    query = select(*columns, db.now.label("now")).where(table.c.ready, *conditions).order_by(table.c.pk.desc())
    return [Experiment(**row._asdict()) for row in db.fetch(query.limit(limit).offset(offset))]


def newest(db: Database, *conditions: ColumnElement[bool]) -> Experiment | None:
    return next(iter(where(db, *conditions, limit=1)), None)


def change(db: Database, experiment: Experiment, *conditions: ColumnElement[bool], **values: Any) -> bool:
    """Sets columns if the conditions hold, and returns whether they did. The store's named updates are built on it."""
    return db.write(update(table).where(table.c.pk == experiment.pk, *conditions).values(values))


def unleased(db: Database) -> ColumnElement[bool]:
    return table.c.lease_until.is_(None) | (table.c.lease_until <= db.now)


def by_pk(db: Database, pk: int | None) -> Experiment | None:
    return None if pk is None else next(iter(where(db, table.c.pk == pk, owned=True)), None)


def by_id(db: Database, experiment_id: str) -> Experiment | None:
    return newest(db, table.c.id == experiment_id)


def recent(db: Database, name: str | None = None, limit: int | None = None, offset: int = 0) -> list[Experiment]:
    """Returns the experiments of one name or of all, the newest first."""
    return where(db, _named(name), limit=limit, offset=offset)


def queued_or_running(db: Database, name: str | None = None, excluding: Collection[int] = ()) -> list[Experiment]:
    """`excluding` holds primary keys."""
    return where(db, IS_ACTIVE, table.c.pk.not_in(excluding), _named(name))


def recent_names_and_ids(db: Database) -> list[str]:
    """Returns what to suggest in place of an id or a name that matches nothing."""
    matrices = db.fetch(
        select(tables.matrices.c.name, tables.matrices.c.id).order_by(tables.matrices.c.pk.desc()).limit(5)
    )
    known = [*matrices, *((each.name, each.id) for each in recent(db, limit=20))]
    return list(dict.fromkeys(text for pair in known for text in pair))


def lookup(db: Database, id_or_name: str) -> Experiment | None:
    """A name stands for its latest experiment, and for an imported one only if none of that name ran here."""
    return by_id(db, id_or_name) or newest(db, _named(id_or_name), RAN_HERE) or newest(db, _named(id_or_name))


def variant_meant_by(db: Database, id_or_name: str) -> Experiment | None:
    """Returns a variant of the matrix that this stands for. A name does so until a plain experiment has it."""

    def of_matrix(condition: ColumnElement[bool]) -> Experiment | None:
        is_variant = table.c.matrix_pk.in_(select(tables.matrices.c.pk).where(condition))
        return newest(db, is_variant, RAN_HERE) or newest(db, is_variant)

    if variant := of_matrix(tables.matrices.c.id == id_or_name):
        return variant
    if (variant := of_matrix(tables.matrices.c.name == id_or_name)) is None:
        return None
    plain = lookup(db, id_or_name)
    is_later = plain and (not plain.imported, plain.pk) > (not variant.imported, variant.pk)
    return None if plain and (plain.id == id_or_name or is_later) else variant


def find(db: Database, id_or_name: str) -> Experiment:
    if variant := variant_meant_by(db, id_or_name):
        ids = db.fetch_column(select(table.c.id).where(table.c.matrix_pk == variant.matrix_pk).order_by(table.c.pk))
        more = f", and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
        fix = f"Name one of its variants: {', '.join(ids[:_IDS_SHOWN])}{more}."
        raise Refused(Problem(f"{id_or_name} is a matrix, and this needs one experiment.", fix))
    if experiment := lookup(db, id_or_name):
        return experiment
    fix = suggest(id_or_name, recent_names_and_ids(db)) or "The store is empty: check the working directory and --db."
    raise Refused(Problem(f"There is no experiment {id_or_name!r}.", fix))


def refreshed(db: Database, experiment: Experiment) -> Experiment:
    if current := by_pk(db, experiment.pk):
        return current
    raise Refused(f"{experiment.id} has been deleted.")


def cache_summary(db: Database, experiment: Experiment, summary: str) -> None:
    """Stores the summary, unless a driver has taken the experiment since it was read. Taking it clears the cache."""
    change(db, experiment, table.c.lease_epoch == experiment.lease_epoch, summary=summary)


def revise_summary(db: Database, experiment: Experiment, summary: str) -> bool:
    """Replaces the stored summary, unless that has changed since the experiment was read."""
    return change(db, experiment, table.c.summary == experiment.summary, summary=summary)


@dataclass(frozen=True)
class NewExperiment:
    id: str
    plan: Plan
    examples: Iterable[tuple[str, str]]  # the id and the JSON of each
    dataset_digest: str = ""
    partial: bool = False
    parent: Experiment | None = None
    images: Sequence[str] = ()  # the digests of those that its examples refer to
    load_image: Callable[[str], bytes] = dict[str, bytes]().__getitem__  # is asked only for one that the store lacks
    # One that is imported brings the values of its columns, and its rows of other tables.
    columns: Mapping[str, Any] = field(default_factory=dict)
    chunks: Iterable[tuple[Table, list[dict[str, Any]]]] = ()


def create(db: Database, new: NewExperiment, lease_owner: str | None = None) -> Experiment:
    return create_together(db, [new], lease_owner, new.id)[0]


def create_together(
    db: Database,
    new: Sequence[NewExperiment],
    lease_owner: str | None,
    asked_id: str,
    on_publishing: Callable[[Connection], dict[str, object]] = lambda _: {},
) -> list[Experiment]:
    """Stores the plans and their examples. Nobody sees any of the experiments until all of them are whole.

    They are queued, unless `lease_owner` is given: that owner has their leases from the start, so `serve` cannot take
    them. `on_publishing` returns more columns for each.
    """
    _erase_abandoned(db)
    keys: dict[int, str] = {}
    try:
        totals = [_store_hidden(db, each, keys) for each in new]
        shared: dict[str, Any] = {"ready": True, "lease_until": None}
        if lease_owner:
            shared |= {"lease_epoch": 1, "lease_owner": lease_owner, "lease_until": db.now + LEASE_SECONDS}
            shared |= {"status": "running", "started_at": db.now}
        with db.writing() as connection:
            shared |= on_publishing(connection)
            for pk, each, total in zip(keys, new, totals, strict=True):
                connection.execute(update(table).where(table.c.pk == pk).values(id=each.id, total=total, **shared))
    except BaseException as error:
        with suppress(StoreUnavailable):  # then the next `create` erases them
            # They are hidden first, since they may have been published by a commit whose acknowledgement was lost.
            with db.writing() as connection:
                for pk, key in keys.items():
                    connection.execute(update(table).where(table.c.pk == pk).values(_hidden(key)))
            for pk in keys:
                _erase(db, pk)
        if isinstance(error, IntegrityError):
            raise id_taken(asked_id) from None
        raise
    return where(db, table.c.pk.in_(keys), owned=True)[::-1]


def _store_hidden(db: Database, new: NewExperiment, keys: dict[int, str]) -> int:
    """Adds the experiment to `keys`, keeps all of those from looking abandoned, and returns its number of items."""
    key, deadline, plan = secrets.token_hex(12), db.now + _STALE_SECONDS, new.plan
    row = {
        "key": key,
        "id": _hidden_id(key),
        "name": plan.spec.name,
        "kind": plan.answers.experiment_kind,
        "status": "queued",
        "plan": plan.model_dump_json(),
        "budget": plan.spec.budget,
        "dataset_digest": new.dataset_digest,
        "partial": new.partial,
        "parent_pk": new.parent.pk if new.parent else None,
    }
    with db.writing() as connection:
        created = insert(table).values({**row, "created_at": db.now, "lease_until": deadline, **new.columns})
        pk = connection.execute(created.returning(table.c.pk)).scalar_one()
    keys[pk] = key
    keep_alive = update(table).where(table.c.pk.in_(keys)).values(lease_until=deadline)
    images.add(db, pk, new.images, new.load_image, keep_alive)
    count, remaining = 0, iter(new.examples)
    while chunk := _next_chunk(remaining):
        rows = [{"experiment": pk, "position": n, "id": id, "data": data} for n, (id, data) in enumerate(chunk, count)]
        count += len(chunk)
        with db.writing() as connection:
            connection.execute(keep_alive)
            connection.execute(insert(tables.examples), rows)
    for part, rows in new.chunks:
        if part is tables.images:
            content = {row["digest"]: row["data"] for row in rows}
            images.add(db, pk, list(content), content.__getitem__, keep_alive)
            continue
        with db.writing() as connection:
            connection.execute(keep_alive)
            connection.execute(insert(part), [{"experiment": pk, **each} for each in rows])
    return int(new.columns.get("total", count * plan.spec.repetitions))


def is_valid_id(given: object) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(r"\w[-.:@+\w]{0,249}", given))


def id_taken(experiment_id: str) -> Refused:
    return Refused(Problem(f"The id {experiment_id!r} is taken.", "Resume that experiment, or choose another id."))


def remove(db: Database, experiment: Experiment) -> None:
    """Raises Refused if a driver has its lease. It also finishes any removal that was interrupted."""
    if not change(db, experiment, unleased(db), **_hidden(experiment.key)):
        raise Refused(Problem(f"{experiment.id} is running.", "Cancel it first."))
    _erase_abandoned(db)


def _named(name: str | None) -> ColumnElement[bool]:
    return true() if name is None else table.c.name == name


def _hidden_id(key: str) -> str:
    """Returns an id that no user can choose, for an experiment that is not ready."""
    return f"\n{key}"


def _hidden(key: str) -> dict[str, Any]:
    """Returns the values that take an experiment out of sight, fence out its driver, and leave it to be erased."""
    return {"ready": False, "id": _hidden_id(key), "lease_epoch": table.c.lease_epoch + 1, "lease_until": 0}


def _next_chunk(examples: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    chunk, size = [], 0
    for example in islice(examples, CHUNK_ROWS):
        chunk.append(example)
        if (size := size + len(example[1])) > CHUNK_BYTES:
            break
    return chunk


def _erase(db: Database, pk: int) -> None:
    for owned_pk, key in db.fetch(select(table.c.pk, table.c.key).where(table.c.owner_pk == pk)):
        db.write(update(table).where(table.c.pk == owned_pk).values(_hidden(key)))
        _erase(db, owned_pk)
    for part in tables.EXPERIMENT_PARTS:
        space.delete_rows(db, part, pk)
    space.delete_unused_images(db)
    with db.writing() as connection:
        matrix_pk = connection.execute(delete(table).where(table.c.pk == pk).returning(table.c.matrix_pk)).scalar()
        if matrix_pk is not None:
            is_empty = ~exists().where(table.c.matrix_pk == matrix_pk)
            connection.execute(delete(tables.matrices).where(tables.matrices.c.pk == matrix_pk, is_empty))


def _erase_abandoned(db: Database) -> None:
    """Erases what a process left when it died while creating or deleting an experiment."""
    for pk in db.fetch_column(select(table.c.pk).where(~table.c.ready, table.c.lease_until < db.now)):
        _erase(db, pk)
