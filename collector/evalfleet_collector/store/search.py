"""Finds the items that match a filter, a page at a time."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, exists, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items, scores
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.packing import REPEATS

RowOutcome = Literal["failed", "errored", "passed"]

_JSON_KEY = re.compile(r'"\w+":')


@dataclass(frozen=True)
class RowFilter:
    text: str = ""  # anywhere in the example or the answer
    outcome: RowOutcome | None = None  # of `metric`, or else of the whole item
    metric: str | None = None  # also puts its worst scores first


def count_items(db: Database, experiment: Experiment, wanted: RowFilter) -> int:
    matching = _matching(db, experiment, wanted).order_by(None).subquery()
    return db.fetch_column(select(func.count()).select_from(matching))[0]


def find_items(db: Database, experiment: Experiment, wanted: RowFilter, limit: int, offset: int = 0) -> list[int]:
    """Returns a page of the matching items' numbers. An item with no answer yet matches no filter."""
    return db.fetch_column(_matching(db, experiment, wanted).limit(limit).offset(offset))


def _matching(db: Database, experiment: Experiment, wanted: RowFilter) -> Select[int]:
    query = select(items.c.item).where(items.c.experiment == experiment.pk)
    of_item = (scores.c.experiment == items.c.experiment) & (scores.c.item == items.c.item)
    if wanted.metric is not None:
        query = query.join(scores, of_item & (scores.c.key == wanted.metric))
        if wanted.outcome:
            query = query.where(scores.c.outcome == wanted.outcome)
        ascending = _higher_is_better(db, experiment, wanted.metric)
        worst_first = scores.c.value.asc() if ascending else scores.c.value.desc()
        query = query.order_by(worst_first.nulls_last())
    elif wanted.outcome:
        failed, passed = (exists().where(of_item, scores.c.outcome == outcome) for outcome in ("failed", "passed"))
        conditions = {
            "errored": items.c.errored,
            "failed": failed,
            "passed": items.c.done & ~items.c.errored & ~failed & passed,
        }
        query = query.where(conditions[wanted.outcome])
    if wanted.text:
        position = items.c.item // experiment.repetitions
        query = query.join(examples, (examples.c.experiment == items.c.experiment) & (examples.c.position == position))
        keys = _json_keys(db, experiment)
        found = _contains(examples.c.data, wanted.text, keys) | _contains(items.c.answer, wanted.text, keys)
        if (escaped := _escaped(wanted.text)) != wanted.text:
            # A packed answer may hold its outputs' texts only as JSON, inside its response.
            found |= items.c.answer.contains(f'"{REPEATS}":[[[') & _contains(items.c.answer, escaped, keys)
        query = query.where(found)
    return query.order_by(items.c.item)


def _higher_is_better(db: Database, experiment: Experiment, key: str) -> bool:
    """Reads the direction from a score, since the plan does not know the metrics of a user's function."""
    measured = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.value.is_not(None))
    sample = db.fetch_column(select(scores.c.data).where(*measured).limit(1))
    return not sample or bool(json.loads(sample[0]).get("higher_is_better", True))


def _json_keys(db: Database, experiment: Experiment) -> set[str]:
    keys = {f'"{name}":' for name in (*Example.model_fields, *Answer.model_fields, REPEATS)}
    for document in (examples.c.data, items.c.answer):
        for first in db.fetch_column(select(document).where(document.table.c.experiment == experiment.pk).limit(1)):
            keys.update(_JSON_KEY.findall(first)[:100])
    return keys


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _contains(document: ColumnElement[Any], text: str, keys: set[str]) -> ColumnElement[bool]:
    """Searches stored JSON as text, without its keys: a search for "answer" would otherwise match every row."""
    encoded = _escaped(text)
    for key in sorted(key for key in keys if encoded.lower() in key.lower()):
        document = func.replace(document, key, "", type_=document.type)
    return document.icontains(encoded, autoescape=True)
