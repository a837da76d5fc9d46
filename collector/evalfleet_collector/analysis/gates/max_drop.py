"""Judges the `max_drop` rule, which says how much worse than its baseline an experiment may be."""

from evalfleet_collector.analysis.comparison.pairing import line_up, mismatch, pair
from evalfleet_collector.analysis.comparison.regressions import worst_regressions
from evalfleet_collector.analysis.gates.thresholds import meets
from evalfleet_collector.analysis.summary.models import Offender, RuleResult
from evalfleet_collector.analysis.summary.values import MetricValues, metrics_of, values_of
from evalfleet_collector.formatting import beside, counted, figure, interval
from evalfleet_collector.stats.intervals import ALPHA
from evalfleet_collector.stats.paired import Estimate
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import shorten

FIRST_OFFENDERS = 5
_FIX = "To start afresh, run once without this rule, or choose another baseline."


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
    elif tolerance and not meets(drop, tolerance, higher_is_better=False):
        result.verdict, result.examples_needed = "inconclusive", estimate.pairs_needed(drop - tolerance, alpha)
        result.message = f"{dropped} If that holds, about {result.examples_needed:,} examples would settle it."
    else:
        change = f"{'Worse' if drop > 0 else 'Better'} by {figure(abs(drop))}" if drop else "No change"
        caveat = f"A drop of up to {figure(high)} is not ruled out." if high > 0 else "Any drop is ruled out."
        result.verdict, result.message = "pass", f"{change}: {scores}. {caveat}"


class DropRules:
    """An experiment's `max_drop` rules, which share a baseline and a correction."""

    def __init__(self, db: Database, experiment: Experiment, baseline: Experiment, rules: int) -> None:
        self._db, self._experiment, self._baseline, self._rules = db, experiment, baseline, rules
        self._pairing, self._baseline_metrics = line_up(db, baseline, experiment), metrics_of(db, baseline)

    def judge(self, result: RuleResult, after: MetricValues) -> None:
        """Fills in the result, which starts as inconclusive."""
        db, baseline = self._db, self._baseline
        if result.metric not in self._baseline_metrics:
            result.verdict, result.message = "skipped", f"The baseline, {baseline.id}, does not have this metric."
            return
        before = values_of(db, baseline, self._baseline_metrics[result.metric])
        cause = mismatch(before, after)
        if result.corpus and before.info.corpus != after.info.corpus:
            cause = "the two corpus scores are computed differently"
        paired = pair(self._pairing, (baseline, before), (self._experiment, after))
        estimate = None if cause else paired.corpus_estimate(db) if result.corpus else paired.estimate()
        if estimate is None:
            cause = cause or "no example is scored in both"
            result.message = f"It cannot be compared with {baseline.id}: {cause}. {_FIX}"
            return
        judge_drop(result, estimate, paired.sign, self._rules)
        if unpaired := len(after.values) - paired.pairs:
            result.message += f" Left out, as not scored in both: {counted(unpaired, 'example')}."
        if result.verdict != "pass":
            result.offenders = [
                Offender(
                    item=worse.candidate_item,
                    example_id=worse.example_id,
                    repetition=worse.candidate_item % self._experiment.repetitions,
                    value=worse.candidate,
                    baseline_value=worse.base,
                    reason=worse.reason and shorten(worse.reason),
                )
                for worse in worst_regressions(db, paired, FIRST_OFFENDERS)
            ]
