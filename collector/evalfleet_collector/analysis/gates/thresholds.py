"""The rules that hold a metric to a fixed bar. Items that were not measured are tried at both ends."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.summary.models import MetricSummary, Verdict
from evalfleet_collector.analysis.summary.values import ABSENT, ERRORED, FAILED, PASSED, MetricValues
from evalfleet_collector.formatting import beside, counted, figure, percent
from evalfleet_collector.stats import Interval


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    observed: float | None = None
    bounds: Interval | None = None
    offending: NDArray[np.int64] | None = None  # item numbers, the most telling first


def meets(value: float, bar: float, higher_is_better: bool = True) -> bool:
    """A mean of tenths can miss its bar by a rounding error."""
    return math.isclose(value, bar, rel_tol=1e-12) or (value > bar) == higher_is_better


def pass_rate(found: MetricValues, bar: float) -> Finding:
    total, counts = found.outcomes.size, np.bincount(found.outcomes.ravel(), minlength=PASSED + 1).tolist()
    if not found.can_pass:
        return Finding("inconclusive", "It neither passes nor fails. Give it a threshold, or gate its mean.")
    bounds = (counts[PASSED] / total, (counts[PASSED] + counts[ERRORED]) / total)
    verdict = _verdict(bounds, bar, higher_is_better=True)
    message = f"{counts[PASSED]:,}/{total:,} passed ({percent(bounds[0])})."
    if counts[ERRORED] and verdict != "pass":
        message += f" Had the {counts[ERRORED]:,} that errored passed, it would be {percent(bounds[1])}."
    if counts[ABSENT]:
        message += f" {counted(counts[ABSENT], 'item')} had no result."
    offending = np.concatenate([np.flatnonzero(found.outcomes == outcome) for outcome in (FAILED, ERRORED)])
    return Finding(verdict, message, bounds[0], bounds, offending)


def mean(found: MetricValues, summary: MetricSummary, bar: float, of_corpus: bool) -> Finding:
    observed = summary.corpus.score if of_corpus and summary.corpus else summary.mean
    if observed is None:
        return _no_numbers()
    low, high = (0, 100) if of_corpus else _ends(found)
    share = summary.errored / (summary.scored + summary.errored)
    bounds = (observed + (low - observed) * share, observed + (high - observed) * share)
    verdict = _verdict(bounds, bar, found.info.higher_is_better)
    message = f"{beside(observed, bar)} over {summary.scored:,}/{found.outcomes.size:,} items."
    if summary.errored:
        message += (
            f" With the {summary.errored:,} that errored anywhere from {low:g} to {high:g},"
            f" it would be {beside(bounds[0], bar)} to {beside(bounds[1], bar)}."
        )
    short = _short_of(found, bar / 100 if of_corpus else bar)
    return Finding(verdict, message, observed, bounds, short if verdict == "fail" else errored_items(found))


def every_item(found: MetricValues, summary: MetricSummary, bar: float) -> Finding:
    higher = found.info.higher_is_better
    worst = summary.min if higher else summary.max
    if worst is None:
        return _no_numbers()
    scored = f"{summary.scored:,}/{found.outcomes.size:,} scored items"
    if len(short := _short_of(found, bar)):
        message = f"{len(short):,} of {scored} fell {'short' if higher else 'over'}; the worst is {beside(worst, bar)}."
        return Finding("fail", message, worst, offending=short)
    message = f"The worst of {scored} is {figure(worst)}."
    if summary.errored and _verdict(_ends(found), bar, higher) != "pass":
        message += f" The {summary.errored:,} that errored could be worse."
        return Finding("inconclusive", message, worst, offending=errored_items(found))
    if summary.errored and (found.info.low if higher else found.info.high) is None:
        message += f" The {summary.errored:,} that errored would pass anywhere in the observed range."
    return Finding("pass", message, worst)


def _no_numbers() -> Finding:
    return Finding("inconclusive", "No item has a number for it.")


def _verdict(bounds: Interval, bar: float, higher_is_better: bool) -> Verdict:
    met = [meets(end, bar, higher_is_better) for end in bounds]
    return "pass" if all(met) else "inconclusive" if any(met) else "fail"


def _ends(found: MetricValues) -> Interval:
    """Of the scale or, where it has none, of the observed range."""
    low = np.nanmin(found.values) if found.info.low is None else found.info.low
    high = np.nanmax(found.values) if found.info.high is None else found.info.high
    return float(low), float(high)


def errored_items(found: MetricValues) -> NDArray[np.int64]:
    return np.flatnonzero(found.outcomes == ERRORED)


def _short_of(found: MetricValues, bar: float) -> NDArray[np.int64]:
    """The worst first."""
    margins = (found.values.ravel() - bar) * (1 if found.info.higher_is_better else -1)
    short = np.flatnonzero(margins < -1e-12 * abs(bar))
    return short[np.argsort(margins[short], kind="stable")]
