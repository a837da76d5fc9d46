"""Passes over a whole experiment, quickly and in bounded memory."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Select, bindparam, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples
from evalfleet_shared.json_values import get_path
from evalfleet_shared.records.examples import Example

FIGURES_PAGE, DOCUMENTS_PAGE = 10_000, 500
NO_CELL = object()


def pages(
    db: Database, query: Select[*tuple[Any, ...]], number: ColumnElement[int], count: int, size: int
) -> Iterator[list[tuple[Any, ...]]]:
    """The rows whose `number` is below `count`, as the driver's own tuples: SQLAlchemy's rows would double the time.

    Text therefore keeps the escapes that it is stored with. No page is empty.
    """
    query = query.where(number >= bindparam("start"), number < bindparam("end")).order_by(number)
    with db.reading() as connection:
        for start in range(0, count, size):
            with connection.execute(query, {"start": start, "end": start + size}) as result:
                page = list(result.cursor.fetchall())
            if page:
                yield page


def example_pages(db: Database, experiment: Experiment, column: ColumnElement[str], size: int) -> Iterator[list[str]]:
    """One column of every example, in the dataset's order."""
    query = select(column).where(examples.c.experiment == experiment.pk)
    for page in pages(db, query, examples.c.position, experiment.total // experiment.repetitions, size):
        yield [text for (text,) in page]


def cells_of(db: Database, experiment: Experiment, column: str) -> Iterator[Any]:
    """Every example's value in a column or at a dotted path, or NO_CELL."""
    for page in example_pages(db, experiment, examples.c.data, DOCUMENTS_PAGE):
        for data in page:
            yield cell_in(data, column)


def cell_in(data: str, column: str) -> Any:
    """Of an example as it is stored."""
    stored = from_json(data, cache_strings="keys")
    for part in ("inputs", "outputs", "metadata"):
        if column in stored.get(part, ()):
            return stored[part][column]
    try:
        return get_path({"id": stored["id"], **Example.model_validate(stored).row_values()}, column)
    except LookupError:
        return NO_CELL
