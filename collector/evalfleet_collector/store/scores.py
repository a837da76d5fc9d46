"""Samples and counts an experiment's scores."""

from sqlalchemy import ColumnElement, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import items, scores
from evalfleet_shared.records.metrics import MetricResult


def of_metric(experiment: Experiment, key: str) -> ColumnElement[bool]:
    return (scores.c.experiment == experiment.pk) & (scores.c.key == key)


def metric_keys(db: Database, experiment: Experiment) -> list[str]:
    return sorted(db.fetch_column(select(scores.c.key).where(scores.c.experiment == experiment.pk).distinct()))


def first_results(db: Database, experiment: Experiment, key: str, limit: int) -> list[MetricResult]:
    query = select(scores.c.data).where(of_metric(experiment, key)).order_by(scores.c.item).limit(limit)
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
            query = select(scores.c.data).where(of_metric(experiment, key), scores.c.item == item)
            data = None if item is None else connection.scalar(query)
            samples[key] = MetricResult.model_validate_json(data) if data else None
    return samples


def commonest_errors(db: Database, experiment: Experiment, limit: int) -> list[tuple[str, str, int]]:
    """Returns each error's step, cause and number of items. Items whose answer failed are left out."""
    failed_answers = select(items.c.item).where(items.c.experiment == experiment.pk, items.c.error.is_not(None))
    errored = (scores.c.experiment == experiment.pk, scores.c.error.is_not(None), scores.c.item.not_in(failed_answers))
    count = func.count(scores.c.item.distinct())
    query = select(scores.c.step, scores.c.error, count).where(*errored).group_by(scores.c.step, scores.c.error)
    return list(db.fetch(query.order_by(count.desc()).limit(limit)))


def standard_deviation(db: Database, experiment: Experiment, key: str, mean: float) -> float | None:
    """Returns the sample standard deviation of a metric's values, or None where there are fewer than two."""
    deviation = scores.c.value - mean
    query = select(func.count(scores.c.value), func.sum(deviation * deviation))
    [(count, squares)] = db.fetch(query.where(of_metric(experiment, key)))
    return (squares / (count - 1)) ** 0.5 if count > 1 else None


def failed_or_errored_items(db: Database, experiment: Experiment, limit: int) -> tuple[int, list[int]]:
    """Returns how many items have such a score, and the first of them."""
    wanted = (scores.c.experiment == experiment.pk, scores.c.outcome.in_(("failed", "errored")))
    [count] = db.fetch_column(select(func.count(scores.c.item.distinct())).where(*wanted))
    return count, db.fetch_column(select(scores.c.item).where(*wanted).distinct().order_by(scores.c.item).limit(limit))


def any_passed(db: Database, experiment: Experiment) -> bool:
    query = select(scores.c.item).where(scores.c.experiment == experiment.pk, scores.c.outcome == "passed")
    return bool(db.fetch(query.limit(1)))
