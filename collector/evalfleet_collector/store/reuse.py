"""Finds stored answers and scores by their reuse keys."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Column, Table, func, select

from evalfleet_collector.store import tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import MetricResult

_Copies = dict[tuple[int, str], list[str]]  # what was stored under one key, by item and step


def has_answers(db: Database) -> bool:
    return _has_any(db, tables.items)


def has_scores(db: Database) -> bool:
    return _has_any(db, tables.scores)


def answers(db: Database, keys: Mapping[int, str]) -> dict[int, Answer]:
    """`keys` and the result are by item."""
    found = _newest(db, tables.items.c.answer, set(keys.values()), keys.keys())
    return {
        item: Answer.model_validate_json(_closest(found[key], item)[0]) for item, key in keys.items() if key in found
    }


def scores(
    db: Database, keys: Mapping[tuple[int, str], str], preferred: Experiment | None
) -> dict[tuple[int, str], list[MetricResult]]:
    """`keys` and the result are by item and step. A rescore prefers its parent's, so that they score the same."""
    wanted, items = set(keys.values()), {item for item, _ in keys}
    found = _newest(db, tables.scores.c.data, wanted, items, preferred) if preferred else {}
    found |= _newest(db, tables.scores.c.data, wanted - found.keys(), items)
    return {
        place: [MetricResult.model_validate_json(data) for data in _closest(found[key], *place)]
        for place, key in keys.items()
        if key in found
    }


def _has_any(db: Database, table: Table) -> bool:
    with db.reading() as connection:
        return connection.scalar(select(table.c.reuse_key).where(table.c.reuse_key.is_not(None)).limit(1)) is not None


def _newest(
    db: Database, column: Column[Any], keys: Collection[str], items: Collection[int], only: Experiment | None = None
) -> dict[str, _Copies]:
    """From the newest experiment that has each key: the rows of these items, and of the first item with the key."""
    if not keys:
        return {}
    table = column.table
    key, experiment, item = table.c["reuse_key", "experiment", "item"]
    latest = select(key, func.max(experiment).label("experiment")).where(key.in_(keys)).group_by(key)
    # `+ 0` keeps the planner on the index of keys: by experiment, it would read all of one for each page.
    chosen = (latest.where(experiment + 0 == only.pk) if only else latest).subquery()
    first = (
        select(key, experiment, func.min(item).label("item"))
        .join(chosen, (key == chosen.c.reuse_key) & (experiment + 0 == chosen.c.experiment))
        .group_by(key, experiment)
        .subquery()
    )
    query = (
        select(key, item, table.c.get("step", key).label("step"), column)
        .join(first, (key == first.c.reuse_key) & (experiment + 0 == first.c.experiment))
        .where(item.in_(items) | (item == first.c.item))
    )
    found: dict[str, _Copies] = {}
    with db.reading() as connection:
        for reuse_key, number, step, data in connection.execute(query):
            found.setdefault(reuse_key, {}).setdefault((number, step), []).append(data)
    return found


def _closest(copies: _Copies, item: int, step: str = "") -> list[str]:
    """Items that are alike were each given a result of their own, and each keeps it."""
    return copies[min(copies, key=lambda place: (place[0] != item, place[1] != step, place))]
