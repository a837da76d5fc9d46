"""Reduces an experiment's stored steps to its summary."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from sqlalchemy import Connection, func, select

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.gates import verdict
from evalfleet_collector.analysis.pairwise import pairwise_of
from evalfleet_collector.analysis.summary.metrics import summarize_metric
from evalfleet_collector.analysis.summary.models import (
    AnswerCounts,
    ErrorCount,
    ItemCounts,
    Latency,
    RoleUsage,
    Summary,
    SummaryMetric,
    Usage,
)
from evalfleet_collector.analysis.summary.values import PAGE, metrics_of, values_of
from evalfleet_collector.store import experiments, rows, tables, work
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import items, scores
from evalfleet_shared.fleet.messages import Spend

COMMONEST_ERRORS = 10
COMMONEST_MODELS = 20
SLOW_TO_SUMMARIZE = 20_000  # items


def summary_of(db: Database, experiment: Experiment) -> Summary:
    """The stored one if there is one, else as it stands."""
    summary = Summary.model_validate_json(experiment.summary) if experiment.summary else _summarize(db, experiment)
    summary.status, summary.reason = experiment.shown_status
    if not experiment.summary and experiment.status in ("paused", "cancelled") and experiment.done >= SLOW_TO_SUMMARIZE:
        with suppress(StoreUnavailable):
            _cache(db, experiment, summary)
    return summary


def conclude(lease: Lease) -> Summary:
    """Completes an experiment whose items are all done."""
    db, experiment = lease.db, experiments.refreshed(lease.db, lease.experiment)
    summary, baseline = _summarize(db, experiment), baselines.baseline_of(db, experiment)
    summary.status = "completed"
    if rules := experiment.plan.spec.gate:
        summary.gate = verdict.judge(db, experiment, summary, rules, baseline)
    work.drop_receipts(lease)
    lease.complete(summary.model_dump_json(), summary.gate.verdict if summary.gate else None, baseline)
    return summary


def record_summary_metrics(db: Database, experiment: Experiment, results: Mapping[str, SummaryMetric]) -> Summary:
    """Adds summary evaluators' results. They last until the experiment is run again, which makes them stale."""
    experiment = experiments.refreshed(db, experiment)
    summary = summary_of(db, experiment)
    summary.summary_metrics = {**summary.summary_metrics, **results}
    if experiment.status == "completed":
        _cache(db, experiment, summary)
    return summary


def usage_of(spend: list[Spend]) -> Usage:
    target, judges = (_spent([part for part in spend if part.role == role]) for role in ("target", "judge"))
    return Usage(**_spent(spend).model_dump(exclude={"models"}), target=target, judges=judges)


def _spent(spend: list[Spend]) -> RoleUsage:
    return RoleUsage(
        calls=sum(part.calls for part in spend),
        input_tokens=sum(part.input_tokens for part in spend),
        output_tokens=sum(part.output_tokens for part in spend),
        cost=None if any(part.unpriced_calls for part in spend) else round(sum(part.cost for part in spend), 10),
        models={part.model: part.calls for part in spend if part.calls},
    )


def _cache(db: Database, experiment: Experiment, summary: Summary) -> None:
    """Unless a driver has taken the experiment since it was read. Taking it clears the cache."""
    untouched = tables.experiments.c.lease_epoch == experiment.lease_epoch
    experiments.change(db, experiment, untouched, summary=summary.model_dump_json())


def _summarize(db: Database, experiment: Experiment) -> Summary:
    metrics = {
        key: summarize_metric(db, experiment, values_of(db, experiment, metric))
        for key, metric in metrics_of(db, experiment).items()
    }
    with db.reading() as connection:
        oddities = [func.count().filter(items.c[name]).label(name) for name in AnswerCounts.model_fields]
        answers = connection.execute(select(*oddities).where(items.c.experiment == experiment.pk)).one()
        return Summary(
            id=experiment.id,
            name=experiment.name,
            status=experiment.status,
            items=ItemCounts(total=experiment.total, done=experiment.done, errored=experiment.errored),
            repetitions=experiment.repetitions,
            max_errors=experiment.plan.spec.max_errors,
            answers=AnswerCounts(**answers._asdict()),
            metrics=metrics,
            pairwise=pairwise_of(db, experiment),
            errors=_errors(connection, experiment),
            latency=_latency(connection, experiment),
            models=_models(connection, experiment),
            usage=usage_of(rows.spend_of(db, experiment)),
        )


def _latency(connection: Connection, experiment: Experiment) -> Latency | None:
    answered = (items.c.experiment == experiment.pk, items.c.error.is_(None), items.c.latency.is_not(None))
    query = select(items.c.latency).where(*answered).execution_options(yield_per=PAGE)
    seconds = np.fromiter(connection.scalars(query), float)
    if not len(seconds):
        return None
    p50, p90, p95, p99, most = np.percentile(seconds, (50, 90, 95, 99, 100)).tolist()
    return Latency(p50=p50, p90=p90, p95=p95, p99=p99, max=most)


def _models(connection: Connection, experiment: Experiment) -> dict[str, int]:
    named = (items.c.experiment == experiment.pk, items.c.model.is_not(None), items.c.error.is_(None))
    query = select(items.c.model, func.count()).where(*named).group_by(items.c.model)
    commonest = query.order_by(func.count().desc(), items.c.model).limit(COMMONEST_MODELS)
    return dict(connection.execute(commonest).all())


def _errors(connection: Connection, experiment: Experiment) -> list[ErrorCount]:
    failed = (items.c.experiment == experiment.pk) & items.c.error.is_not(None)
    of_target = select(items.c.error, func.count()).where(failed).group_by(items.c.error)
    count = func.count(scores.c.item.distinct())
    of_steps = (
        select(scores.c.step, scores.c.error, count)
        .where(scores.c.experiment == experiment.pk, scores.c.error.is_not(None))
        .where(scores.c.item.not_in(select(items.c.item).where(failed)))
        .group_by(scores.c.step, scores.c.error)
    )
    found = [
        *(
            ("target", *row)
            for row in connection.execute(of_target.order_by(func.count().desc()).limit(COMMONEST_ERRORS))
        ),
        *connection.execute(of_steps.order_by(count.desc()).limit(COMMONEST_ERRORS)),
    ]
    errors = [ErrorCount(step=step, cause=cause, count=times) for step, cause, times in found]
    return sorted(errors, key=lambda error: (-error.count, error.step, error.cause))[:COMMONEST_ERRORS]
