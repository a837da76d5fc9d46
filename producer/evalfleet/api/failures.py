"""Why an experiment did not pass, for `raise_for_status`."""

from evalfleet_collector.analysis.gates import verdict
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.store import rows, scores
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.metrics import MetricResult

FIRST_OFFENDERS = 5


def failure_reasons(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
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
    count, numbers = scores.failed_or_errored_items(db, experiment, FIRST_OFFENDERS)
    if not count:
        fix = "Give evaluate() a gate, give an evaluator a threshold, or return booleans."
        return [] if scores.any_passed(db, experiment) else [f"None of its metrics can pass or fail. {fix}"]
    lines = [f"{count:,}/{summary.items.total:,} items failed or errored. The first:"]
    for row in rows.rows_of(db, experiment, numbers):
        failures = "; ".join(_failure(each) for each in row.metrics.values() if each.outcome in ("failed", "errored"))
        which = f" (repetition {row.repetition})" if experiment.repetitions > 1 else ""
        lines.append(f"  {row.example.id}{which} {shorten(row.example.query_text, 60)!r}: {failures}")
    return lines


def _failure(metric: MetricResult) -> str:
    what = "errored" if metric.outcome == "errored" else f"= {metric.value!r}"
    reason = " ".join((metric.error or metric.reason or "").split())
    return f"{metric.key} {what}" + (f" ({shorten(reason, 160)})" if reason else "")
