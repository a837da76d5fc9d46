"""Reads what the store holds of one metric in two experiments, and in the baseline's answers as judged again."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from evalfleet_collector.analysis.comparison.config_diff import scoring_changes
from evalfleet_collector.analysis.comparison.pairing import mismatch_of
from evalfleet_collector.analysis.explanation.alignment import Alignment
from evalfleet_collector.analysis.explanation.observations import Observations, Scorer, Scores
from evalfleet_collector.analysis.explanation.verdicts import other_judges, verdicts_of
from evalfleet_collector.analysis.summary.explanation import Measure
from evalfleet_collector.analysis.summary.models import Usage
from evalfleet_collector.analysis.summary.values import (
    ABSENT,
    ERRORED,
    FAILED,
    PASSED,
    Metric,
    MetricValues,
    Positions,
    cached,
    metrics_of,
    values_of,
)
from evalfleet_collector.stats.effects import Mask
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.paired import differences
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.plan import Provenance


class Rejudged:
    """The hidden experiment that holds some of the baseline's answers, under the same example ids."""

    def __init__(self, aligned: Alignment, experiment: Experiment) -> None:
        self.experiment, strangers = experiment, other_judges(aligned.db, aligned.candidate, experiment)
        metrics = metrics_of(aligned.db, experiment)
        self.metrics = {key: metric for key, metric in metrics.items() if metric.step not in strangers}
        own = {id: position for position, id in enumerate(scans.escaped_ids(aligned.db, experiment))}
        in_base = enumerate(scans.escaped_ids(aligned.db, aligned.base))
        pairs = np.array([(own[id], position) for position, id in in_base if id in own], np.int64).reshape(-1, 2)
        self.positions: Positions = pairs[:, 0]
        self.in_base: Positions = pairs[:, 1]


class MetricReader:
    def __init__(self, aligned: Alignment, metric: Metric, rejudged: Rejudged | None, usages: list[Usage]) -> None:
        """`usages` are those of the two experiments."""
        self._aligned, self._db, self._key, self._usages = aligned, aligned.db, metric.key, usages
        self._rejudged = rejudged if rejudged and metric.key in rejudged.metrics else None
        former = aligned.pairing.base_metrics[metric.key]
        self._step = next(step for step in aligned.candidate.plan.steps if step.key == metric.step)
        self._former_step = next(step for step in aligned.base.plan.steps if step.key == former.step)
        self.before = values_of(self._db, aligned.base, former)
        self.after = values_of(self._db, aligned.candidate, metric)

    def obstacle(self) -> str | None:
        """Returns why the change cannot be split, if it cannot."""
        sides = (self.before, self.after)
        if any(side.kind == "label" and not side.can_pass for side in sides):
            return "its labels neither pass nor fail"
        return mismatch_of(*sides)

    def observations(self, measure: Measure) -> Observations:
        aligned = self._aligned
        before, after = (_in(measure, values) for values in (self.before, self.after))
        regraded = _in(measure, _regraded(self.before, self.after.info)) if measure == "pass_rate" else before
        identical, judged, fresh = self._verdicts
        seen = Observations(
            measure=measure,
            span=after.span if after.span and after.span == before.span else _range_of(before, after),
            units=aligned.units,
            scorer=self._scorer,
            base=self._scores(aligned.of_base, before),
            candidate=self._scores(aligned.of_candidate, after),
            regraded=self._scores(aligned.of_base, regraded).means,
            edited=aligned.edited,
            broken=self._broken,
            identical=identical,
            judged=judged,
            fresh=fresh,
            rejudged=self._rejudged_means(measure),
        )
        if self._step.evaluator != "function" or not _scores_alike_answers_apart(seen):
            return seen
        return self._with_doubt(replace(seen, scorer="variable"))

    def _with_doubt(self, seen: Observations) -> Observations:
        """A function does not say what it read: a fetched context, a trace, a latency or a column may have changed.

        Re-judging gives it the old trace and the old row, so that settles it for the answers that it covers.
        """
        all_changed = replace(seen, identical=np.zeros(len(seen.identical), bool))
        unknown = replace(all_changed, rejudged=np.full(len(seen.rejudged), np.nan))
        if any(source.is_fetched for source in self._aligned.candidate.plan.sources()):
            return unknown
        moved = seen.kept & seen.identical & (differences(seen.regraded, seen.candidate.means) != 0)
        if not moved.any() or self._is_altered or self._was_given_the_same() or self._is_known_to_call_a_model():
            return seen
        if not (checked := moved & ~np.isnan(seen.rejudged)).any():
            return unknown
        return all_changed if differences(seen.rejudged[checked], seen.candidate.means[checked]).any() else seen

    def _was_given_the_same(self) -> bool:
        """Whether the two hold the very same answers and rows, as a rescore does, or two runs of one recorded file."""
        base, candidate = sides = self._aligned.base, self._aligned.candidate
        if all(side.plan.spec.target and side.plan.spec.target.column for side in sides):
            return base.dataset_digest == candidate.dataset_digest
        return (base.parent_pk or base.pk) == (candidate.parent_pk or candidate.pk) or candidate.parent_pk == base.pk

    def changed_settings(self, measure: Measure) -> list[str]:
        """A threshold does not bear on the mean of a number, and one that spells out the default is no change."""
        step, ignored = self._step.key, set[str]()
        if self.after.kind != "boolean" and measure == "mean":
            ignored = {"threshold", "passing"}
        elif self.after.kind != "boolean" and self.before.info.threshold == self.after.info.threshold:
            ignored = {"threshold"}
        models = (f"{step} judged by", f"{step}.judge.model")
        changes = scoring_changes(self._aligned.pairing, step)
        names = ("model" if what in models else what.removeprefix(f"{step}.") for what in changes)
        return [name for name in dict.fromkeys(names) if name not in ignored]

    def calls_a_model(self) -> bool:
        return bool(self._step.models) or (self._step.evaluator == "function" and self._is_known_to_call_a_model())

    def _is_known_to_call_a_model(self) -> bool:
        usage, steps = self._usages[1], self._aligned.candidate.plan.steps
        has_calls = usage.judges.calls > 0 and not any(step.models for step in steps)
        return has_calls or self._step.options.get("path") in usage.uncounted

    def unscored(self) -> Iterator[tuple[int, int]]:
        """Yields the counts of the items that errored and of others with no result, the baseline's first."""
        for side, values in ((self._aligned.base, self.before), (self._aligned.candidate, self.after)):
            errored = (values.outcomes == ERRORED) | _failed_answers(self._db, side)
            yield int(errored.sum()), int(((values.outcomes == ABSENT) & ~errored).sum())

    @cached_property
    def _broken(self) -> Mask:
        aligned = self._aligned
        sides = ((aligned.base, self.before, aligned.of_base), (aligned.candidate, self.after, aligned.of_candidate))
        places = [
            places[((values.outcomes > ERRORED) & _failed_answers(self._db, side)).any(axis=1)]
            for side, values, places in sides
        ]
        return aligned.mask(np.concatenate(places))

    def _scores(self, places: Positions, values: MetricValues) -> Scores:
        spread, means = self._aligned.spread, np.nan_to_num(values.example_means())
        return Scores(self._aligned.mask(places), spread(places, values.measured.mean(axis=1)), spread(places, means))

    @cached_property
    def _is_altered(self) -> bool:
        """Whether its settings differ. What a threshold does is worked out from the baseline's values instead."""
        if self._step.key != self._former_step.key:
            return True
        ignored = (" judged by",) if self.after.kind == "boolean" else (" judged by", ".threshold", ".passing")
        return any(not what.endswith(ignored) for what in scoring_changes(self._aligned.pairing, self._step.key))

    @cached_property
    def _scorer(self) -> Scorer:
        steps = (self._step, self._former_step)
        if any(step.models for step in steps):
            return "variable"
        if any(step.evaluator == "function" for step in steps):
            return "variable" if self._is_altered or self._function_may_differ() else "fixed"
        return "altered" if self._is_altered else "fixed"

    def _function_may_differ(self) -> bool:
        """The digest is of all the code, and calls are counted by model, so neither can be tied to one function."""
        sides = (self._aligned.base, self._aligned.candidate)
        old, new = ((side.plan.provenance or Provenance()).code_digest for side in sides)
        if self._step.is_live or old is None or old != new or any(len(side.plan.code_versions) > 1 for side in sides):
            return True
        path = self._step.options.get("path")
        return any(usage.judges.calls or path in usage.uncounted for usage in self._usages)

    @cached_property
    def _verdicts(self) -> tuple[Mask, Mask, Floats]:
        """Returns the `identical`, `judged` and `fresh` of the observations."""
        aligned, pairing = self._aligned, self._aligned.pairing
        if not (self._step.models and self._former_step.models):
            return aligned.identical, np.ones(aligned.size, bool), np.ones(aligned.size)
        old, new = (verdicts_of(self._db, side, self._key) for side in (aligned.base, aligned.candidate))
        unasked = [aligned.of_base[~old.asked.any(axis=1)], aligned.of_candidate[~new.asked.any(axis=1)]]
        judged = ~aligned.mask(np.concatenate(unasked))
        copies = new.reused
        if self._is_altered:  # a reused verdict is then the new judge's, unless the baseline made the same request
            copies = copies & np.isin(new.requests, old.requests[old.requests != 0])
        shares = (new.asked & ~copies).sum(axis=1) / new.asked.sum(axis=1).clip(min=1)
        fresh, identical = aligned.spread(aligned.of_candidate, shares), aligned.identical.copy()
        if aligned.base.created_at > aligned.candidate.created_at:  # it is the baseline that may hold the copies
            fresh[aligned.of_base[old.reused.any(axis=1)]] = 0
        if aligned.base.repetitions == aligned.candidate.repetitions and not self._is_altered:
            # A request also holds what was fetched for the judge, and lacks what the judge never sees.
            before, after = old.requests[pairing.in_base], new.requests[pairing.in_candidate]
            known = before.all(axis=1) & after.all(axis=1)
            identical[pairing.in_candidate[known]] = (before == after).all(axis=1)[known]
        return identical, judged, fresh

    def _rejudged_means(self, measure: Measure) -> Floats:
        aligned, rejudged = self._aligned, self._rejudged
        if rejudged is None:
            return np.full(aligned.size, np.nan)
        values = _in(measure, values_of(self._db, rejudged.experiment, rejudged.metrics[self._key]))
        # Only the repetitions that the baseline scored can be set against its mean, and all of them are needed.
        scored = (self.before.outcomes > ERRORED)[rejudged.in_base]
        means = np.where(scored, values.values[rejudged.positions], 0).sum(axis=1) / scored.sum(axis=1).clip(min=1)
        if self._step.models and self._former_step.models and not self._is_altered:
            # A judge that was shown other contexts, fetched anew, says nothing of its own drift.
            before = verdicts_of(self._db, aligned.base, self._key).requests[rejudged.in_base]
            after = verdicts_of(self._db, rejudged.experiment, self._key).requests[rejudged.positions]
            means[((before != after) & (before != 0) & (after != 0)).any(axis=1)] = np.nan
        return aligned.spread(aligned.of_base[rejudged.in_base], means, np.nan)


def _failed_answers(db: Database, experiment: Experiment) -> Mask:
    """Returns examples by repetitions."""

    def read() -> Mask:
        failed = np.zeros(experiment.total, bool)
        failed[np.fromiter((item for item, _ in scans.answer_errors(db, experiment)), np.int64)] = True
        return failed.reshape(-1, experiment.repetitions)

    return cached(experiment, "failed answers", read)


def _in(measure: Measure, values: MetricValues) -> MetricValues:
    return values if measure == "mean" else values.as_passes()


def _range_of(*sides: MetricValues) -> float:
    ends = [end(side.values[side.measured]) for side in sides if side.measured.any() for end in (np.min, np.max)]
    return (float(np.ptp(ends)) if ends else 0.0) or 1.0


def _regraded(values: MetricValues, info: MetricInfo) -> MetricValues:
    """Returns the outcomes that these values would have under another threshold, or other passing labels."""
    old = values.info
    if values.kind == "label" and info.passing_labels is not None and info.passing_labels != old.passing_labels:
        passes = np.isin(values.labels, [n for n, name in enumerate(values.label_names) if name in info.passing_labels])
    elif values.kind == "number" and info.threshold is not None and info.threshold != old.threshold:
        if None not in (old.high, info.high) and (old.low, old.high) != (info.low, info.high):
            return values
        passes = values.values >= info.threshold if info.higher_is_better else values.values <= info.threshold
    else:
        return values
    outcomes = np.where(values.outcomes >= FAILED, np.where(passes, PASSED, FAILED), values.outcomes)
    return replace(values, outcomes=outcomes.astype(np.int8))


def _scores_alike_answers_apart(seen: Observations) -> bool:
    """A function whose code is the same may still read a file, a clock or a random number."""
    again = np.where(seen.identical, seen.candidate.means, seen.rejudged)
    known = seen.kept & ~np.isnan(again)
    return bool(differences(seen.regraded[known], again[known]).any())
