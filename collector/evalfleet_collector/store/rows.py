"""Reads an experiment's items back, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, bindparam, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items, scores, usage
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import MetricResult

_PAGE = 200
_EXAMPLES = select(*examples.c["position", "data"]).where(
    examples.c.experiment == bindparam("pk"), examples.c.position.in_(bindparam("positions"))
)
_ANSWERS = select(*items.c["item", "done", "answer"]).where(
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


def examples_of(connection: Connection, experiment: Experiment, numbers: Sequence[int]) -> dict[int, Example]:
    """By item."""
    repetitions = experiment.repetitions
    asked = {"pk": experiment.pk, "positions": list({number // repetitions for number in numbers})}
    found = {position: Example.model_validate_json(data) for position, data in connection.execute(_EXAMPLES, asked)}
    return {number: found[number // repetitions] for number in numbers}


def answers_of(
    connection: Connection, experiment: Experiment, numbers: Sequence[int]
) -> Iterator[tuple[int, bool, Answer]]:
    """For each item that has an answer: its number, whether it is done, and the answer."""
    for number, done, answer in connection.execute(_ANSWERS, {"pk": experiment.pk, "numbers": list(numbers)}):
        yield number, done, Answer.model_validate_json(answer)


def rows_of(db: Database, experiment: Experiment, numbers: Sequence[int]) -> list[ItemRow]:
    """These items, in the order given."""
    pk, repetitions = experiment.pk, experiment.repetitions
    order = {step.key: place for place, step in enumerate(experiment.plan.steps)}
    with db.reading() as connection:
        found = examples_of(connection, experiment, numbers)
        rows = {n: ItemRow(n, n % repetitions, found[n]) for n in numbers}
        for number, done, answer in answers_of(connection, experiment, numbers):
            rows[number].answer, rows[number].done = answer, done
        results = select(*scores.c["item", "step", "key", "data"]).where(
            scores.c.experiment == pk, scores.c.item.in_(numbers)
        )
        for number, _, key, data in sorted(connection.execute(results), key=lambda row: (order[row.step], row.key)):
            rows[number].metrics[key] = MetricResult.model_validate_json(data)
    return list(rows.values())


def all_rows(db: Database, experiment: Experiment) -> Iterator[ItemRow]:
    """Every item in the dataset's order, those that have not been run included."""
    for start in range(0, experiment.total, _PAGE):
        yield from rows_of(db, experiment, range(start, min(start + _PAGE, experiment.total)))


def spend_of(db: Database, experiment: Experiment) -> list[Spend]:
    query = select(usage).where(usage.c.experiment == experiment.pk).order_by(usage.c.role.desc(), usage.c.model)
    with db.reading() as connection:
        return [Spend.model_validate(row._asdict()) for row in connection.execute(query)]
