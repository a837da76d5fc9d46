"""Datasets that are kept in the store, by name. An experiment takes its own snapshot of one."""

import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from evalfleet_collector.store import space
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.tables import dataset_rows, datasets
from evalfleet_shared.errors import Problem, Refused, suggest

_PAGE = 200


@dataclass(frozen=True)
class Dataset:
    id: str
    name: str
    description: str | None
    created_at: datetime
    example_count: int


def _where(db: Database, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Dataset]:
    size = select(func.count()).where(dataset_rows.c.dataset == datasets.c.id).scalar_subquery()
    query = select(datasets, size.label("example_count")).where(*conditions).order_by(datasets.c.created_at.desc())
    rows = (row._asdict() for row in db.fetch(query.limit(limit)))
    return [Dataset(**{**row, "created_at": datetime.fromtimestamp(row["created_at"], UTC)}) for row in rows]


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


def create(db: Database, name: str, description: str | None = None) -> Dataset:
    if not (0 < len(name.strip()) <= 200 and name.isprintable()):
        raise Refused("A dataset's name is one line of 1 to 200 characters.")
    row = {"id": str(uuid.uuid4()), "name": name, "description": description, "created_at": db.now}
    try:
        db.write(insert(datasets).values(row))
    except IntegrityError:
        raise Refused(Problem(f"The dataset {name!r} exists.", "Check with has_dataset first.")) from None
    return find(db, name)


def append(db: Database, dataset: Dataset, rows: Iterable[dict[str, Any]]) -> list[str]:
    """Adds all the rows or none, and returns their ids. A generated id is the same if the dataset is built again."""
    in_dataset, ids, remaining = dataset_rows.c.dataset == dataset.id, [], iter(rows)
    with db.writing() as connection:
        # Locks the dataset, so that two writers do not choose the same positions.
        if not connection.execute(update(datasets).where(datasets.c.id == dataset.id).values(id=dataset.id)).rowcount:
            raise Refused(f"The dataset {dataset.name!r} has been deleted.")
        stored = connection.scalars(select(dataset_rows.c.data).where(in_dataset).execution_options(yield_per=_PAGE))
        taken = {json.loads(data)["id"] for data in stored}
        repeats: dict[uuid.UUID, int] = {}
        while page := list(islice(remaining, _PAGE)):
            new = []
            for row in page:
                row_id = str(row["id"]) if row.get("id") is not None else _unused_id(row["inputs"], taken, repeats)
                if row_id in taken:
                    raise Refused(Problem(f"The id {row_id!r} is already in {dataset.name!r}.", "Nothing was added."))
                new.append({"dataset": dataset.id, "position": len(taken), "data": json.dumps({**row, "id": row_id})})
                taken.add(row_id)
                ids.append(row_id)
            connection.execute(insert(dataset_rows), new)
    return ids


def rows_of(db: Database, dataset: Dataset) -> Iterator[dict[str, Any]]:
    """Yields, in order, the rows that the dataset had when it was looked up."""
    for start in range(0, dataset.example_count, _PAGE):
        page = dataset_rows.c.position.between(start, min(start + _PAGE, dataset.example_count) - 1)
        query = select(dataset_rows.c.data).where(dataset_rows.c.dataset == dataset.id, page)
        if not (stored := db.fetch_column(query.order_by(dataset_rows.c.position))):
            raise Refused(f"The dataset {dataset.name!r} was deleted while it was being read.")
        yield from map(json.loads, stored)


def remove(db: Database, dataset: Dataset) -> None:
    with db.writing() as connection:
        connection.execute(delete(datasets).where(datasets.c.id == dataset.id))
        connection.execute(delete(dataset_rows).where(dataset_rows.c.dataset == dataset.id))
    space.reclaim(db)


def _unused_id(inputs: dict[str, Any], taken: set[str], repeats: dict[uuid.UUID, int]) -> str:
    content = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(inputs, sort_keys=True))
    while (row_id := str(uuid.uuid5(content, str(repeats.get(content, 0))))) in taken:
        repeats[content] = repeats.get(content, 0) + 1
    return row_id
