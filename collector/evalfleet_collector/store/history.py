"""Chooses among the experiments of a name, for baselines, retention, trends and monitoring. Lists are newest first.

An imported experiment is in no history, unless a user pins it.
"""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, func, select, true, update

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import IS_ACTIVE, IS_LISTED, RAN_HERE, Experiment, newest, where
from evalfleet_collector.store.tables import experiments as table

_PAGE = 50
_EVALUATION = (table.c.kind == "evaluation") & RAN_HERE
_FULL = (table.c.status == "completed") & ~table.c.partial & RAN_HERE  # complete, and not cut by --limit
_FULL_EVALUATION = _FULL & _EVALUATION
_CAN_BE_PREVIOUS = _FULL_EVALUATION & (table.c.verdict.is_(None) | (table.c.verdict == "pass"))
_PAUSED = (table.c.status == "paused") & RAN_HERE


def _newest_of_each_name(condition: ColumnElement[bool], max_names: int | None = None) -> ColumnElement[bool]:
    newest_pk = func.max(table.c.pk)
    pks = select(newest_pk).where(table.c.ready, IS_LISTED, condition).group_by(table.c.name)
    return table.c.pk.in_(pks.order_by(newest_pk.desc()).limit(max_names))


def pinned(db: Database, name: str) -> Experiment | None:
    return newest(db, table.c.name == name, table.c.pinned)


def set_pinned(db: Database, name: str, experiment: Experiment | None) -> None:
    """Makes this experiment, or none, the only pinned one of the name."""
    is_pinned = table.c.pk == experiment.pk if experiment else False
    db.write(update(table).where(table.c.name == name).values(pinned=is_pinned))


def own_runs(db: Database, name: str, limit: int | None = None, offset: int = 0) -> list[Experiment]:
    return where(db, table.c.name == name, RAN_HERE, limit=limit, offset=offset)


def unfailed_evaluations(db: Database, name: str, before: Experiment | None = None) -> Iterator[Experiment]:
    """Yields the name's full evaluations that have not failed a gate. Labels may have settled an inconclusive one."""
    return _paged(db, (table.c.name == name) & _FULL_EVALUATION & table.c.verdict.is_distinct_from("fail"), before)


def full_experiments(db: Database, name: str) -> Iterator[Experiment]:
    return _paged(db, (table.c.name == name) & _FULL)


def _paged(db: Database, condition: ColumnElement[bool], before: Experiment | None = None) -> Iterator[Experiment]:
    """The first page is one row, which is nearly always the one that is wanted."""
    size = 1
    while page := where(db, condition, table.c.pk < before.pk if before else true(), limit=size):
        yield from page
        before, size = page[-1], _PAGE


def full_evaluations(db: Database, name: str, limit: int) -> list[Experiment]:
    return where(db, table.c.name == name, _FULL_EVALUATION, limit=limit)


def unfinished(db: Database) -> list[Experiment]:
    return where(db, IS_ACTIVE | _PAUSED)


def pinned_or_previous(db: Database) -> list[Experiment]:
    """Returns what `pinned` and `previous` would mean to the next experiment of each name."""
    return where(db, table.c.pinned | _newest_of_each_name(_CAN_BE_PREVIOUS))


def newest_evaluations(db: Database) -> list[Experiment]:
    return where(db, _newest_of_each_name(_EVALUATION))


def newest_full_evaluations(db: Database, max_names: int) -> list[Experiment]:
    return where(db, _newest_of_each_name(_FULL_EVALUATION, max_names))


def active_or_newest(db: Database, max_names: int) -> list[Experiment]:
    """Returns the experiments that are queued or running, and the newest of each name."""
    return where(db, IS_ACTIVE | _newest_of_each_name(RAN_HERE, max_names))
