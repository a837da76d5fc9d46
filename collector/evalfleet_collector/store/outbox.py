"""The outbox of webhook messages. It holds the name of the variable with the URL, never the URL."""

from dataclasses import dataclass

from sqlalchemy import Connection, Insert, Table, delete, func, select, update

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import experiments
from evalfleet_collector.store.tables import notices as table

CLAIM_SECONDS = 120


@dataclass(frozen=True)
class Notification:
    key: str
    url_env: str
    experiment: int | None
    lease_epoch: int | None
    body: str | None
    attempts: int
    due: float


def insert_once(db: Database, into: Table) -> Insert:
    """An insert that does nothing if the key is there."""
    if db.is_sqlite:
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(into).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(into).on_conflict_do_nothing()


def add(db: Database, connection: Connection, key: str, url_env: str, body: str) -> None:
    connection.execute(insert_once(db, table).values(key=key, url_env=url_env, body=body, attempts=0, due=db.now))


def owe(db: Database, experiment: Experiment, url_env: str, claimed: bool = False) -> Notification | None:
    """Promises a message for when this lease ends, so that a crash at the end cannot lose it."""
    row = {
        "key": f"{experiment.key}:{experiment.lease_epoch}",
        "url_env": url_env,
        "experiment": experiment.pk,
        "lease_epoch": experiment.lease_epoch,
        "attempts": 0,
        "due": db.now + CLAIM_SECONDS * claimed,
    }
    with db.writing() as connection:
        made = connection.execute(insert_once(db, table).values(row).returning(table)).first()
    return Notification(**made._asdict()) if made else None


def claim_next(db: Database) -> Notification | None:
    """The oldest that is due, but for those whose experiments still run. No other copy gets it for a while."""
    running = select(experiments.c.pk).where(experiments.c.pk == table.c.experiment, experiments.c.status == "running")
    ready = select(table).where(table.c.due <= db.now, table.c.body.is_not(None) | ~running.exists())
    with db.reading() as connection:
        found = connection.execute(ready.order_by(table.c.due).limit(1)).first()
    if found is None:
        return None
    with db.writing() as connection:
        unclaimed = update(table).where(table.c.key == found.key, table.c.due == found.due)
        taken = connection.execute(unclaimed.values(due=db.now + CLAIM_SECONDS)).rowcount
    return Notification(**found._asdict()) if taken else None


def postpone(db: Database, notice: Notification, seconds: float) -> None:
    values = {"body": notice.body, "attempts": notice.attempts, "due": db.now + seconds}
    with db.writing() as connection:
        connection.execute(update(table).where(table.c.key == notice.key).values(values))


def drop(db: Database, notice: Notification) -> None:
    with db.writing() as connection:
        connection.execute(delete(table).where(table.c.key == notice.key))


def count_failing(db: Database) -> int:
    with db.reading() as connection:
        return connection.scalar(select(func.count()).where(table.c.attempts > 0)) or 0
