"""Finds the items that match a filter, a page at a time."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items, scores
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example

RowOutcome = Literal["failed", "errored", "passed"]

_JSON_KEY = re.compile(r'"\w+":')


@dataclass(frozen=True)
class RowFilter:
    text: str = ""  # anywhere in the example or the answer
    outcome: RowOutcome | None = None  # of `metric`, or else of the whole item
    metric: str | None = None  # also puts its worst scores first


def count_items(db: Database, experiment: Experiment, wanted: RowFilter) -> int:
    with db.reading() as connection:
        matching = _matching(connection, experiment, wanted).order_by(None).subquery()
        return connection.execute(select(func.count()).select_from(matching)).scalar_one()


def find_items(db: Database, experiment: Experiment, wanted: RowFilter, limit: int, offset: int = 0) -> list[int]:
    """Only items that the target has been asked about."""
    with db.reading() as connection:
        return list(connection.scalars(_matching(connection, experiment, wanted).limit(limit).offset(offset)))


def _matching(connection: Connection, experiment: Experiment, wanted: RowFilter) -> Select[int]:
    query = select(items.c.item).where(items.c.experiment == experiment.pk)
    own_scores = (scores.c.experiment == items.c.experiment) & (scores.c.item == items.c.item)
    if wanted.metric is not None:
        query = query.join(scores, own_scores & (scores.c.key == wanted.metric))
        if wanted.outcome:
            query = query.where(scores.c.outcome == wanted.outcome)
        worst_first = (
            scores.c.value.asc() if _higher_is_better(connection, experiment, wanted.metric) else scores.c.value.desc()
        )
        query = query.order_by(worst_first.nulls_last())
    elif wanted.outcome:
        failed, passed = (exists().where(own_scores, scores.c.outcome == outcome) for outcome in ("failed", "passed"))
        conditions = {
            "errored": items.c.errored,
            "failed": failed,
            "passed": items.c.done & ~items.c.errored & ~failed & passed,
        }
        query = query.where(conditions[wanted.outcome])
    if wanted.text:
        position = items.c.item // experiment.repetitions
        query = query.join(examples, (examples.c.experiment == items.c.experiment) & (examples.c.position == position))
        keys = _json_keys(connection, experiment)
        query = query.where(_holds(examples.c.data, wanted.text, keys) | _holds(items.c.answer, wanted.text, keys))
    return query.order_by(items.c.item)


def _higher_is_better(connection: Connection, experiment: Experiment, key: str) -> bool:
    """From a score, since the plan does not know the metrics of a user's function."""
    own = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.value.is_not(None))
    return bool(
        json.loads(connection.scalar(select(scores.c.data).where(*own).limit(1)) or "{}").get("higher_is_better", True)
    )


def _json_keys(connection: Connection, experiment: Experiment) -> set[str]:
    keys = {f'"{name}":' for name in (*Example.model_fields, *Answer.model_fields)}
    for document in (examples.c.data, items.c.answer):
        first = connection.scalar(select(document).where(document.table.c.experiment == experiment.pk).limit(1))
        keys.update(_JSON_KEY.findall(first or "")[:100])
    return keys


def _holds(document: ColumnElement[Any], text: str, keys: set[str]) -> ColumnElement[bool]:
    """Searches stored JSON as text, less its keys: a search for "answer" would otherwise match every row."""
    encoded = json.dumps(text, ensure_ascii=False)[1:-1]
    for key in sorted(key for key in keys if encoded.lower() in key.lower()):
        document = func.replace(document, key, "", type_=document.type)
    return document.icontains(encoded, autoescape=True)
