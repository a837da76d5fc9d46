"""Datasets that are kept in the store, by name, with every version. An experiment takes its own snapshot of one."""

import json
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, ScalarSelect, delete, func, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from evalfleet_collector.store import space
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.tables import dataset_examples as examples
from evalfleet_collector.store.tables import dataset_tags as tags
from evalfleet_collector.store.tables import dataset_versions as versions
from evalfleet_collector.store.tables import datasets
from evalfleet_shared.errors import Problem, Refused, suggest

Values = dict[str, Any]  # an example's id, inputs, outputs and metadata

_PAGE = 200
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_CURRENT = examples.c.until.is_(None)


@dataclass(frozen=True)
class Dataset:
    id: str
    name: str
    description: str | None
    created_at: datetime
    example_count: int
    modified_at: datetime  # the time of its latest version
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    data_type: str = "kv"


@dataclass(frozen=True)
class DatasetVersion:
    as_of: datetime
    tags: list[str]


@dataclass(frozen=True)
class StoredExample:
    values: Values
    created_at: datetime
    modified_at: datetime | None  # None until it is updated


def _time(version: int) -> datetime:
    return _EPOCH + version * _TICK


def _version(moment: datetime) -> int:
    return (moment - _EPOCH) // _TICK


def _latest(dataset_id: object) -> ScalarSelect[Any]:
    return select(func.max(versions.c.version)).where(versions.c.dataset == dataset_id).scalar_subquery()


def _where(db: Database, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Dataset]:
    size = select(func.count()).where(examples.c.dataset == datasets.c.id, _CURRENT).scalar_subquery()
    query = select(datasets, size.label("size"), _latest(datasets.c.id).label("version")).where(*conditions)
    found = []
    for row in db.fetch(query.order_by(datasets.c.created_at.desc()).limit(limit)):
        created_at, metadata = datetime.fromtimestamp(row.created_at, UTC), json.loads(row.metadata or "{}")
        found.append(Dataset(row.id, row.name, row.description, created_at, row.size, _time(row.version), metadata))
    return found


def newest_first(db: Database) -> list[Dataset]:
    return _where(db)


def lookup(db: Database, name_or_id: str) -> Dataset | None:
    matches = _where(db, datasets.c.name == name_or_id)
    if not matches and name_or_id.isascii() and name_or_id.isprintable():
        matches = _where(db, datasets.c.id == name_or_id)
    return matches[0] if matches else None


def find(db: Database, name_or_id: str) -> Dataset:
    if dataset := lookup(db, name_or_id):
        return dataset
    fix = suggest(name_or_id, [dataset.name for dataset in _where(db, limit=40)])
    empty = "This store has none: check the working directory and the database URL."
    raise Refused(Problem(f"there is no stored dataset {name_or_id!r}.", fix or empty, key=("dataset",)))


def holding(db: Database, example_id: str, ever: bool = False) -> list[Dataset]:
    """Returns the datasets that have an example with this id, or that have ever had one."""
    holders = select(examples.c.dataset).where(examples.c.id == example_id, *([] if ever else [_CURRENT]))
    return _where(db, datasets.c.id.in_(holders))


def create(db: Database, name: str, description: str | None = None, metadata: Values | None = None) -> Dataset:
    """Its first version has no examples."""
    if not (isinstance(name, str) and 0 < len(name.strip()) <= 200 and name.isprintable()):
        raise Refused("A dataset's name is one line of 1 to 200 characters.")
    dataset_id, version = str(uuid.uuid4()), time.time_ns() // 1000
    row = {"id": dataset_id, "name": name, "description": description, "created_at": version / 1e6}
    try:
        with db.writing() as connection:
            connection.execute(insert(datasets).values({**row, "metadata": json.dumps(metadata or {})}))
            connection.execute(insert(versions).values(dataset=dataset_id, version=version))
    except IntegrityError:
        raise Refused(Problem(f"The dataset {name!r} exists.", "Check with has_dataset first.")) from None
    return find(db, name)


def remove(db: Database, dataset: Dataset) -> None:
    with db.writing() as connection:
        connection.execute(delete(datasets).where(datasets.c.id == dataset.id))
        for part in (examples, versions, tags):
            connection.execute(delete(part).where(part.c.dataset == dataset.id))
    space.reclaim(db)


def append(db: Database, dataset: Dataset, rows: Iterable[Values]) -> tuple[list[str], datetime]:
    """Adds all the rows or none, and returns their ids and the version.

    A generated id is the same if the dataset is built again.
    """
    in_dataset, ids, remaining = examples.c.dataset == dataset.id, list[str](), iter(rows)
    with _new_version(db, dataset) as (connection, version):
        taken = set(connection.scalars(select(examples.c.id).where(in_dataset, _CURRENT)))
        start = connection.execute(select(func.coalesce(func.max(examples.c.position) + 1, 0)).where(in_dataset))
        first, common = start.scalar_one(), {"dataset": dataset.id, "since": version, "created": version}
        repeats: dict[uuid.UUID, int] = {}
        while page := list(islice(remaining, _PAGE)):
            new = []
            for row in page:
                row_id = str(row["id"]) if row.get("id") is not None else _unused_id(row["inputs"], taken, repeats)
                if row_id in taken:
                    raise Refused(Problem(f"The id {row_id!r} is already in {dataset.name!r}.", "Nothing was added."))
                data = json.dumps({**row, "id": row_id})
                new.append({**common, "position": first + len(ids), "id": row_id, "data": data})
                taken.add(row_id)
                ids.append(row_id)
            connection.execute(insert(examples), new)
    return ids, _time(version)


def revise(db: Database, dataset: Dataset, edits: Mapping[str, Callable[[Values], Values] | None]) -> datetime:
    """Makes all the edits, which are by id, or none, and returns the version. None deletes an example."""
    remaining = iter(edits)
    with _new_version(db, dataset) as (connection, version):
        while ids := list(islice(remaining, _PAGE)):
            ending = update(examples).where(examples.c.dataset == dataset.id, examples.c.id.in_(ids), _CURRENT)
            ended = {row.id: row for row in connection.execute(ending.values(until=version).returning(examples))}
            if missing := [each for each in ids if each not in ended]:
                raise Refused(Problem(f"There is no example {missing[0]!r} in {dataset.name!r}.", "Nothing changed."))
            new = [
                row._asdict() | {"since": version, "until": None, "data": json.dumps(edit(json.loads(row.data)))}
                for row in ended.values()
                if (edit := edits[row.id])
            ]
            if new:
                connection.execute(insert(examples), new)
    return _time(version)


def examples_of(
    db: Database, dataset: Dataset, as_of: datetime | None = None, ids: Collection[str] | None = None
) -> Iterator[StoredExample]:
    """Yields, in order, the examples that it had at that time, or else when it was looked up."""
    version = _version(min(as_of or dataset.modified_at, dataset.modified_at))
    then = examples.c.dataset == dataset.id, examples.c.since <= version, or_(_CURRENT, examples.c.until > version)
    query = select(*examples.c["position", "created", "since", "data"]).where(*then).order_by(examples.c.position)
    if ids is not None and len(ids) <= _PAGE:  # more would not fit in a statement
        query = query.where(examples.c.id.in_(ids))
    # An example from before the history began was created earlier than its first version.
    [first] = db.fetch_column(select(func.min(versions.c.version)).where(versions.c.dataset == dataset.id))
    after = -1
    while page := db.fetch(query.where(examples.c.position > after).limit(_PAGE)):
        for row in page:
            values = json.loads(row.data)
            if ids is None or values["id"] in ids:
                is_updated = row.since > max(row.created, first or 0)
                yield StoredExample(values, _time(row.created), _time(row.since) if is_updated else None)
        after = page[-1].position
    if not db.fetch_column(select(datasets.c.id).where(datasets.c.id == dataset.id)):
        raise Refused(f"The dataset {dataset.name!r} was deleted while it was being read.")


def rows_of(db: Database, dataset: Dataset) -> Iterator[Values]:
    """Yields, in order, the rows that the dataset had when it was looked up."""
    return (example.values for example in examples_of(db, dataset))


def versions_of(db: Database, dataset: Dataset) -> list[DatasetVersion]:
    """Returns the newest first."""
    tagged: dict[int, list[str]] = {}
    for row in db.fetch(select(tags).where(tags.c.dataset == dataset.id).order_by(tags.c.tag)):
        tagged.setdefault(row.version, []).append(row.tag)
    query = select(versions.c.version).where(versions.c.dataset == dataset.id).order_by(versions.c.version.desc())
    return [DatasetVersion(_time(version), tagged.get(version, [])) for version in db.fetch_column(query)]


def set_tag(db: Database, dataset: Dataset, tag: str, as_of: datetime) -> None:
    """Moves the tag if another version has it."""
    with db.writing() as connection:
        _lock(connection, dataset)
        connection.execute(delete(tags).where(tags.c.dataset == dataset.id, tags.c.tag == tag))
        connection.execute(insert(tags).values(dataset=dataset.id, tag=tag, version=_version(as_of)))


def _lock(connection: Connection, dataset: Dataset) -> None:
    if not connection.execute(update(datasets).where(datasets.c.id == dataset.id).values(id=dataset.id)).rowcount:
        raise Refused(f"The dataset {dataset.name!r} has been deleted.")


@contextmanager
def _new_version(db: Database, dataset: Dataset) -> Iterator[tuple[Connection, int]]:
    with db.writing() as connection:
        _lock(connection, dataset)
        # This machine's clock, since a script compares versions with its own `datetime.now`. They never go backwards.
        version = max(time.time_ns() // 1000, connection.execute(select(_latest(dataset.id))).scalar_one() + 1)
        connection.execute(insert(versions).values(dataset=dataset.id, version=version))
        yield connection, version


def _unused_id(inputs: dict[str, Any], taken: set[str], repeats: dict[uuid.UUID, int]) -> str:
    content = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(inputs, sort_keys=True))
    while (row_id := str(uuid.uuid5(content, str(repeats.get(content, 0))))) in taken:
        repeats[content] = repeats.get(content, 0) + 1
    return row_id
