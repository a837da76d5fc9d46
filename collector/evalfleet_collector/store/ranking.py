"""Puts an experiment's items in order, the worst first."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from pydantic_core import from_json
from sqlalchemy import ColumnElement, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.search import RowFilter, among, worst_value_first
from evalfleet_collector.store.tables import items, scores

_TIE_BREAKERS = 3  # each costs a pass over the scores
_SAMPLE = 300  # scores, in which the metrics of users' functions are found
_FAILED = scores.c.outcome == "failed"


def worst_first(
    db: Database, experiment: Experiment, numbers: Sequence[int], limit: int, chosen_by: RowFilter
) -> list[int]:
    """Returns the worst of the items that a filter chose, by its metric or else by all.

    By all, the errored come first, then those that failed the most metrics, then the unfinished, and then the rest.
    Ties go by the first few metrics that are numbers.
    """
    wanted, limit = set(numbers), min(limit, len(numbers))
    all_passed = chosen_by.outcome == "passed"
    # Naming the items saves reading the others' scores. When they are most of them, that pays only if they come last.
    named = [among(db, scores.c.item, numbers)] if all_passed or len(numbers) < experiment.total * 0.6 else []
    ahead = limit if named else limit + experiment.total - len(numbers)
    conditions = [scores.c.experiment == experiment.pk, *named]
    if chosen_by.metric is not None:
        order = _by_one(db, experiment, chosen_by.metric, conditions, ahead)
    elif all_passed:
        order = _by_values(db, experiment, _graded_metrics(db, experiment), conditions, ahead)
    else:
        order = _by_all(db, experiment, wanted, conditions, ahead)
    return list(islice(_once_each(chain(order, numbers), wanted), limit))


def _once_each(order: Iterable[int], wanted: set[int]) -> Iterator[int]:
    left = set(wanted)
    for number in order:
        if number in left:
            left.remove(number)
            yield number


def _by_one(
    db: Database, experiment: Experiment, key: str, conditions: list[ColumnElement[bool]], ahead: int
) -> Iterable[int]:
    """A label has no number, and a function may fail a good one, so the outcome counts first."""
    by_value = worst_value_first(db, experiment, key, scores.c.value)
    query = select(scores.c.item).where(*conditions, scores.c.key == key)
    order = (_FAILED.desc(), by_value, (scores.c.outcome == "errored").desc(), scores.c.item)
    return db.fetch_column(query.order_by(*order).limit(ahead))


def _by_all(
    db: Database, experiment: Experiment, wanted: set[int], conditions: list[ColumnElement[bool]], ahead: int
) -> Iterable[int]:
    has_error = items.c.errored | items.c.error.is_not(None)
    query = select(items.c.item, has_error).where(items.c.experiment == experiment.pk, has_error | ~items.c.done)
    unsettled = sorted((number, errored) for number, errored in db.fetch(query) if number in wanted)
    yield from (number for number, errored in unsettled if errored)

    # Failures usually fill the list, and have an index. The scores of the other items are then never read.
    keys, own = _graded_metrics(db, experiment), scores.alias()
    value = select(own.c.value).where(own.c.experiment == experiment.pk, own.c.item == scores.c.item)
    values = [worst_value_first(db, experiment, k, value.where(own.c.key == k).scalar_subquery()) for k in keys]
    failed = select(scores.c.item).where(*conditions, _FAILED).group_by(scores.c.item)
    yield from db.fetch_column(failed.order_by(func.count().desc(), *values, scores.c.item).limit(ahead))
    yield from (number for number, _ in unsettled)
    yield from _by_values(db, experiment, keys, conditions, ahead)


def _by_values(
    db: Database, experiment: Experiment, keys: list[str], conditions: list[ColumnElement[bool]], ahead: int
) -> Iterable[int]:
    values = [worst_value_first(db, experiment, k, func.min(scores.c.value).filter(scores.c.key == k)) for k in keys]
    query = select(scores.c.item).where(*conditions, scores.c.key.in_(keys)).group_by(scores.c.item)
    return db.fetch_column(query.order_by(*values, scores.c.item).limit(ahead))


def _graded_metrics(db: Database, experiment: Experiment) -> list[str]:
    """Returns the first metrics that are numbers. A boolean says no more than its outcome does."""
    plan = experiment.plan
    keys = {step.key: [info.key for info in step.metrics if info.kind == "number"] for step in plan.steps}
    if functions := [step.key for step in plan.steps if any(info.kind == "unknown" for info in step.metrics)]:
        measured = (scores.c.experiment == experiment.pk, scores.c.step.in_(functions), scores.c.value.is_not(None))
        query = select(*scores.c["step", "key", "data"]).where(*measured).order_by(scores.c.item, scores.c.key)
        for step, key, data in db.fetch(query.limit(_SAMPLE)):
            if not isinstance(from_json(data).get("value"), bool):
                keys[step].append(key)
    return list(dict.fromkeys(chain.from_iterable(keys.values())))[:_TIE_BREAKERS]
