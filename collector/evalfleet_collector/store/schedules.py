"""How far each schedule has come. Every change is conditional, so that copies of `serve` agree."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, update

from evalfleet_collector.store import outbox
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.outbox import insert_once
from evalfleet_collector.store.tables import slots as table

CLAIM_SECONDS = 30


@dataclass(frozen=True)
class Cursor:
    """One schedule's row, as it was when it was read."""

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
    with db.writing() as connection:
        fresh = {"schedule": schedule, "taken_until": db.now}
        connection.execute(insert_once(db, table).values(name=name, **fresh))
        _change(connection, name, table.c.schedule != schedule, **fresh)


def cursors(db: Database, *names: str) -> list[Cursor]:
    with db.reading() as connection:
        rows = connection.execute(select(table, db.now.label("now")).where(table.c.name.in_(names)))
        return [Cursor(**row._asdict()) for row in rows]


def claim(db: Database, seen: Cursor, due: float, experiment_id: str) -> bool:
    """Takes every slot up to `due`, and fixes the id that its experiment will have."""
    unchanged = (table.c.taken_until == seen.taken_until) & table.c.starting.is_(None)
    with db.writing() as connection:
        return _change(connection, seen.name, unchanged, taken_until=due, starting=experiment_id, claimed_at=db.now)


def reclaim(db: Database, seen: Cursor) -> bool:
    """Takes over a lapsed claim. Should its holder be alive, only one of the two can store that id."""
    with db.writing() as connection:
        return _change(connection, seen.name, table.c.claimed_at == seen.claimed_at, claimed_at=db.now)


def settle(
    db: Database, name: str, experiment_id: str, failure: str | None = None, tell: tuple[str, str] | None = None
) -> None:
    """Ends the claim. `tell` is a variable and a message for its webhook, queued by whoever settles first."""
    with db.writing() as connection:
        claimed = table.c.starting == experiment_id
        if _change(connection, name, claimed, starting=None, claimed_at=None, failure=failure) and tell:
            outbox.add(db, connection, f"slot:{experiment_id}", *tell)


def _change(connection: Connection, name: str, condition: ColumnElement[bool], /, **values: Any) -> bool:
    return bool(connection.execute(update(table).where(table.c.name == name, condition).values(values)).rowcount)
