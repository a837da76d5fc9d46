"""Reads one or two columns of a whole experiment, in order, quickly and in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Column, ColumnElement, Select, Table, bindparam, case, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items, scores

FIGURES_PAGE, DOCUMENTS_PAGE = 10_000, 500


def _pages(
    db: Database, experiment: Experiment, table: Table, query: Select[*tuple[Any, ...]], size: int = FIGURES_PAGE
) -> Iterator[list[Any]]:
    """Yields the experiment's rows as DBAPI tuples, since SQLAlchemy's rows double the time.

    Text therefore keeps the escapes that it is stored with. No page is empty.
    """
    number = examples.c.position if table is examples else table.c.item
    count = experiment.example_count if table is examples else experiment.total
    query = query.where(table.c.experiment == experiment.pk, number >= bindparam("start"), number < bindparam("end"))
    query = query.order_by(number)
    with db.reading() as connection:
        for start in range(0, count, size):
            with connection.execute(query, {"start": start, "end": start + size}) as result:
                page = list(result.cursor.fetchall())
            if page:
                yield page


def _column(
    db: Database, experiment: Experiment, column: Column[Any], size: int, *conditions: ColumnElement[bool]
) -> Iterator[Any]:
    pages = _pages(db, experiment, column.table, select(column).where(*conditions), size)
    return chain.from_iterable(map(chain.from_iterable, pages))


def outcome_pages(
    db: Database, experiment: Experiment, key: str, codes: Mapping[str, int]
) -> Iterator[list[tuple[int, int, float | None]]]:
    """Yields pages of a metric's scores, each as its item, the code of its outcome and its number."""
    query = select(scores.c.item, case(dict(codes), value=scores.c.outcome), scores.c.value)
    return _pages(db, experiment, scores, query.where(scores.c.key == key))


def statistics_pages(db: Database, experiment: Experiment, key: str) -> Iterator[list[tuple[int, str]]]:
    """Yields pages of the items that have corpus statistics for a metric, each with those as a JSON array."""
    query = select(scores.c.item, scores.c.statistics).where(scores.c.statistics.is_not(None))
    return _pages(db, experiment, scores, query.where(scores.c.key == key))


def errored_step_pages(db: Database, experiment: Experiment, step: str) -> Iterator[list[tuple[int]]]:
    """Yields pages of the items on which the step gave nothing but errors."""
    query = select(scores.c.item).where(scores.c.step == step)
    successes = func.count().filter(scores.c.outcome != "errored")
    return _pages(db, experiment, scores, query.group_by(scores.c.item).having(successes == 0))


def labels(db: Database, experiment: Experiment, key: str) -> Iterator[tuple[int, str]]:
    """Yields each item that has a label for a metric, with the label, whose escapes SQLAlchemy must undo."""
    labelled = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.label.is_not(None))
    query = select(scores.c.item, scores.c.label).where(*labelled)
    with db.reading() as connection:
        yield from connection.execute(query.execution_options(yield_per=1000))


def answer_errors(db: Database, experiment: Experiment) -> Iterator[tuple[int, str]]:
    """Yields each item whose target failed, with the error."""
    query = select(items.c.item, items.c.error).where(items.c.error.is_not(None))
    return chain.from_iterable(_pages(db, experiment, items, query))


def score_errors(db: Database, experiment: Experiment) -> Iterator[tuple[int, str, str, str]]:
    """Yields the item, the step, the key and the error of each errored score, in the order of the items."""
    errored = (scores.c.experiment == experiment.pk, scores.c.error.is_not(None))
    query = select(*scores.c["item", "step", "key", "error"]).where(*errored).order_by(scores.c.item)
    with db.reading() as connection:
        yield from connection.execute(query.execution_options(yield_per=1000))


def latencies(db: Database, experiment: Experiment) -> Iterator[float]:
    """Yields the latency of each successful answer that has one."""
    return _column(db, experiment, items.c.latency, FIGURES_PAGE, items.c.error.is_(None), items.c.latency.is_not(None))


def worker_pages(db: Database, experiment: Experiment, key: str) -> Iterator[list[tuple[int, str]]]:
    """Yields pages of the items that a fleet scored for a metric, each with its worker."""
    query = select(scores.c.item, scores.c.worker).where(scores.c.worker.is_not(None))
    return _pages(db, experiment, scores, query.where(scores.c.key == key))


def answer_documents(db: Database, experiment: Experiment) -> Iterator[str]:
    """Yields the JSON of each answer, in its packed form."""
    return _column(db, experiment, items.c.answer, DOCUMENTS_PAGE)


def empty_answer_documents(db: Database, experiment: Experiment) -> Iterator[str]:
    return _column(db, experiment, items.c.answer, DOCUMENTS_PAGE, items.c.empty.is_(True))


def score_documents(db: Database, experiment: Experiment, key: str) -> Iterator[str]:
    """Yields the JSON of each of a metric's results that is not errored."""
    return _column(db, experiment, scores.c.data, DOCUMENTS_PAGE, scores.c.key == key, scores.c.outcome != "errored")


def answer_id_pages(db: Database, experiment: Experiment) -> Iterator[list[tuple[int, str]]]:
    """Yields pages of the answered items, each with its answer's identity."""
    return _pages(db, experiment, items, select(items.c.item, items.c.answer_id))


def verdict_documents(db: Database, experiment: Experiment, key: str) -> Iterator[tuple[int, str | None, str]]:
    """Yields the item, the reuse key and the JSON of each of a metric's results that is not errored."""
    query = select(*scores.c["item", "reuse_key", "data"]).where(scores.c.key == key, scores.c.outcome != "errored")
    return chain.from_iterable(_pages(db, experiment, scores, query, DOCUMENTS_PAGE))


def escaped_ids(db: Database, experiment: Experiment) -> Iterator[str]:
    return _column(db, experiment, examples.c.id, FIGURES_PAGE)


def any_id_holds(db: Database, experiment: Experiment, text: str) -> bool:
    query = select(examples.c.id).where(examples.c.experiment == experiment.pk, examples.c.id.contains(text))
    return bool(db.fetch(query.limit(1)))


def example_documents(db: Database, experiment: Experiment) -> Iterator[str]:
    return _column(db, experiment, examples.c.data, DOCUMENTS_PAGE)


def example_documents_at(db: Database, experiment: Experiment, positions: Sequence[int]) -> list[str]:
    """Returns the JSON of the examples at these positions, in the order given."""
    first, last = min(positions, default=0), max(positions, default=0)
    is_dense = last - first < 2 * len(positions)
    wanted = examples.c.position.between(first, last) if is_dense else examples.c.position.in_(positions)
    query = select(examples.c.position, examples.c.data).where(examples.c.experiment == experiment.pk, wanted)
    documents: dict[int, str] = dict(db.fetch(query))
    return [documents[position] for position in positions if position in documents]
