"""Keeps how far each conversation with a simulated user has come, until its item has an answer."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, insert, select

from evalfleet_collector.store.tables import conversations
from evalfleet_shared.records.simulation import Progress


def progress_of(connection: Connection, pk: int, numbers: Collection[int]) -> dict[int, Progress]:
    query = select(*conversations.c["item", "data"]).where(conversations.c.experiment == pk)
    found = connection.execute(query.where(conversations.c.item.in_(numbers)))
    return {number: Progress.model_validate_json(data) for number, data in found}


def advance(connection: Connection, pk: int, reported: Mapping[int, Progress]) -> set[int]:
    """Stores those that have come further than what is stored, and returns their items."""
    query = select(*conversations.c["item", "steps"]).where(conversations.c.experiment == pk)
    stored = {row.item: row.steps for row in connection.execute(query.where(conversations.c.item.in_(reported)))}
    further = {number: each for number, each in reported.items() if each.steps > stored.get(number, 0)}
    if further:
        forget(connection, pk, further)
        rows = [{"item": number, "steps": each.steps, "data": each.packed_json()} for number, each in further.items()]
        connection.execute(insert(conversations).values(experiment=pk), rows)
    return set(further)


def forget(connection: Connection, pk: int, numbers: Collection[int]) -> None:
    connection.execute(delete(conversations).where(conversations.c.experiment == pk, conversations.c.item.in_(numbers)))
