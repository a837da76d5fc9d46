"""Finds stored answers and scores by their reuse keys."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Column, Table, func, select

from evalfleet_collector.store import tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import IS_LISTED, Experiment
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import MetricResult

_Copies = dict[tuple[int, str], list[str]]  # what was stored under one key, by item and step


def has_answers(db: Database) -> bool:
    return _has_any(db, tables.items)


def has_scores(db: Database) -> bool:
    return _has_any(db, tables.scores)


def answers(db: Database, keys: Mapping[int, str]) -> dict[int, Answer]:
    """`keys` and the result are by item."""
    stored = _newest(db, tables.items.c.answer, set(keys.values()), keys.keys())
    return {
        item: Answer.model_validate_json(_closest(stored[key], item)[0]) for item, key in keys.items() if key in stored
    }


def scores(
    db: Database, keys: Mapping[tuple[int, str], str], preferred: Experiment | None
) -> dict[tuple[int, str], list[MetricResult]]:
    """`keys` and the result are by item and step. A rescore prefers its parent's, so that they score the same."""
    wanted, items = set(keys.values()), {item for item, _ in keys}
    stored = _newest(db, tables.scores.c.data, wanted, items, preferred) if preferred else {}
    stored |= _newest(db, tables.scores.c.data, wanted - stored.keys(), items)
    return {
        location: [MetricResult.model_validate_json(data) for data in _closest(stored[key], *location)]
        for location, key in keys.items()
        if key in stored
    }


def _has_any(db: Database, table: Table) -> bool:
    return bool(db.fetch(select(table.c.reuse_key).where(table.c.reuse_key.is_not(None)).limit(1)))


def _newest(
    db: Database, column: Column[Any], keys: Collection[str], items: Collection[int], only: Experiment | None = None
) -> dict[str, _Copies]:
    """Returns, from the newest experiment with each key, the rows of these items and of its first item with the key."""
    if not keys:
        return {}
    table = column.table
    key, experiment, item = table.c["reuse_key", "experiment", "item"]
    rejudgings = select(tables.experiments.c.pk).where(~IS_LISTED)  # whose verdicts must not reach a later run
    wanted = key.in_(keys), (experiment + 0).not_in(rejudgings)
    latest = select(key, func.max(experiment).label("experiment")).where(*wanted).group_by(key)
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
    stored: dict[str, _Copies] = {}
    for reuse_key, number, step, data in db.fetch(query):
        stored.setdefault(reuse_key, {}).setdefault((number, step), []).append(data)
    return stored


def _closest(copies: _Copies, item: int, step: str = "") -> list[str]:
    """Prefers the same item and step: identical items were each given a result, and each keeps its own."""
    return copies[min(copies, key=lambda location: (location[0] != item, location[1] != step, location))]
