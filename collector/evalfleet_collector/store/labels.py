"""People's labels. Each belongs to an answer, so it is found from any experiment that has that answer."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, Text, bindparam, func, literal, select, update

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import FIGURES_PAGE
from evalfleet_collector.store.tables import examples, items, labels, scores
from evalfleet_shared.records.metrics import MetricResult

Choice = Literal["pass", "fail", "skip"]

_PAGE = 500


@dataclass(frozen=True, slots=True)
class Subject:
    """One repetition's answer to one example."""

    subject: str  # a digest of the rest, and of the example's content
    example_id: str
    repetition: int
    answer_id: str


@dataclass(frozen=True, slots=True)
class Label(Subject):
    metric: str
    choice: Choice | None = None  # None until a person has chosen
    drawn: bool = False  # at random
    drawn_for: str | None = None  # the key of the experiment for which it was first drawn
    first_label: Choice | None = None  # the pass or fail that was given before the judge's verdict could be seen
    question: str | None = None  # a digest of what the metric asked when the choice was made
    chosen_at: float | None = None


_COLUMNS = [labels.c[each.name] for each in fields(Label)]
_THIS = (labels.c.metric == bindparam("of_metric"), labels.c.subject == bindparam("of_subject"))
_CHOSEN = ("choice", "first_label", "question", "chosen_at")


def _item_of_label(experiment: Experiment) -> ColumnElement[int]:
    """The item that has a label's id and answer, or null. As subqueries, so that no planner scans the experiment."""
    # PostgreSQL takes an experiment that is newer than its statistics for empty, and would read all of it for each
    # label. So it is not told which experiment this is, and is given no limit or plain maximum to be hopeful about.
    pk = select(literal(experiment.pk)).scalar_subquery()
    named = (examples.c.experiment == pk, examples.c.id == labels.c.example_id)
    numbered = select(func.max(examples.c.position * experiment.repetitions + labels.c.repetition)).where(*named)
    number = numbered.correlate(labels).scalar_subquery()
    answered = (items.c.experiment == experiment.pk, items.c.item == number, items.c.answer_id == labels.c.answer_id)
    found = select(items.c.item).where(*answered, labels.c.repetition < experiment.repetitions)
    return found.correlate(labels).scalar_subquery()


def candidates(db: Database, experiment: Experiment, metric: str) -> list[tuple[int, Label]]:
    """Returns the labels whose ids and answers the experiment has, with their items. The examples may differ."""
    item = _item_of_label(experiment)
    query = select(item, *_COLUMNS).where(labels.c.metric == metric, item.is_not(None))
    return [(number, Label(*values)) for number, *values in db.fetch(query)]


def versions(db: Database, experiment: Experiment) -> dict[str, int]:
    """Returns, for each metric that has `candidates`, a number that rises with every change to them."""
    query = select(labels.c.metric, func.sum(labels.c.version)).where(_item_of_label(experiment).is_not(None))
    return {metric: int(total) for metric, total in sorted(db.fetch(query.group_by(labels.c.metric)))}


def answer_ids(db: Database, experiment: Experiment, numbers: Sequence[int]) -> dict[int, str]:
    """Returns, by item, the identity of each of these answers that is not an error."""
    answered = (items.c.experiment == experiment.pk, items.c.item.in_(numbers), items.c.error.is_(None))
    return dict(db.fetch(select(items.c.item, items.c.answer_id).where(*answered)))


def _with_verdict(experiment: Experiment, metric: str, *outcomes: str) -> list[ColumnElement[bool]]:
    return [scores.c.experiment == experiment.pk, scores.c.key == metric, scores.c.outcome.in_(outcomes)]


def first_verdict(db: Database, experiment: Experiment, metric: str) -> tuple[str, MetricResult] | None:
    """Returns the step and the result of a metric's first pass or failure."""
    query = select(scores.c.step, scores.c.data).where(*_with_verdict(experiment, metric, "passed", "failed"))
    found = db.fetch(query.order_by(scores.c.item).limit(1))
    return next(((step, MetricResult.model_validate_json(data)) for step, data in found), None)


def verdicts(db: Database, experiment: Experiment, metric: str, numbers: Sequence[int]) -> dict[int, bool]:
    """Returns, by item, whether the metric passed each of these that it passed or failed."""
    query = select(scores.c.item, scores.c.outcome).where(*_with_verdict(experiment, metric, "passed", "failed"))
    pages = (numbers[start : start + _PAGE] for start in range(0, len(numbers), _PAGE))
    found = (row for page in pages for row in db.fetch(query.where(scores.c.item.in_(page))))
    return {item: outcome == "passed" for item, outcome in found}


def _tuples(db: Database, query: Select[*tuple[Any, ...]]) -> list[Any]:
    """SQLAlchemy's rows would double the time. Text keeps the escapes that it is stored with."""
    with db.reading() as connection, connection.execute(query) as result:
        return list(result.cursor.fetchall())


def answer_pages(db: Database, experiment: Experiment, metric: str) -> Iterator[list[tuple[int, str, str]]]:
    """Yields pages of the answers that a metric passed, failed or errored on: the item, its example's id, its own."""
    pk, repetitions = experiment.pk, experiment.repetitions
    ids = select(examples.c.position, examples.c.id).where(examples.c.experiment == pk)
    answers = select(items.c.item, items.c.answer_id).where(items.c.experiment == pk, items.c.error.is_(None))
    verdicts = select(scores.c.item).where(*_with_verdict(experiment, metric, "passed", "failed", "errored"))
    # They are joined here: before PostgreSQL has statistics of a new experiment, its own join takes quadratic time.
    for first in range(0, experiment.total, FIGURES_PAGE):
        last = first + FIGURES_PAGE - 1
        names = dict(_tuples(db, ids.where(examples.c.position.between(first // repetitions, last // repetitions))))
        judged = {n for (n,) in _tuples(db, verdicts.where(scores.c.item.between(first, last)))}
        found = _tuples(db, answers.where(items.c.item.between(first, last)))
        yield [(n, names[n // repetitions], answer_id) for n, answer_id in found if n in judged]


def _gives_way() -> ColumnElement[bool]:
    """Whether the stored choice is replaced by the new one."""
    old, new = (func.coalesce(each, "") for each in (labels.c.choice, bindparam("new_choice", type_=Text)))
    is_earlier = labels.c.chosen_at.is_(None) | (labels.c.chosen_at < bindparam("new_chosen_at"))
    was_label, is_label = ((each == "pass") | (each == "fail") for each in (old, new))
    return (is_earlier & ~(was_label & (new == "skip"))) | ((old == "skip") & is_label)


def save(db: Database, given: Sequence[Label]) -> None:
    """Stores all or none. What was drawn stays so.

    Of two choices the later stands, except that a label always outlasts a skip, which may be another person's.
    """
    if not given:
        return
    # In one order, so that two writers never each wait for the other.
    rows = [asdict(label) for label in sorted(given, key=lambda label: (label.metric, label.subject))]
    keyed = [({"of_metric": row["metric"], "of_subject": row["subject"]}, row) for row in rows]
    change = update(labels).where(*_THIS).values(version=labels.c.version + 1)
    draw = change.where(~labels.c.drawn).values(drawn=True, drawn_for=bindparam("new_drawn_for"))
    choose = change.where(_gives_way()).values({name: bindparam(f"new_{name}") for name in _CHOSEN})
    with db.writing() as connection:
        connection.execute(db.insert_if_absent(labels), [{**row, "version": 1} for row in rows])
        if drawn := [key | {"new_drawn_for": row["drawn_for"]} for key, row in keyed if row["drawn"]]:
            connection.execute(draw, drawn)
        if chosen := [key | {f"new_{name}": row[name] for name in _CHOSEN} for key, row in keyed if row["chosen_at"]]:
            connection.execute(choose, chosen)


def of_subjects(db: Database, metric: str, subjects: Sequence[str]) -> dict[str, Label]:
    query = select(*_COLUMNS).where(labels.c.metric == metric)
    pages = (subjects[start : start + _PAGE] for start in range(0, len(subjects), _PAGE))
    found = (Label(*row) for page in pages for row in db.fetch(query.where(labels.c.subject.in_(page))))
    return {label.subject: label for label in found}


def drawn_for(db: Database, metric: str, keys: Sequence[str]) -> list[Label]:
    """Returns the passes and fails that were drawn for these experiments, which may since have been deleted."""
    given = (labels.c.metric == metric, labels.c.drawn_for.in_(keys), labels.c.choice.in_(("pass", "fail")))
    return [Label(*row) for row in db.fetch(select(*_COLUMNS).where(*given))]
