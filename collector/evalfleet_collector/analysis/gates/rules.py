"""Judges a rule with a fixed threshold: `mean`, `pass_rate` or `min`."""

import math

import numpy as np

from evalfleet_collector.analysis.summary.corpora import corpus_bounds
from evalfleet_collector.analysis.summary.models import MetricSummary, RuleResult, Verdict
from evalfleet_collector.analysis.summary.values import ABSENT, ERRORED, FAILED, PASSED, MetricValues
from evalfleet_collector.formatting import beside, counted, percent
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Integers
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.records.metrics import MetricInfo

FIRST_OFFENDERS = 5
_NO_LIMIT = "could have any value, so it cannot pass. `resume --retry-errors` runs them again."


def meets(value: float, threshold: float, higher_is_better: bool = True) -> bool:
    """Allows for rounding, by which a mean of tenths can miss its threshold."""
    return math.isclose(value, threshold, rel_tol=1e-12) or (value > threshold) == higher_is_better


def judge_threshold(
    db: Database, experiment: Experiment, result: RuleResult, metric: MetricValues, summary: MetricSummary
) -> Integers | None:
    """Fills in the result, which starts as inconclusive. Returns the items that count against it, the worst first.

    Errored items are tried at both ends of the scale.
    """
    if result.rule == "pass_rate":
        return _judge_pass_rate(result, metric)
    if summary.mean is None:
        result.message = "No item has a number for it."
        return None
    if result.rule == "mean":
        return _judge_mean(db, experiment, result, metric, summary, summary.mean)
    return _judge_every_item(result, metric, summary)


def _judge_pass_rate(result: RuleResult, metric: MetricValues) -> Integers | None:
    if not metric.can_pass:
        result.message = "It neither passes nor fails. Give it a threshold, or gate its mean."
        return None
    total, counts = metric.outcomes.size, np.bincount(metric.outcomes.ravel(), minlength=PASSED + 1).tolist()
    rate, at_best = counts[PASSED] / total, (counts[PASSED] + counts[ERRORED]) / total
    result.observed, result.bounds = rate, (rate, at_best)
    result.verdict = _verdict(result.bounds, result.bar, higher_is_better=True)
    result.message = f"{counts[PASSED]:,}/{total:,} passed ({percent(rate, result.bar)})."
    if counts[ERRORED] and result.verdict != "pass":
        result.message += (
            f" Had the {counts[ERRORED]:,} that errored passed, it would be {percent(at_best, result.bar)}."
        )
    if counts[ABSENT]:
        result.message += f" {counted(counts[ABSENT], 'item')} had no result."
    return np.concatenate([np.flatnonzero(metric.outcomes == FAILED), errored_items(metric)])


def _judge_mean(
    db: Database, experiment: Experiment, result: RuleResult, metric: MetricValues, summary: MetricSummary, mean: float
) -> Integers:
    threshold, (low, high) = result.bar, scale_of(metric)
    if result.corpus and summary.corpus:
        observed, low, high = summary.corpus.score, 0, scorer_of(metric.info).span
        bounds = corpus_bounds(db, experiment, metric, summary.corpus)
    else:
        observed, share = mean, len(errored_items(metric)) / int((metric.outcomes >= ERRORED).sum())
        bounds = (mean + (low - mean) * share, mean + (high - mean) * share)
    result.observed, result.bounds = observed, bounds
    result.verdict = _verdict(bounds, threshold, metric.info.higher_is_better)
    result.message = f"{beside(observed, threshold)} over {summary.scored:,}/{metric.outcomes.size:,} items."
    if summary.errored and metric.info.errors_hide_worst:
        result.bounds = None
        withhold_pass(result, summary.errored)
    elif summary.errored:
        result.message += f" With the {summary.errored:,} that errored anywhere from {low:g} to {high:g},"
        result.message += f" it would be {beside(bounds[0], threshold)} to {beside(bounds[1], threshold)}."
    if result.verdict == "fail":
        return _misses(metric, threshold / high if result.corpus else threshold)
    return errored_items(metric)


def _judge_every_item(result: RuleResult, metric: MetricValues, summary: MetricSummary) -> Integers:
    higher = metric.info.higher_is_better
    result.observed = worst = float(np.nanmin(metric.values) if higher else np.nanmax(metric.values))
    scored = f"{summary.scored:,}/{metric.outcomes.size:,} scored items"
    if len(misses := _misses(metric, result.bar)):
        fell = f"{len(misses):,} of {scored} {'fell short' if higher else 'went over'}"
        result.verdict, result.message = "fail", f"{fell}; the worst is {beside(worst, result.bar)}."
        return misses
    result.verdict, result.message = "pass", f"The worst of {scored} is {beside(worst, result.bar)}."
    if summary.errored and metric.info.errors_hide_worst:
        withhold_pass(result, summary.errored)
    elif summary.errored and _verdict(scale_of(metric), result.bar, higher) != "pass":
        result.verdict = "inconclusive"
        result.message += f" The {summary.errored:,} that errored could be worse."
    elif summary.errored and (metric.info.low if higher else metric.info.high) is None:
        result.message += f" The {summary.errored:,} that errored would pass anywhere in the observed range."
    return errored_items(metric)


def withhold_pass(result: RuleResult, errored: int) -> None:
    """An item that timed out is slower than any that was scored, so the observed range says nothing of it."""
    if result.verdict != "fail":
        result.verdict, result.message = "inconclusive", f"{result.message} The {errored:,} that errored {_NO_LIMIT}"


def _verdict(bounds: Interval, threshold: float, higher_is_better: bool) -> Verdict:
    met = [meets(end, threshold, higher_is_better) for end in bounds]
    return "pass" if all(met) else "inconclusive" if any(met) else "fail"


def scale_of(metric: MetricValues) -> Interval:
    """Returns the ends of the scale or, where it has none, of the observed range."""
    low = np.nanmin(metric.values) if metric.info.low is None else metric.info.low
    high = np.nanmax(metric.values) if metric.info.high is None else metric.info.high
    return float(low), float(high)


def errored_items(metric: MetricValues) -> Integers:
    return np.flatnonzero(metric.outcomes == ERRORED)


def corpus_name(info: MetricInfo) -> str:
    return scorer_of(info).name if info.corpus else "corpus"


def _misses(metric: MetricValues, threshold: float) -> Integers:
    """Returns the items that miss the threshold, the worst first."""
    margins = (metric.values.ravel() - threshold) * (1 if metric.info.higher_is_better else -1)
    misses = np.flatnonzero(margins < -1e-12 * abs(threshold))
    return misses[np.argsort(margins[misses], kind="stable")]
