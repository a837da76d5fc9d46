"""An experiment in the shape of a LangSmith project."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from evalfleet_collector.analysis.summary.models import MetricSummary, SummaryMetric
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.spec.plan import PairedAnswers, Plan

_SAMPLED_COMMENTS = 5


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
    counts = rows.count_answers(db, experiment)
    return Project(
        id=experiment.id,
        name=experiment.id,
        description=spec.description,
        metadata=_metadata(experiment.plan),
        start_time=datetime.fromtimestamp(experiment.started_at or experiment.created_at, UTC),
        end_time=datetime.fromtimestamp(experiment.finished_at, UTC) if experiment.finished_at else None,
        run_count=counts["answered"],
        error_rate=counts["failed"] / counts["answered"] if counts["answered"] else None,
        latency_p50=timedelta(seconds=latency.p50) if latency else None,
        latency_p99=timedelta(seconds=latency.p99) if latency else None,
        prompt_tokens=used.input_tokens,
        completion_tokens=used.output_tokens,
        total_tokens=used.input_tokens + used.output_tokens,
        total_cost=used.cost,
        feedback_stats={key: _stats(db, experiment, key, metric) for key, metric in summary.metrics.items()},
        session_feedback_stats={key: _summary_metric_stats(metric) for key, metric in summary.summary_metrics.items()},
    )


def _metadata(plan: Plan) -> dict[str, Any]:
    """A pairwise experiment's also names its sides."""
    if isinstance(plan.answers, PairedAnswers):
        return plan.spec.metadata | {"pairwise": plan.answers.model_dump(exclude={"source"})}
    return plan.spec.metadata


def _stats(db: Database, experiment: Experiment, key: str, metric: MetricSummary) -> dict[str, Any]:
    first = rows.first_results(db, experiment, key, _SAMPLED_COMMENTS)
    return {
        "n": metric.scored,
        "avg": metric.mean,
        "min": metric.min,
        "max": metric.max,
        "stdev": rows.standard_deviation(db, experiment, key, metric.mean or 0.0),
        "errors": metric.errored,
        "values": metric.labels,
        "comments": [result.reason for result in first if result.reason],
    }


def _summary_metric_stats(metric: SummaryMetric) -> dict[str, Any]:
    number = float(metric.value) if isinstance(metric.value, int | float) else None
    return {
        "n": int(metric.error is None),
        **dict.fromkeys(("avg", "min", "max"), number),
        "stdev": None,
        "errors": int(metric.error is not None),
        "values": {metric.value: 1} if isinstance(metric.value, str) else {},
        "comments": [comment for comment in (metric.reason, metric.error) if comment],
    }
