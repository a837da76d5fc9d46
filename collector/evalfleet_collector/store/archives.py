"""Reads an experiment's rows for an archive, and stores those of an archive."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, insert, select

from evalfleet_collector.store import experiments, images, tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import CHUNK_BYTES, CHUNK_ROWS, Experiment, NewExperiment
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.spec.plan import Plan

_PAGE = 200  # examples or items

Row = dict[str, Any]


def has_rows(db: Database, experiment: Experiment, table_name: str) -> bool:
    table = tables.metadata.tables[table_name]
    owner = (tables.image_uses if table is tables.images else table).c.experiment
    return bool(db.fetch(select(owner).where(owner == experiment.pk).limit(1)))


def pages(db: Database, experiment: Experiment, table_name: str, columns: Sequence[str]) -> Iterator[list[Row]]:
    """Yields the experiment's rows in order of their key's second column. Within a page they are in no order."""
    table = tables.metadata.tables[table_name]
    if table is tables.images:
        for digest in images.used_by(db, experiment.pk):
            if data := images.read(db, digest):  # or else the experiment has been deleted, which the caller finds
                yield [{"digest": digest, "data": data}]
        return
    query = select(*(table.c[name] for name in columns)).where(table.c.experiment == experiment.pk)
    owner, key, *_ = table.primary_key
    ranges: Iterable[ColumnElement[bool]]
    if count := {"item": experiment.total, "position": experiment.example_count}.get(key.name):
        ranges = (key.between(start, start + _PAGE - 1) for start in range(0, count, _PAGE))
    else:  # sorted here, since two databases may sort text differently
        keys = sorted(db.fetch_column(select(key).where(owner == experiment.pk).distinct()))
        ranges = (key.in_(keys[start : start + _PAGE]) for start in range(0, len(keys), _PAGE))
    for condition in ranges:
        yield [dict(zip(columns, row, strict=True)) for row in db.fetch(query.where(condition))]


def with_digest(db: Database, digest: str) -> Experiment | None:
    return experiments.newest(db, tables.experiments.c.imported == digest)


def is_own_name(db: Database, name: str) -> bool:
    """Returns whether an experiment or a matrix that ran in this store has the name."""
    runs, matrices = tables.experiments.c, tables.matrices.c
    named = (runs.name == name) | runs.matrix_pk.in_(select(matrices.pk).where(matrices.name == name))
    return experiments.newest(db, named, runs.imported.is_(None)) is not None


def is_a_baseline(db: Database, experiment: Experiment) -> bool:
    """Returns whether a stored experiment was measured against it."""
    return experiments.newest(db, tables.experiments.c.baseline_pk == experiment.pk) is not None


@dataclass(frozen=True)
class Arrival:
    """An experiment that has run elsewhere."""

    id: str
    plan: Plan
    columns: Mapping[str, Any]
    rows: Iterable[tuple[str, Row]]  # each with the name of its table


def add(
    db: Database, arrivals: Sequence[Arrival], matrix: Row | None = None, stored_matrix: Matrix | None = None
) -> list[Experiment]:
    """Stores all or none, in `stored_matrix` or else in a new matrix with the columns of `matrix`, if there is one."""

    def group(connection: Connection) -> dict[str, object]:
        if stored_matrix or not matrix:
            return {"matrix_pk": stored_matrix.pk if stored_matrix else None}
        added = insert(tables.matrices).values(matrix).returning(tables.matrices.c.pk)
        return {"matrix_pk": connection.execute(added).scalar_one()}

    new = [NewExperiment(each.id, each.plan, (), columns=each.columns, chunks=_chunks(each.rows)) for each in arrivals]
    return experiments.create_together(db, new, None, matrix["id"] if matrix else arrivals[0].id, group)


def _chunks(rows: Iterable[tuple[str, Row]]) -> Iterator[tuple[Table, list[Row]]]:
    chunk: list[Row] = []
    current, size = "", 0
    for name, row in rows:
        if chunk and (name != current or len(chunk) == CHUNK_ROWS or size > CHUNK_BYTES):
            yield tables.metadata.tables[current], chunk
            chunk, size = [], 0
        current = name
        chunk.append(row)
        size += sum(len(value) for value in row.values() if isinstance(value, str | bytes))
    if chunk:
        yield tables.metadata.tables[current], chunk
