"""Records how far each schedule has come. Every change is conditional, so that copies of `serve` agree."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Update, select, update

from evalfleet_collector.store import outbox
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.tables import slots as table

CLAIM_SECONDS = 30


@dataclass(frozen=True)
class Cursor:
    """A snapshot of a schedule's row."""

    name: str
    schedule: str
    taken_until: float
    starting: str | None
    claimed_at: float | None
    failure: str | None
    now: float

    @property
    def claim_has_lapsed(self) -> bool:
        return self.claimed_at is not None and self.now - self.claimed_at > CLAIM_SECONDS


def register(db: Database, name: str, schedule: str) -> None:
    """A schedule that is new or changed counts from now: it has missed nothing."""
    fresh = {"schedule": schedule, "taken_until": db.now}
    with db.writing() as connection:
        connection.execute(db.insert_if_absent(table).values(name=name, **fresh))
        connection.execute(_update(name, table.c.schedule != schedule).values(fresh))


def cursors(db: Database, *names: str) -> list[Cursor]:
    rows = db.fetch(select(table, db.now.label("now")).where(table.c.name.in_(names)))
    return [Cursor(**row._asdict()) for row in rows]


def claim(db: Database, seen: Cursor, due: float, experiment_id: str) -> bool:
    """Takes every slot up to `due`, and fixes the id that its experiment will have."""
    unchanged = (table.c.taken_until == seen.taken_until) & table.c.starting.is_(None)
    return db.write(_update(seen.name, unchanged).values(taken_until=due, starting=experiment_id, claimed_at=db.now))


def reclaim(db: Database, seen: Cursor) -> bool:
    """Takes over a lapsed claim. If its owner is alive after all, only one of the two can store that id."""
    return db.write(_update(seen.name, table.c.claimed_at == seen.claimed_at).values(claimed_at=db.now))


def settle(
    db: Database, name: str, experiment_id: str, failure: str | None = None, notify: tuple[str, str] | None = None
) -> None:
    """Ends the claim. `notify` is a webhook's variable and a message for it, which whoever settles first queues."""
    release = _update(name, table.c.starting == experiment_id).values(starting=None, claimed_at=None, failure=failure)
    with db.writing() as connection:
        if connection.execute(release).rowcount and notify:
            connection.execute(outbox.insert_message(db, f"slot:{experiment_id}", *notify))


def _update(name: str, condition: ColumnElement[bool]) -> Update:
    return update(table).where(table.c.name == name, condition)
