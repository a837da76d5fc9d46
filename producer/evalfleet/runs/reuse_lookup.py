"""Finds stored answers and scores by their reuse keys."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Column, Table, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

Copies = dict[tuple[int, str], list[str]]  # what was stored under one key, by item and step


def any_reusable(db: Database, table: Table) -> bool:
    with db.reading() as connection:
        return connection.scalar(select(table.c.reuse_key).where(table.c.reuse_key.is_not(None)).limit(1)) is not None


def newest(
    db: Database, column: Column[Any], keys: Collection[str], items: Collection[int], only: Experiment | None = None
) -> dict[str, Copies]:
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
    found: dict[str, Copies] = {}
    with db.reading() as connection:
        for reuse_key, number, step, data in connection.execute(query):
            found.setdefault(reuse_key, {}).setdefault((number, step), []).append(data)
    return found


def for_item(copies: Copies | None, item: int, step: str = "") -> list[str]:
    """Items that are alike were each given a result of their own, and each keeps it."""
    return copies[min(copies, key=lambda place: (place[0] != item, place[1] != step, place))] if copies else []
