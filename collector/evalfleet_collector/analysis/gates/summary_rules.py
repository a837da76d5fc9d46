"""Judges a rule on a summary evaluator's metric, which is one value for the whole experiment and has no interval."""

import math
from collections.abc import Iterator, Mapping, Sequence

from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.gates.rules import meets
from evalfleet_collector.analysis.summary.models import RuleResult, Summary, SummaryMetric
from evalfleet_collector.formatting import beside, counted, figure, threshold
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import count_answers
from evalfleet_shared.json_values import shorten
from evalfleet_shared.spec.experiment import GateRule

_MOST = 0.9  # of each side's examples must be shared, since the value cannot be taken again over those alone
_AFRESH = "To start afresh, run once without this rule, or choose another baseline."


def pending_results(rule: GateRule, metric: SummaryMetric) -> Iterator[RuleResult]:
    """Yields an inconclusive result for each threshold that the rule sets."""
    side = "at least" if metric.higher_is_better else "at most"
    for kind in ("mean", "pass_rate", "min", "max_drop"):
        if (bar := getattr(rule, kind)) is None:
            continue
        titles = {
            "pass_rate": f"pass rate at least {bar * 100:.10g}%",
            "max_drop": f"overall drop at most {threshold(bar)}" if bar else "no overall drop",
        }
        title = f"{rule.metric}: {titles.get(kind, f'overall value {side} {threshold(bar)}')}"
        yield RuleResult(metric=rule.metric, rule=kind, bar=bar, title=title, verdict="inconclusive", message="")


def has_a_number(result: RuleResult, metric: SummaryMetric) -> bool:
    """Says why in the result, if the rule cannot be judged."""
    if cause := _why_no_number(metric):
        result.message = f"It has no number: {cause}."
    elif result.rule == "pass_rate":
        result.message = "It is one value, which has no pass rate. Gate it with `mean`; true counts as 1."
    return not result.message


def judge_value(result: RuleResult, metric: SummaryMetric) -> None:
    """Judges `mean` or `min`, which are the same for one value."""
    result.observed = value = float(metric.value)
    result.verdict = "pass" if meets(value, result.bar, metric.higher_is_better) else "fail"
    result.message = f"It is {beside(value, result.bar)}."


def judge_overall_drop(result: RuleResult, metric: SummaryMetric, pairing: Pairing) -> list[str]:
    """Judges `max_drop` by the plain difference. Returns the reasons to doubt the verdict."""
    baseline = pairing.base
    stored = Summary.model_validate_json(baseline.summary).summary_metrics if baseline.summary else {}
    # An evaluator that raised may have left its error under its own name, and not under this key.
    failures = (each for key, each in stored.items() if each.error and key == metric.evaluator)
    if (before := stored.get(result.metric) or next(failures, None)) is None:
        if result.metric in pairing.base_metrics:
            result.message = f"It cannot be compared with {baseline.id}, where each item has this metric. {_AFRESH}"
        else:
            result.verdict, result.message = "skipped", f"The baseline, {baseline.id}, does not have this metric."
        return []
    if cause := _why_no_number(before) or _mismatch(before, metric, pairing):
        result.message = f"It cannot be compared with {baseline.id}: {cause}. {_AFRESH}"
        return []
    old, new = float(before.value), float(metric.value)
    drop = 0.0 if math.isclose(old, new, rel_tol=1e-12) else (old - new) * (1 if metric.higher_is_better else -1)
    is_tolerated = drop <= result.bar or math.isclose(drop, result.bar, rel_tol=1e-9)
    result.observed, result.verdict = drop, "pass" if is_tolerated else "fail"
    change = (
        f"Worse by {beside(drop, result.bar)}" if drop > 0 else f"Better by {figure(-drop)}" if drop else "No change"
    )
    result.message = f"{change}: {figure(old)} to {figure(new)}. It is one value on each side, so there is no interval."
    return list(_doubts(result.metric, before, metric, pairing))


def allow_for_errors(result: RuleResult, db: Database, experiment: Experiment) -> None:
    """Nothing bounds what a user's function would have made of the answers that are missing."""
    if result.verdict in ("pass", "fail") and (failed := count_answers(db, experiment)["failed"]):
        result.verdict = "inconclusive"
        result.message += f" But the target failed on {counted(failed, 'item')}, which could change that."
        result.message += " Run those again with `evalfleet resume --retry-errors`."


def unjudged_failures(metrics: Mapping[str, SummaryMetric], rules: Sequence[GateRule]) -> Iterator[str]:
    """Yields a warning for each errored metric that no rule names, since the verdict does not show it."""
    for key, metric in metrics.items():
        if metric.error and all(rule.metric != key for rule in rules):
            yield f"The summary metric {key} errored, and no rule names it: {shorten(metric.error).rstrip('.')}."


def _why_no_number(metric: SummaryMetric) -> str | None:
    if metric.error:
        return f"its summary evaluator failed ({shorten(metric.error).rstrip('.')})"
    if isinstance(metric.value, int | float):
        return None
    given = "no value" if metric.value is None else f"the label {shorten(str(metric.value))!r}"
    return f"its summary evaluator gave {given}"


def _mismatch(before: SummaryMetric, after: SummaryMetric, pairing: Pairing) -> str | None:
    if before.higher_is_better != after.higher_is_better:
        return "higher is better on one side and worse on the other"
    old, new = pairing.base.example_count, pairing.candidate.example_count
    if (shared := len(pairing.in_base) - edits_of(pairing).replaced) < _MOST * max(old, new):
        return f"they share only {counted(shared, 'example')}, of its {old:,} and this run's {new:,}"
    return None


def _doubts(key: str, before: SummaryMetric, after: SummaryMetric, pairing: Pairing) -> Iterator[str]:
    base, candidate = pairing.base, pairing.candidate
    if len(pairing.in_base) < max(base.example_count, candidate.example_count) or base.total != candidate.total:
        yield f"{key} is not over the same items in {base.id}, which may be part of the difference."
    if failed := count_answers(pairing.db, base)["failed"]:
        yield f"The target failed on {counted(failed, 'item')} of {base.id}, which may hide a drop in {key}."
    if before.code_digest and after.code_digest and before.code_digest != after.code_digest:
        yield f"The summary evaluators' code has changed since {base.id}, so {key} may be measured in another way."
