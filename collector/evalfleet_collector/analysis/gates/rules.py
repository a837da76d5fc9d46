"""Judges one rule: a fixed threshold, or how much worse than its baseline an experiment may be."""

import math

import numpy as np

from evalfleet_collector.analysis.comparison.changes import worst_regressions
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.summary.models import MetricSummary, Offender, RuleResult, Verdict
from evalfleet_collector.analysis.summary.values import ABSENT, ERRORED, FAILED, PASSED, MetricValues
from evalfleet_collector.formatting import beside, counted, figure, interval, percent
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import ALPHA, Integers
from evalfleet_collector.stats.paired import Estimate
from evalfleet_shared.json_values import shorten

FIRST_OFFENDERS = 5
_FIX = "To start afresh, run once without this rule, or choose another baseline."


def _meets(value: float, threshold: float, higher_is_better: bool = True) -> bool:
    """Allows for rounding, by which a mean of tenths can miss its threshold."""
    return math.isclose(value, threshold, rel_tol=1e-12) or (value > threshold) == higher_is_better


def judge_threshold(result: RuleResult, metric: MetricValues, summary: MetricSummary) -> Integers | None:
    """Fills in the result, which starts as inconclusive. Returns the items that count against it, the worst first."""
    # Items that errored are tried at both ends of the scale.
    if result.rule == "pass_rate":
        return _judge_pass_rate(result, metric)
    if summary.mean is None:
        result.message = "No item has a number for it."
        return None
    if result.rule == "mean":
        observed = summary.corpus.score if result.corpus and summary.corpus else summary.mean
        return _judge_mean(result, metric, summary, observed)
    return _judge_every_item(result, metric, summary)


def _judge_pass_rate(result: RuleResult, metric: MetricValues) -> Integers | None:
    if not metric.can_pass:
        result.message = "It neither passes nor fails. Give it a threshold, or gate its mean."
        return None
    total, counts = metric.outcomes.size, np.bincount(metric.outcomes.ravel(), minlength=PASSED + 1).tolist()
    rate, at_best = counts[PASSED] / total, (counts[PASSED] + counts[ERRORED]) / total
    result.observed, result.bounds = rate, (rate, at_best)
    result.verdict = _verdict(result.bounds, result.bar, higher_is_better=True)
    result.message = f"{counts[PASSED]:,}/{total:,} passed ({percent(rate)})."
    if counts[ERRORED] and result.verdict != "pass":
        result.message += f" Had the {counts[ERRORED]:,} that errored passed, it would be {percent(at_best)}."
    if counts[ABSENT]:
        result.message += f" {counted(counts[ABSENT], 'item')} had no result."
    return np.concatenate([np.flatnonzero(metric.outcomes == FAILED), errored_items(metric)])


def _judge_mean(result: RuleResult, metric: MetricValues, summary: MetricSummary, observed: float) -> Integers:
    threshold, (low, high) = result.bar, (0, 100) if result.corpus else _scale(metric)
    share = summary.errored / (summary.scored + summary.errored)
    bounds = (observed + (low - observed) * share, observed + (high - observed) * share)
    result.observed, result.bounds = observed, bounds
    result.verdict = _verdict(bounds, threshold, metric.info.higher_is_better)
    result.message = f"{beside(observed, threshold)} over {summary.scored:,}/{metric.outcomes.size:,} items."
    if summary.errored:
        result.message += f" With the {summary.errored:,} that errored anywhere from {low:g} to {high:g},"
        result.message += f" it would be {beside(bounds[0], threshold)} to {beside(bounds[1], threshold)}."
    if result.verdict == "fail":
        return _misses(metric, threshold / 100 if result.corpus else threshold)
    return errored_items(metric)


def _judge_every_item(result: RuleResult, metric: MetricValues, summary: MetricSummary) -> Integers:
    higher = metric.info.higher_is_better
    result.observed = worst = float(np.nanmin(metric.values) if higher else np.nanmax(metric.values))
    scored = f"{summary.scored:,}/{metric.outcomes.size:,} scored items"
    if len(misses := _misses(metric, result.bar)):
        fell = f"{len(misses):,} of {scored} fell {'short' if higher else 'over'}"
        result.verdict, result.message = "fail", f"{fell}; the worst is {beside(worst, result.bar)}."
        return misses
    result.verdict, result.message = "pass", f"The worst of {scored} is {figure(worst)}."
    if summary.errored and _verdict(_scale(metric), result.bar, higher) != "pass":
        result.verdict = "inconclusive"
        result.message += f" The {summary.errored:,} that errored could be worse."
    elif summary.errored and (metric.info.low if higher else metric.info.high) is None:
        result.message += f" The {summary.errored:,} that errored would pass anywhere in the observed range."
    return errored_items(metric)


def _verdict(bounds: Interval, threshold: float, higher_is_better: bool) -> Verdict:
    met = [_meets(end, threshold, higher_is_better) for end in bounds]
    return "pass" if all(met) else "inconclusive" if any(met) else "fail"


def _scale(metric: MetricValues) -> Interval:
    """Returns the ends of the scale or, where it has none, of the observed range."""
    low = np.nanmin(metric.values) if metric.info.low is None else metric.info.low
    high = np.nanmax(metric.values) if metric.info.high is None else metric.info.high
    return float(low), float(high)


def errored_items(metric: MetricValues) -> Integers:
    return np.flatnonzero(metric.outcomes == ERRORED)


def _misses(metric: MetricValues, threshold: float) -> Integers:
    """Returns the items that miss the threshold, the worst first."""
    margins = (metric.values.ravel() - threshold) * (1 if metric.info.higher_is_better else -1)
    misses = np.flatnonzero(margins < -1e-12 * abs(threshold))
    return misses[np.argsort(margins[misses], kind="stable")]


def judge_drop(result: RuleResult, estimate: Estimate, sign: int, rules: int) -> None:
    """Fills in the result. `sign` turns a difference into a gain; the interval is corrected for `rules` of them."""
    alpha, tolerance = ALPHA / rules, result.bar
    drop = -sign * estimate.delta + 0.0
    low, high = sorted(-sign * end + 0.0 for end in estimate.interval(alpha))
    result.observed, result.bounds = drop, (low, high)
    scores = f"{figure(estimate.base)} to {figure(estimate.candidate)} over {counted(estimate.pairs, 'example')}"
    dropped = f"Worse by {beside(drop, tolerance)}, interval {interval((low, high))}: {scores}."
    if low > tolerance:
        result.verdict, result.message = "fail", dropped
    elif tolerance and not _meets(drop, tolerance, higher_is_better=False):
        result.verdict, result.examples_needed = "inconclusive", estimate.pairs_needed(drop - tolerance, alpha)
        result.message = f"{dropped} If that holds, about {result.examples_needed:,} examples would settle it."
    else:
        change = f"{'Worse' if drop > 0 else 'Better'} by {figure(abs(drop))}" if drop else "No change"
        caveat = f"A drop of up to {figure(high)} is not ruled out." if high > 0 else "Any drop is ruled out."
        result.verdict, result.message = "pass", f"{change}: {scores}. {caveat}"


def judge_against_baseline(result: RuleResult, metric: MetricValues, pairing: Pairing, rules: int) -> None:
    """Fills in the result, which starts as inconclusive. The experiment has `rules` of this kind."""
    db, baseline = pairing.db, pairing.base
    if result.metric not in pairing.base_metrics:
        result.verdict, result.message = "skipped", f"The baseline, {baseline.id}, does not have this metric."
        return
    paired = pairing.pair(metric)
    cause = paired.mismatch
    if result.corpus and not paired.same_corpus_score:
        cause = "the two corpus scores are computed differently"
    estimate = None if cause else paired.corpus_estimate(db) if result.corpus else paired.estimate()
    if estimate is None:
        cause = cause or "no example is scored in both"
        result.message = f"It cannot be compared with {baseline.id}: {cause}. {_FIX}"
        return
    judge_drop(result, estimate, paired.sign, rules)
    if unpaired := len(metric.values) - paired.pairs:
        result.message += f" Left out, as not scored in both: {counted(unpaired, 'example')}."
    if result.verdict != "pass":
        result.offenders = [
            Offender(
                item=worse.candidate_item,
                example_id=worse.example_id,
                repetition=worse.candidate_item % pairing.candidate.repetitions,
                value=worse.candidate,
                baseline_value=worse.base,
                reason=worse.reason and shorten(worse.reason),
            )
            for worse in worst_regressions(db, paired, FIRST_OFFENDERS)
        ]
