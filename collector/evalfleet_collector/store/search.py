"""Finds the items that match a filter."""

import json
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import digits
from typing import Any, Literal

from pydantic_core import SchemaValidator, core_schema, from_json, to_json
from sqlalchemy import ARRAY, ColumnElement, Integer, Select, Text, any_, cast, exists, func, literal, or_, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import example_documents_at
from evalfleet_collector.store.slice_filter import examples_in_slice
from evalfleet_collector.store.tables import examples, items, scores
from evalfleet_collector.store.text_search import items_containing
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.records.conditions import PARTS, Condition, Conditions, Survey
from evalfleet_shared.records.pairwise import RESULTS

RowOutcome = Literal["failed", "errored", "passed", "pending", "win", "loss", "tie"]

_LITERAL = re.compile(r"(?=.*[A-DF-Za-df-z])[\w .-]+", re.ASCII)  # no number, and spelt in JSON as it is typed
_PLAIN_NAME = re.compile(r"[\w -]+", re.ASCII)
_WHOLE_NUMBER = re.compile("0|[1-9][0-9]*")
_SAMPLE = 100  # examples, from which names are suggested


@dataclass(frozen=True)
class RowFilter:
    text: str = ""  # in what `searched` lists
    outcome: RowOutcome | None = None  # of `metric`, or else of the whole item
    metric: str | None = None  # also puts its worst scores first
    where: Conditions = field(default_factory=Conditions)
    slice: str = ""  # a key from `slice_filter`

    @property
    def reads_records(self) -> bool:
        """SQL alone cannot tell what matches, so one page of the items costs as much as all of them."""
        return bool(self.text or self.where or self.slice)


def count_items(db: Database, experiment: Experiment, wanted: RowFilter) -> int:
    matching = _matching(db, experiment, wanted, _positions(db, experiment, wanted)).subquery()
    return db.fetch_column(select(func.count()).select_from(matching))[0]


def find_items(db: Database, experiment: Experiment, wanted: RowFilter, limit: int, offset: int = 0) -> list[int]:
    """Returns a page of the matching items' numbers. An item with no answer yet matches no filter."""
    return db.fetch_column(_in_order(db, experiment, wanted).limit(limit).offset(offset))


def ordered_items(db: Database, experiment: Experiment, wanted: RowFilter) -> Sequence[int]:
    """Returns all the pages of `find_items`."""
    with db.reading() as connection:
        return array("i", connection.scalars(_in_order(db, experiment, wanted).execution_options(yield_per=10_000)))


def all_items(db: Database, experiment: Experiment, wanted: RowFilter, positions: Sequence[int] | None) -> list[int]:
    """Returns every matching item's number, in order. The examples' `positions` take the place of `wanted.where`."""
    # One text of all the numbers is read in a quarter of the time that a row for each takes.
    joined = func.aggregate_strings(cast(items.c.item, Text), ",")
    [numbers] = db.fetch_column(_matching(db, experiment, wanted, positions).with_only_columns(joined))
    return sorted(from_json(f"[{numbers or ''}]"))


def find_example(db: Database, experiment: Experiment, example_id: str) -> int:
    """Returns its position. Raises Refused."""
    own = examples.c.experiment == experiment.pk
    if found := db.fetch_column(select(examples.c.position).where(own, examples.c.id == example_id)):
        return int(found[0])
    ids = select(examples.c.id).where(own).limit(_SAMPLE)
    similar = db.fetch_column(ids.where(examples.c.id.istartswith(example_id[:-1] or example_id, autoescape=True)))
    fix = suggest(example_id, similar or db.fetch_column(ids))
    raise Refused(Problem(f"{experiment.id} has no example {example_id!r}.", fix))


def find_examples(db: Database, experiment: Experiment, conditions: Conditions) -> list[int]:
    """Returns their positions. Raises Refused for a column or a value that no example has."""
    survey = Survey(conditions)
    for document in example_documents_at(db, experiment, range(_SAMPLE)):
        survey.note(from_json(document))
    hints = [hint for condition in conditions.each if (hint := _hint(db, condition)) is not None]
    positions = _surveyed(db, experiment, survey, conditions, hints)
    if hints and (survey.unknown_columns() or survey.unknown_values()):
        _surveyed(db, experiment, survey, conditions, [])
    if problems := survey.unknown_columns() or survey.unknown_values():
        raise Refused(*problems)
    return positions


def check_metric(db: Database, experiment: Experiment, key: str) -> None:
    """Raises Refused. A user's function stands for its metrics in the plan, and may return them under other keys."""
    own = scores.c.experiment == experiment.pk
    if db.fetch(select(scores.c.item).where(own, scores.c.key == key).limit(1)):
        return
    stored = dict(db.fetch(select(scores.c.key, scores.c.step).where(own).distinct()))
    awaited = [info.key for step in experiment.plan.steps if step.key not in stored.values() for info in step.metrics]
    if key not in awaited:
        raise Refused(Problem(f"{experiment.id} has no metric {key!r}.", suggest(key, [*sorted(stored), *awaited])))


def worst_value_first(db: Database, experiment: Experiment, key: str, value: ColumnElement[Any]) -> ColumnElement[Any]:
    """Reads the direction from a score, since the plan does not know the metrics of a user's function."""
    measured = (scores.c.experiment == experiment.pk, scores.c.key == key, scores.c.value.is_not(None))
    sample = db.fetch_column(select(scores.c.data).where(*measured).limit(1))
    higher_is_better = not sample or json.loads(sample[0]).get("higher_is_better", True)
    return (value.asc() if higher_is_better else value.desc()).nulls_last()


def among(db: Database, column: ColumnElement[int], numbers: Sequence[int]) -> ColumnElement[bool]:
    """The numbers are one parameter, since there may be more of them than a statement can take."""
    if db.is_sqlite:
        return column.in_(select(func.json_each(json.dumps(numbers)).table_valued("value")))
    return column == any_(literal(numbers, ARRAY(Integer)))


def items_of(experiment: Experiment, positions: Sequence[int]) -> list[int]:
    repetitions = range(count := experiment.repetitions)
    return [position * count + repetition for position in positions for repetition in repetitions]


def _in_order(db: Database, experiment: Experiment, wanted: RowFilter) -> Select[int]:
    query = _matching(db, experiment, wanted, _positions(db, experiment, wanted))
    if wanted.metric is not None and wanted.outcome != "pending":
        # A label has no number, and a function may fail a good one, so the outcome counts first.
        failed = (scores.c.outcome == "failed").desc()
        query = query.order_by(failed, worst_value_first(db, experiment, wanted.metric, scores.c.value))
    return query.order_by(items.c.item)


def _positions(db: Database, experiment: Experiment, wanted: RowFilter) -> list[int] | None:
    return find_examples(db, experiment, wanted.where) if wanted.where else None


def _hint(db: Database, condition: Condition) -> ColumnElement[bool] | None:
    """A search of the JSON as text rules out most examples at a fraction of the cost of parsing them."""
    if all(map(_LITERAL.fullmatch, condition.values)):
        return or_(*(_like(db, examples.c.data, value) for value in condition.values))
    if not (_PLAIN_NAME.fullmatch(condition.column) and all(map(_WHOLE_NUMBER.fullmatch, condition.values))):
        return None
    # A digit is somewhere in nearly every example. But a cell that starts with another one is another number.
    key, others = f'"{condition.column}":', "".join(sorted(set(digits) - {value[0] for value in condition.values}))
    patterns = (f'{key}[^"{others}]', f'{key}"[^:{others}]')  # the colon keeps the set from being empty
    if db.is_sqlite:
        return or_(*(examples.c.data.bool_op("GLOB")(f"*{pattern}*") for pattern in patterns))
    return examples.c.data.regexp_match("|".join(patterns))


def _surveyed(
    db: Database, experiment: Experiment, survey: Survey, conditions: Conditions, hints: list[ColumnElement[bool]]
) -> list[int]:
    """Returns the positions that match. Examples with the same cells are tested once."""
    read_cells = _cell_reader(conditions.columns)
    query = select(examples.c.position, examples.c.data).where(examples.c.experiment == experiment.pk, *hints)
    positions, verdicts = [], dict[bytes, bool]()
    with db.reading() as connection:
        for page in connection.execute(query.execution_options(yield_per=500)).partitions():
            for position, document in page:
                cells = read_cells(document)
                if (matches := verdicts.get(key := to_json(cells))) is None:
                    matches = survey.note(cells)
                    if len(verdicts) < 1000 and len(key) < 1000:
                        verdicts[key] = matches
                if matches:
                    positions.append(position)
    return sorted(positions)


def _cell_reader(paths: list[str]) -> Any:
    """Returns a function that parses, of an example's JSON, only the columns in which these paths can start."""

    def only(schemas: dict[str, Any]) -> Any:
        return core_schema.typed_dict_schema(
            {name: core_schema.typed_dict_field(schema, required=False) for name, schema in schemas.items()}
        )

    anything, steps = core_schema.any_schema(), [path.split(".") for path in paths]
    names = {".".join(each[start:end]) for each in steps for start in (0, 1) for end in range(1, len(each) + 1)}
    part = anything if set(paths) & set(PARTS) else only(dict.fromkeys(names, anything))
    return SchemaValidator(only(dict.fromkeys(PARTS, part) | ({"id": anything} if "id" in paths else {}))).validate_json


def _matching(db: Database, experiment: Experiment, wanted: RowFilter, positions: Sequence[int] | None) -> Select[int]:
    query = select(items.c.item).where(items.c.experiment == experiment.pk)
    if positions is not None:
        query = query.where(among(db, items.c.item, items_of(experiment, positions)))
    if wanted.slice:
        in_slice = items_of(experiment, examples_in_slice(db, experiment, wanted.slice))
        query = query.where(among(db, items.c.item, in_slice))
    if wanted.text:
        query = query.where(among(db, items.c.item, items_containing(db, experiment, wanted.text)))
    return _with_outcome(query, experiment, wanted.outcome, wanted.metric)


def _with_outcome(query: Select[int], experiment: Experiment, outcome: str | None, key: str | None) -> Select[int]:
    """Raises Refused."""
    if outcome in RESULTS and experiment.kind != "pairwise":
        fix = "Only the judgements of `compare --judge` have wins, losses and ties."
        raise Refused(Problem(f"{experiment.id} has no outcome {outcome!r}.", fix))
    of_item = (scores.c.experiment == items.c.experiment) & (scores.c.item == items.c.item)
    if outcome == "pending":
        query = query.where(~items.c.done)
        return query if key is None else query.where(~exists().where(of_item, scores.c.key == key))
    has_outcome = scores.c.value == RESULTS[outcome] if outcome in RESULTS else scores.c.outcome == outcome
    if key is not None:
        query = query.join(scores, of_item & (scores.c.key == key))
        return query.where(has_outcome) if outcome else query
    if outcome == "errored":
        return query.where(items.c.errored)
    if outcome == "passed":
        query = query.where(items.c.done, ~items.c.errored, ~exists().where(of_item, scores.c.outcome == "failed"))
    return query.where(exists().where(of_item, has_outcome)) if outcome else query


def _like(db: Database, document: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """Ignores case. SQLite's LIKE does so itself, in a third of the time that it takes to lower the text."""
    return (document.contains if db.is_sqlite else document.icontains)(text, autoescape=True)
