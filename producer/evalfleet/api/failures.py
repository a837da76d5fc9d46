"""Why an experiment did not pass, for `raise_for_status`."""

from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.present import console, transcripts
from evalfleet_collector.present.documents.verdict import verdict_of
from evalfleet_collector.present.text import Quoted, plain
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.texts import query_of
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.metrics import MetricResult

FIRST_OFFENDERS = 5


def failure_reasons(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
    """Returns nothing if it passed. Control codes are escaped, since the lines end up in a terminal or a CI log."""
    return [console.text(reason).plain for reason in _reasons(db, experiment, summary)]


def _reasons(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
    verdict = verdict_of(experiment, summary)
    reasons = [*map(plain, verdict.problems), *(f"  {plain(cause)}" for cause in verdict.causes[:FIRST_OFFENDERS])]
    for rule in verdict.rules:
        if rule.verdict in ("fail", "inconclusive"):
            reasons += [rule.sentence, *(f"  {offender}" for offender in rule.offenders)]
    if summary.status == "completed" and summary.gate is None:
        return _failed_items(db, experiment, summary) + reasons
    return [f"{verdict.headline}. {plain(verdict.lead)}".strip(), *reasons] if summary.exit_code else []


def _failed_items(db: Database, experiment: Experiment, summary: Summary) -> list[str]:
    count, numbers = rows.failed_or_errored_items(db, experiment, FIRST_OFFENDERS)
    if not count:
        fix = "Give evaluate() a gate, give an evaluator a threshold, or return booleans."
        return [] if rows.any_passed(db, experiment) else [f"None of its metrics can pass or fail. {fix}"]
    lines = [f"{count:,}/{summary.items.total:,} items failed or errored. The first:"]
    for row in rows.rows_of(db, experiment, numbers):
        failures = "; ".join(map(_failure, transcripts.failures(row)))
        repetition = f" (repetition {row.repetition})" if experiment.repetitions > 1 else ""
        lines.append(f"  {row.example.id}{repetition} {shorten(query_of(row), 60)!r}: {failures}")
    return lines


def _failure(metric: MetricResult) -> str:
    reason = f" ({Quoted(metric.reason).one_line(160)})" if metric.reason and not metric.error else ""
    return Quoted(transcripts.finding(metric)).one_line(200) + reason
