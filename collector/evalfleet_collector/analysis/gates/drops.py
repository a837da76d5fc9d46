"""Judges `max_drop`: how much worse than its baseline an experiment may be."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evalfleet_collector.analysis.baselines import covers_half
from evalfleet_collector.analysis.comparison.changes import worst_regressions
from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Pairing
from evalfleet_collector.analysis.gates.rules import (
    FIRST_OFFENDERS,
    errored_items,
    meets,
    scale_of,
    withhold_pass,
)
from evalfleet_collector.analysis.summary.corpora import corpus_bounds, corpus_scores
from evalfleet_collector.analysis.summary.models import Offender, RuleResult
from evalfleet_collector.analysis.summary.values import ABSENT, ERRORED, Metric, MetricValues, Positions
from evalfleet_collector.formatting import beside, counted, figure, interval
from evalfleet_collector.stats.intervals import ALPHA, Integers
from evalfleet_collector.stats.paired import Estimate, most_significant_loss, paired_mean
from evalfleet_collector.stats.units import Units
from evalfleet_shared.json_values import shorten

_FIX = "To start afresh, run once without this rule, or choose another baseline."


@dataclass(frozen=True)
class _Comparable:
    """The examples that the baseline scored, and that the candidate scored or errored on."""

    in_base: Positions
    in_candidate: Positions
    units: Units
    candidate: MetricValues  # in which the other examples have no outcome

    @classmethod
    def of(cls, pairing: Pairing, paired: PairedMetric) -> "_Comparable":
        before, after = paired.base.values, paired.candidate.values
        attempted = after.scored_examples() | after.examples_with(ERRORED)
        wanted = before.scored_examples()[pairing.in_base] & attempted[pairing.in_candidate]
        positions = pairing.in_candidate[wanted]
        outcomes = np.full_like(after.outcomes, ABSENT)
        outcomes[positions] = after.outcomes[positions]
        return cls(pairing.in_base[wanted], positions, pairing.units.take(wanted), replace(after, outcomes=outcomes))


def judge_drop(result: RuleResult, estimate: Estimate, sign: int, rules: int) -> None:
    """Fills in the result. `sign` turns a difference into a gain; the interval is corrected for `rules` of them."""
    alpha, tolerance = ALPHA / rules, result.bar
    drop = -sign * estimate.delta + 0.0
    low, high = sorted(-sign * end + 0.0 for end in estimate.interval(alpha))
    result.observed, result.bounds = drop, (low, high)
    scores = f"{figure(estimate.base)} to {figure(estimate.candidate)} over {counted(estimate.pairs, 'example')}"
    if clusters := estimate.units.clusters:
        scores += f" in {counted(clusters, 'cluster')}"
    is_untestable = clusters and not _can_show_a_drop(estimate.units, alpha)
    dropped = f"Worse by {beside(drop, tolerance)}, interval {interval((low, high))}: {scores}."
    if low > tolerance:
        result.verdict, result.message = "fail", dropped
    elif (tolerance or is_untestable) and not meets(drop, tolerance, higher_is_better=False):
        result.verdict, result.examples_needed = "inconclusive", estimate.pairs_needed(drop - tolerance, alpha)
        needed = f"{result.examples_needed:,} examples"
        if clusters:  # more rows of the same clusters would not do
            needed += f" in {math.ceil(result.examples_needed * clusters / estimate.pairs):,} clusters"
        result.message = f"{dropped} If that holds, about {needed} would settle it."
    else:
        change = f"{'Worse' if drop > 0 else 'Better'} by {figure(abs(drop))}" if drop else "No change"
        loss = "drop" if sign > 0 else "rise"
        caveat = f"A {loss} of up to {figure(high)} is not ruled out." if high > 0 else f"Any {loss} is ruled out."
        result.verdict, result.message = "pass", f"{change}: {scores}. {caveat}"


def _can_show_a_drop(units: Units, alpha: float) -> bool:
    """Returns whether a fall from pass to fail in every unit would be significant."""
    return paired_mean(np.ones(units.examples), np.zeros(units.examples), 1, units).p_value < alpha


def judge_against_baseline(
    result: RuleResult, metric: Metric, values: MetricValues, pairing: Pairing, rules: int
) -> Integers | None:
    """Fills in the result, which starts as inconclusive. The experiment has `rules` of this kind.

    Returns the errored items, where it is they that keep it from passing.
    """
    db, baseline = pairing.db, pairing.base
    if result.metric not in pairing.base_metrics:
        failed_step = pairing.base_metrics.get(metric.step)
        if failed_step and failed_step.info.kind == "unknown" and failed_step.sample is None:
            result.message = f"It cannot be compared with {baseline.id}, where {metric.step} scored nothing. {_FIX}"
        else:
            result.verdict, result.message = "skipped", f"The baseline, {baseline.id}, does not have this metric."
        return None
    paired = pairing.pair(values)
    comparable = _Comparable.of(pairing, paired)
    cause = (
        paired.mismatch
        or _other_measure(result, metric, pairing, paired)
        or _little_overlap(pairing, paired, comparable)
    )
    estimate = None if cause else paired.corpus_estimate(db) if result.corpus else paired.estimate()
    if estimate is None:
        result.message = f"It cannot be compared with {baseline.id}: {cause or 'no example is scored in both'}. {_FIX}"
        return None
    judge_drop(result, estimate, paired.sign, rules)
    passes_without_errors = result.verdict == "pass"
    if len(errored := errored_items(comparable.candidate)):
        if result.corpus:
            extremes = _corpus_extremes(pairing, paired, comparable, estimate)
        else:
            extremes = _mean_extremes(paired, comparable)
        if result.verdict != "fail" and values.info.errors_hide_worst:
            withhold_pass(result, len(errored))
        else:
            _allow_for_errors(result, extremes, len(errored), rules)
    if left_out := len(values.values) - len(comparable.in_base):
        result.message += f" Left out, as not scored in both: {counted(left_out, 'example')}."
    if result.verdict == "pass":
        return None
    if passes_without_errors:
        return errored
    result.offenders = [
        Offender(
            item=worse.candidate_item,
            example_id=worse.example_id,
            repetition=worse.candidate_item % pairing.candidate.repetitions,
            value=worse.candidate,
            baseline_value=worse.base,
            label=worse.candidate_label and shorten(worse.candidate_label),
            baseline_label=worse.base_label and shorten(worse.base_label),
            reason=worse.reason and shorten(worse.reason),
        )
        for worse in worst_regressions(db, paired, FIRST_OFFENDERS)
    ]
    return None


def _other_measure(result: RuleResult, metric: Metric, pairing: Pairing, paired: PairedMetric) -> str | None:
    """Returns why one key names two different measures, if it does."""
    if result.corpus and not paired.same_corpus_score:
        return "the two corpus scores are computed differently"
    before, after = pairing.base_metrics[metric.key].info, metric.info
    ends = (before.low, before.high, after.low, after.high)
    if None not in ends and ends[:2] != ends[2:]:
        return f"its scale was {before.low:g} to {before.high:g} there, and is {after.low:g} to {after.high:g} here"
    return None


def _little_overlap(pairing: Pairing, paired: PairedMetric, comparable: _Comparable) -> str | None:
    before, after, shared = pairing.base.example_count, pairing.candidate.example_count, len(pairing.in_base)
    if not covers_half(shared, min(before, after)):
        return f"they share only {counted(shared, 'example')}, of its {before:,} and this run's {after:,}"
    if not covers_half(shared - (replaced := edits_of(pairing).replaced), min(before, after)):
        return f"{replaced:,} of the {shared:,} shared ids name other examples there, as row numbers would"
    # A user's function may give a metric for only some examples, and the others do not count.
    expected = int((paired.base.values.outcomes[pairing.in_base] != ABSENT).any(axis=1).sum())
    if not covers_half(len(comparable.in_base), expected):
        return f"only {len(comparable.in_base):,} of the {expected:,} shared examples have a score in both"
    return None


class _Extremes(NamedTuple):
    """What the errored items could make of the difference. Its sign is set so that higher is better."""

    best: Estimate
    worst: Estimate
    most_significant: Estimate


def _allow_for_errors(result: RuleResult, extremes: _Extremes, errored: int, rules: int) -> None:
    """Makes the result inconclusive, unless its verdict stands whatever the errored items would have scored."""
    least, most = (beside(-end.delta, result.bar) for end in (extremes.best, extremes.worst))
    result.message += f" With the {errored:,} that errored anywhere on the scale, the drop would be {least} to {most}."
    for extreme in [extremes.worst, extremes.most_significant] if result.verdict == "pass" else [extremes.best]:
        judge_drop(trial := result.model_copy(), extreme, 1, rules)
        if result.verdict not in (trial.verdict, "inconclusive"):
            result.verdict, result.message = "inconclusive", f"{result.message} That could change the verdict."


def _mean_extremes(paired: PairedMetric, comparable: _Comparable) -> _Extremes:
    before, after = paired.base.values, comparable.candidate.of_examples(comparable.in_candidate)
    ends = paired.sign * np.array([*scale_of(before), *scale_of(paired.candidate.values)])
    base, errored = paired.sign * before.example_means()[comparable.in_base], after.outcomes == ERRORED
    lowest, highest = (
        np.nanmean(np.where(errored, end, paired.sign * after.values), axis=1) for end in (ends.min(), ends.max())
    )
    binary = all(side.kind == "boolean" and side.values.shape[1] == 1 for side in (before, after))
    return _Extremes(
        paired_mean(base, highest, paired.span, comparable.units),
        paired_mean(base, lowest, paired.span, comparable.units),
        most_significant_loss(base, lowest, highest, paired.span, binary, comparable.units),
    )


def _corpus_extremes(pairing: Pairing, paired: PairedMetric, comparable: _Comparable, observed: Estimate) -> _Extremes:
    db, after = pairing.db, comparable.candidate
    [base] = corpus_scores(db, pairing.base, paired.base.values.info, [np.sort(comparable.in_base)])
    [scored] = corpus_scores(db, pairing.candidate, after.info, [np.sort(comparable.in_candidate)])
    assert base and scored  # there is an estimate
    scored.score = observed.candidate  # in which each example weighs the same
    lowest, highest = corpus_bounds(db, pairing.candidate, after, scored)
    deltas = (highest - base.score, lowest - base.score)
    best, worst = (replace(observed, delta=delta, centre=delta) for delta in deltas)
    return _Extremes(best, worst, worst)
