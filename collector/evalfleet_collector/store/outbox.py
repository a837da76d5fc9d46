"""The outbox of webhook messages. It holds the name of the variable with the URL, never the URL."""

from dataclasses import dataclass, replace

from sqlalchemy import Insert, delete, func, select, update

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import experiments
from evalfleet_collector.store.tables import notices as table

CLAIM_SECONDS = 120

_ALERT = "alert:"
_REMEMBERED_SECONDS = 365 * 86400


@dataclass(frozen=True)
class Notification:
    key: str
    url_env: str
    experiment: int | None
    lease_epoch: int | None
    body: str | None
    attempts: int
    due: float


def insert_message(db: Database, key: str, url_env: str, body: str) -> Insert:
    """Returns the statement that queues a message, for use in the caller's transaction."""
    return db.insert_if_absent(table).values(key=key, url_env=url_env, body=body, due=db.now)


def enqueue_alert(db: Database, key: str, url_env: str, body: str) -> None:
    """Queues a message about a state that lasts, unless any process has already queued or sent one with this key."""
    db.write(insert_message(db, _ALERT + key, url_env, body))


def enqueue(db: Database, experiment: Experiment, url_env: str, claimed: bool = False) -> Notification | None:
    """Queues a message for when this lease ends, so that a crash at the end cannot lose it. Returns it if it is new."""
    row = {
        "key": f"{experiment.key}:{experiment.lease_epoch}",
        "url_env": url_env,
        "experiment": experiment.pk,
        "lease_epoch": experiment.lease_epoch,
        "due": db.now + CLAIM_SECONDS if claimed else db.now,
    }
    with db.writing() as connection:
        inserted = connection.execute(db.insert_if_absent(table).values(row).returning(table)).first()
    return Notification(**inserted._asdict()) if inserted else None


def claim_next(db: Database) -> Notification | None:
    """Claims the oldest message that is due and whose run has ended. No other process gets it for a while."""
    running = select(experiments.c.pk).where(experiments.c.pk == table.c.experiment, experiments.c.status == "running")
    ready = select(table).where(table.c.due <= db.now, table.c.body.is_not(None) | ~running.exists())
    for row in db.fetch(ready.order_by(table.c.due).limit(1)):
        unclaimed = update(table).where(table.c.key == row.key, table.c.due == row.due)
        if db.write(unclaimed.values(due=db.now + CLAIM_SECONDS)):
            return Notification(**row._asdict())
    return None


def postpone(db: Database, notification: Notification, seconds: float) -> None:
    values = {"body": notification.body, "attempts": notification.attempts, "due": db.now + seconds}
    db.write(update(table).where(table.c.key == notification.key).values(values))


def drop(db: Database, notification: Notification) -> None:
    """An alert leaves its key behind, in a row with nothing to say, which is dropped when it comes due."""
    if notification.key.startswith(_ALERT) and notification.body:
        postpone(db, replace(notification, body=None, attempts=0), _REMEMBERED_SECONDS)
    else:
        db.write(delete(table).where(table.c.key == notification.key))


def count_failing(db: Database) -> int:
    return db.fetch_column(select(func.count()).where(table.c.attempts > 0))[0]
