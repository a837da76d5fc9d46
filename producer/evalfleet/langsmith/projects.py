"""An experiment in the shape of a LangSmith project."""

import statistics
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from evalfleet_collector.analysis.summary.models import MetricSummary, SummaryMetric
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import feedback, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.feedback import FeedbackRecord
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
    on_runs, on_experiment = _feedback_stats(db, experiment)
    metrics = {key: _stats(db, experiment, key, metric) for key, metric in summary.metrics.items()}
    summary_metrics = {key: _summary_metric_stats(metric) for key, metric in summary.summary_metrics.items()}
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
        # Feedback is never mixed into a metric of the same key.
        feedback_stats=on_runs | metrics,
        session_feedback_stats=on_experiment | summary_metrics,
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


def _feedback_stats(db: Database, experiment: Experiment) -> list[dict[str, dict[str, Any]]]:
    """Returns, by key, the statistics of the feedback on its items' own runs, and of that on itself."""
    on_runs: dict[str, list[FeedbackRecord]] = {}
    on_experiment: dict[str, list[FeedbackRecord]] = {}
    for record in feedback.of_experiment(db, experiment.pk):
        if record.call is None:
            (on_experiment if record.item is None else on_runs).setdefault(record.key, []).append(record)
    return [{key: _stats_of(records) for key, records in by_key.items()} for by_key in (on_runs, on_experiment)]


def _stats_of(records: list[FeedbackRecord]) -> dict[str, Any]:
    scores = [float(record.score) for record in records if record.score is not None]
    labels = [record.value for record in records if isinstance(record.value, str)]
    return {
        "n": sum(record.score is not None or record.value is not None for record in records),
        "avg": statistics.fmean(scores) if scores else None,
        "min": min(scores, default=None),
        "max": max(scores, default=None),
        "stdev": statistics.stdev(scores) if len(scores) > 1 else None,
        "errors": sum(bool((record.extra or {}).get("error")) for record in records),
        "values": dict(Counter(labels)),
        "comments": [record.comment for record in records if record.comment][:_SAMPLED_COMMENTS],
    }
