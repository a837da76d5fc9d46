"""What a `Client` reads from the store, in LangSmith's shapes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from sqlalchemy import func, select

from evalfleet_collector.analysis.summary.models import MetricSummary, SummaryMetric
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.datasets import StoredDataset
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import items, scores
from evalfleet_shared.records.metrics import MetricResult

_SAMPLED_COMMENTS = 5


@dataclass(frozen=True)
class Dataset:
    id: str
    name: str
    description: str | None
    created_at: datetime
    example_count: int

    @classmethod
    def of(cls, stored: StoredDataset) -> Self:
        created_at = datetime.fromtimestamp(stored.created_at, UTC)
        return cls(stored.id, stored.name, stored.description, created_at, stored.size)


@dataclass(frozen=True)
class Project:
    """An experiment. Its `name` is its id."""

    id: str
    name: str
    description: str | None
    metadata: dict[str, Any]
    start_time: datetime
    end_time: datetime | None
    run_count: int
    error_rate: float | None  # of the target
    latency_p50: timedelta | None
    latency_p99: timedelta | None
    prompt_tokens: int  # of the target, as the cost is
    completion_tokens: int
    total_tokens: int
    total_cost: float | None
    feedback_stats: dict[str, dict[str, Any]]
    session_feedback_stats: dict[str, dict[str, Any]]  # of summary evaluators

    @property
    def experiment_name(self) -> str:
        return self.id


def project_of(db: Database, experiment: Experiment) -> Project:
    summary, spec = summary_of(db, experiment), experiment.plan.spec
    used, latency = summary.usage.target, summary.latency
    answers = select(func.count(), func.count(items.c.error)).where(items.c.experiment == experiment.pk)
    with db.reading() as connection:
        answered, failed = connection.execute(answers).one()
    return Project(
        id=experiment.id,
        name=experiment.id,
        description=spec.description,
        metadata=spec.metadata,
        start_time=datetime.fromtimestamp(experiment.started_at or experiment.created_at, UTC),
        end_time=datetime.fromtimestamp(experiment.finished_at, UTC) if experiment.finished_at else None,
        run_count=answered,
        error_rate=failed / answered if answered else None,
        latency_p50=timedelta(seconds=latency.p50) if latency else None,
        latency_p99=timedelta(seconds=latency.p99) if latency else None,
        prompt_tokens=used.input_tokens,
        completion_tokens=used.output_tokens,
        total_tokens=used.input_tokens + used.output_tokens,
        total_cost=used.cost,
        feedback_stats={key: _stats(db, experiment, key, metric) for key, metric in summary.metrics.items()},
        session_feedback_stats={key: _lone_stats(metric) for key, metric in summary.summary_metrics.items()},
    )


def _stats(db: Database, experiment: Experiment, key: str, metric: MetricSummary) -> dict[str, Any]:
    own, deviation = (scores.c.experiment == experiment.pk, scores.c.key == key), scores.c.value - (metric.mean or 0.0)
    with db.reading() as connection:
        spread = select(func.count(scores.c.value), func.sum(deviation * deviation)).where(*own)
        numbers, squares = connection.execute(spread).one()
        first = connection.scalars(select(scores.c.data).where(*own).order_by(scores.c.item).limit(_SAMPLED_COMMENTS))
        comments = [reason for data in first if (reason := MetricResult.model_validate_json(data).reason)]
    return {
        "n": metric.scored,
        "avg": metric.mean,
        "min": metric.min,
        "max": metric.max,
        "stdev": (squares / (numbers - 1)) ** 0.5 if numbers > 1 else None,
        "errors": metric.errored,
        "values": metric.labels,
        "comments": comments,
    }


def _lone_stats(metric: SummaryMetric) -> dict[str, Any]:
    number = float(metric.value) if isinstance(metric.value, int | float) else None
    return {
        "n": int(metric.error is None),
        **dict.fromkeys(("avg", "min", "max"), number),
        "stdev": None,
        "errors": int(metric.error is not None),
        "values": {metric.value: 1} if isinstance(metric.value, str) else {},
        "comments": [comment for comment in (metric.reason, metric.error) if comment],
    }
