"""Reads an experiment's items back, in bounded memory, and counts its answers and scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import example_documents_at
from evalfleet_collector.store.tables import examples, items, scores, usage
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.packing import REPEATS
from evalfleet_shared.spec.plan import Plan

_PAGE = 200
_EXAMPLES = select(*examples.c["position", "data"]).where(
    examples.c.experiment == bindparam("pk"), examples.c.position.in_(bindparam("positions"))
)
_ANSWERS = select(*items.c["item", "done", "answer", "worker"]).where(
    items.c.experiment == bindparam("pk"), items.c.item.in_(bindparam("numbers"))
)


@dataclass
class ItemRow:
    item: int
    repetition: int
    example: Example
    answer: Answer | None = None  # None until the target has been asked
    done: bool = False
    metrics: dict[str, MetricResult] = field(default_factory=dict)
    answered_by: str | None = None  # the worker, on a fleet
    scored_by: dict[str, str] = field(default_factory=dict)  # likewise, by metric
    awaited: list[str] = field(default_factory=list)  # the metrics that an item which is not done still lacks
    plan: Plan | None = field(default=None, repr=False, compare=False)


def unscored_rows(connection: Connection, experiment: Experiment, numbers: Sequence[int]) -> dict[int, ItemRow]:
    """Returns these items by number, with their examples and answers but without their metrics."""
    repetitions = experiment.repetitions
    positions = list({number // repetitions for number in numbers})
    stored = connection.execute(_EXAMPLES, {"pk": experiment.pk, "positions": positions})
    by_position = {position: Example.model_validate_json(data) for position, data in stored}
    if len(by_position) < len(positions):
        raise Refused(f"{experiment.id} has been deleted.")
    rows = {n: ItemRow(n, n % repetitions, by_position[n // repetitions]) for n in numbers}
    for number, done, answer, worker in connection.execute(_ANSWERS, {"pk": experiment.pk, "numbers": list(numbers)}):
        rows[number].answer, rows[number].done = Answer.model_validate_json(answer), done
        rows[number].answered_by = worker
    return rows


def rows_of(db: Database, experiment: Experiment, numbers: Sequence[int]) -> list[ItemRow]:
    """Returns these items in the order given."""
    order = {step.key: index for index, step in enumerate(experiment.plan.steps)}
    wanted = (scores.c.experiment == experiment.pk, scores.c.item.in_(numbers))
    results = select(*scores.c["item", "step", "key", "data", "worker"]).where(*wanted)
    with db.reading() as connection:
        rows = unscored_rows(connection, experiment, numbers)
        stored = sorted(connection.execute(results), key=lambda row: (order[row.step], row.key))
        for number, _, key, data, worker in stored:
            rows[number].metrics[key] = MetricResult.model_validate_json(data)
            if worker:
                rows[number].scored_by[key] = worker
    scored = {(score.item, score.step) for score in stored}
    for row in rows.values():
        row.plan = experiment.plan
        if not row.done:
            steps = (step for step in row.plan.steps if (row.item, step.key) not in scored)
            row.awaited = [info.key for step in steps for info in step.metrics]
    return list(rows.values())


def all_rows(db: Database, experiment: Experiment) -> Iterator[ItemRow]:
    """Yields every item in the dataset's order, including those that have not been run."""
    return each_row(db, experiment, range(experiment.total))


def each_row(db: Database, experiment: Experiment, numbers: Sequence[int]) -> Iterator[ItemRow]:
    """Yields any number of items, in the order given."""
    for start in range(0, len(numbers), _PAGE):
        yield from rows_of(db, experiment, numbers[start : start + _PAGE])


def examples_at(db: Database, experiment: Experiment, positions: Sequence[int]) -> list[Example]:
    return [Example.model_validate_json(document) for document in example_documents_at(db, experiment, positions)]


def examples_named(db: Database, experiment: Experiment, ids: Sequence[str]) -> list[Example]:
    """Returns those that exist, in the order given."""
    query = select(*examples.c["id", "data"]).where(examples.c.experiment == experiment.pk, examples.c.id.in_(ids))
    found: dict[str, str] = dict(db.fetch(query))
    return [Example.model_validate_json(found[each]) for each in ids if each in found]


def positions_of(db: Database, experiment: Experiment, ids: Sequence[str]) -> dict[str, int]:
    """Returns the position of each of these examples that the experiment has."""
    query = select(examples.c.id, examples.c.position).where(examples.c.experiment == experiment.pk)
    pages = (ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE))
    return {name: position for page in pages for name, position in db.fetch(query.where(examples.c.id.in_(page)))}


def all_examples(db: Database, experiment: Experiment) -> Iterator[Example]:
    """Yields them in the dataset's order. Raises Refused if the experiment is deleted meanwhile."""
    for start in range(0, experiment.example_count, _PAGE):
        if not (page := examples_at(db, experiment, range(start, start + _PAGE))):
            raise Refused(f"{experiment.id} has been deleted.")
        yield from page


def count_distinct_examples(db: Database, sides: Sequence[Experiment]) -> int:
    query = select(func.count(examples.c.id.distinct())).where(examples.c.experiment.in_([side.pk for side in sides]))
    return db.fetch_column(query)[0]


def stored_answers(db: Database, experiment: Experiment, numbers: Sequence[int]) -> dict[int, Answer]:
    """Returns the answers that these items have, by item."""
    stored = db.fetch(_ANSWERS.params(pk=experiment.pk, numbers=list(numbers)))
    return {number: Answer.model_validate_json(answer) for number, _, answer, _ in stored}


def first_score_holding(db: Database, experiment: Experiment, key: str, texts: Sequence[str]) -> MetricResult | None:
    """Returns the first of a metric's results whose JSON holds any of these texts."""
    holds = or_(*(scores.c.data.contains(text, autoescape=True) for text in texts))
    query = select(scores.c.data).where(scores.c.experiment == experiment.pk, scores.c.key == key, holds)
    found = db.fetch(query.order_by(scores.c.item).limit(1))
    return next((MetricResult.model_validate_json(data) for (data,) in found), None)


def count_answers(db: Database, experiment: Experiment) -> dict[str, int]:
    """Returns how many items are `answered`, and how many answers are `failed`, `empty`, `refused` and `truncated`."""
    flagged = [func.count().filter(flag).label(flag.name) for flag in items.c["empty", "refused", "truncated"]]
    query = select(func.count().label("answered"), func.count(items.c.error).label("failed"), *flagged)
    return db.fetch(query.where(items.c.experiment == experiment.pk))[0]._asdict()


def answers_holding(db: Database, experiment: Experiment, text: str, limit: int) -> dict[int, Answer]:
    """Returns, by item, the first successful answers whose JSON holds this text."""
    wanted = (items.c.experiment == experiment.pk, items.c.error.is_(None), items.c.answer.contains(text))
    query = select(items.c.item, items.c.answer).where(*wanted).order_by(items.c.item).limit(limit)
    return {number: Answer.model_validate_json(answer) for number, answer in db.fetch(query)}


def count_inflated_latencies(db: Database, experiment: Experiment) -> int:
    """The field is an answer's last, which tells it from a user's key of that name."""
    flag, answer = '"latency_inflated":true', items.c.answer
    flagged = answer.endswith(flag + "}", autoescape=True) | answer.contains(f'{flag},"{REPEATS}":[[[', autoescape=True)
    wanted = (items.c.experiment == experiment.pk, items.c.error.is_(None), flagged)
    return db.fetch_column(select(func.count()).where(*wanted))[0]


def commonest_models(db: Database, experiment: Experiment, limit: int = 20) -> dict[str, int]:
    """Counts the successful answers by the model that gave them."""
    answered = (items.c.experiment == experiment.pk, items.c.error.is_(None), items.c.model.is_not(None))
    query = select(items.c.model, func.count()).where(*answered).group_by(items.c.model)
    return dict(db.fetch(query.order_by(func.count().desc(), items.c.model).limit(limit)))


def spend_of(db: Database, experiment: Experiment) -> list[Spend]:
    query = select(usage).where(usage.c.experiment == experiment.pk).order_by(usage.c.role.desc(), usage.c.model)
    return [Spend.model_validate(row._asdict()) for row in db.fetch(query)]


def _of_metric(experiment: Experiment, key: str) -> ColumnElement[bool]:
    return (scores.c.experiment == experiment.pk) & (scores.c.key == key)


def metric_keys(db: Database, experiment: Experiment) -> list[str]:
    return sorted(db.fetch_column(select(scores.c.key).where(scores.c.experiment == experiment.pk).distinct()))


def first_results(db: Database, experiment: Experiment, key: str, limit: int) -> list[MetricResult]:
    query = select(scores.c.data).where(_of_metric(experiment, key)).order_by(scores.c.item).limit(limit)
    return [MetricResult.model_validate_json(data) for data in db.fetch_column(query)]


def samples_of_step(db: Database, experiment: Experiment, step: str) -> dict[str, MetricResult | None]:
    """Returns, for each key that the step gave, its first number, or else its first success, or else None."""
    first_item = func.coalesce(
        func.min(scores.c.item).filter(scores.c.value.is_not(None)),
        func.min(scores.c.item).filter(scores.c.outcome != "errored"),
    )
    firsts = select(scores.c.key, first_item).where(scores.c.experiment == experiment.pk, scores.c.step == step)
    samples: dict[str, MetricResult | None] = {}
    with db.reading() as connection:
        for key, item in sorted(connection.execute(firsts.group_by(scores.c.key))):
            query = select(scores.c.data).where(_of_metric(experiment, key), scores.c.item == item)
            data = None if item is None else connection.scalar(query)
            samples[key] = MetricResult.model_validate_json(data) if data else None
    return samples


def standard_deviation(db: Database, experiment: Experiment, key: str, mean: float) -> float | None:
    """Returns the sample standard deviation of a metric's values, or None where there are fewer than two."""
    deviation = scores.c.value - mean
    query = select(func.count(scores.c.value), func.sum(deviation * deviation))
    [(count, squares)] = db.fetch(query.where(_of_metric(experiment, key)))
    return (squares / (count - 1)) ** 0.5 if count > 1 else None


def failed_or_errored_items(db: Database, experiment: Experiment, limit: int) -> tuple[int, list[int]]:
    """Returns how many items have such a score, and the first of them."""
    wanted = (scores.c.experiment == experiment.pk, scores.c.outcome.in_(("failed", "errored")))
    [count] = db.fetch_column(select(func.count(scores.c.item.distinct())).where(*wanted))
    return count, db.fetch_column(select(scores.c.item).where(*wanted).distinct().order_by(scores.c.item).limit(limit))


def any_passed(db: Database, experiment: Experiment) -> bool:
    query = select(scores.c.item).where(scores.c.experiment == experiment.pk, scores.c.outcome == "passed")
    return bool(db.fetch(query.limit(1)))
