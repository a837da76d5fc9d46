"""Queries over an experiment's scores."""

from sqlalchemy import func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import scores
from evalfleet_shared.records.metrics import MetricResult


def first_results(db: Database, experiment: Experiment, key: str, limit: int) -> list[MetricResult]:
    query = select(scores.c.data).where(scores.c.experiment == experiment.pk, scores.c.key == key)
    with db.reading() as connection:
        return list(
            map(MetricResult.model_validate_json, connection.scalars(query.order_by(scores.c.item).limit(limit)))
        )


def standard_deviation(db: Database, experiment: Experiment, key: str, mean: float) -> float | None:
    """The sample standard deviation of a metric's values. None where there are fewer than two."""
    deviation = scores.c.value - mean
    query = select(func.count(scores.c.value), func.sum(deviation * deviation))
    with db.reading() as connection:
        count, squares = connection.execute(
            query.where(scores.c.experiment == experiment.pk, scores.c.key == key)
        ).one()
    return (squares / (count - 1)) ** 0.5 if count > 1 else None


def failed_or_errored_items(db: Database, experiment: Experiment, limit: int) -> tuple[int, list[int]]:
    """How many items have such a score, and the first of them."""
    wanted = (scores.c.experiment == experiment.pk, scores.c.outcome.in_(("failed", "errored")))
    with db.reading() as connection:
        count = connection.execute(select(func.count(scores.c.item.distinct())).where(*wanted)).scalar_one()
        first = select(scores.c.item).where(*wanted).distinct().order_by(scores.c.item).limit(limit)
        return count, list(connection.scalars(first))


def any_passed(db: Database, experiment: Experiment) -> bool:
    query = select(scores.c.item).where(scores.c.experiment == experiment.pk, scores.c.outcome == "passed").limit(1)
    with db.reading() as connection:
        return connection.scalar(query) is not None
