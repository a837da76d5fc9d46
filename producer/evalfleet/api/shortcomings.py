"""Why an experiment did not pass, for `raise_for_status`."""

from sqlalchemy import func, select

from evalfleet_collector.analysis.gates import verdict
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import scores
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.metrics import MetricResult

FIRST_OFFENDERS = 5


def shortcomings(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
    """Empty if it passed."""
    items = summary.items
    if summary.status != "completed":
        return [
            f"It is {summary.status}, with {items.done:,}/{items.total:,} items done. {summary.reason or ''}".strip()
        ]
    if summary.gate is None:
        reasons = _failed_items(db, experiment, summary)
    else:
        reasons = [verdict.explain(summary.gate)] if summary.gate.verdict != "pass" else []
    if summary.too_many_errors:
        reasons.append(f"{items.errored:,}/{items.total:,} items errored, above max_errors ({summary.max_errors:.1%}):")
        reasons += [f"  {error.count:,} in {error.step}: {error.cause}" for error in summary.errors[:FIRST_OFFENDERS]]
    return reasons


def _failed_items(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
    own = scores.c.experiment == experiment.pk
    failed = own & scores.c.outcome.in_(("failed", "errored"))
    with db.reading() as connection:
        count = connection.scalar(select(func.count(scores.c.item.distinct())).where(failed))
        first = select(scores.c.item).where(failed).distinct().order_by(scores.c.item).limit(FIRST_OFFENDERS)
        numbers = connection.scalars(first).all()
        any_passed = (
            connection.scalar(select(scores.c.item).where(own, scores.c.outcome == "passed").limit(1)) is not None
        )
    if not count:
        fix = "Give evaluate() a gate, give an evaluator a threshold, or return booleans."
        return [] if any_passed else [f"None of its metrics can pass or fail. {fix}"]
    lines = [f"{count:,}/{summary.items.total:,} items failed or errored. The first:"]
    for row in rows.rows_of(db, experiment, numbers):
        faults = "; ".join(_fault(each) for each in row.metrics.values() if each.outcome in ("failed", "errored"))
        which = f" (repetition {row.repetition})" if experiment.repetitions > 1 else ""
        lines.append(f"  {row.example.id}{which} {shorten(row.example.query_text, 60)!r}: {faults}")
    return lines


def _fault(metric: MetricResult) -> str:
    what = "errored" if metric.outcome == "errored" else f"= {metric.value!r}"
    reason = " ".join((metric.error or metric.reason or "").split())
    return f"{metric.key} {what}" + (f" ({shorten(reason, 160)})" if reason else "")
