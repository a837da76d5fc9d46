"""Decides, from arrays alone, what the evidence says of one figure's change: its cause, the judge and the slices."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from evalfleet_collector.analysis.explanation.decomposition import DRIFT_ALPHA, Decomposition, decompose
from evalfleet_collector.analysis.explanation.observations import Observations
from evalfleet_collector.analysis.summary.explanation import (
    Cause,
    JudgeEvidence,
    JudgeFinding,
    MetricExplanation,
    Part,
    SliceChange,
)
from evalfleet_collector.stats.concentration import contrasts
from evalfleet_collector.stats.effects import Effect
from evalfleet_collector.stats.intervals import ALPHA, Integers
from evalfleet_collector.stats.paired import Estimate

Columns = Mapping[str, Mapping[str | None, Integers]]  # by column and value, the examples of a slice

# The three ways to a finding share ALPHA, and each one's share is divided among the figures that are explained.
_CHANGE_ALPHA, _PART_ALPHA, _SLICE_ALPHA = 0.03, 0.005, 0.015
_NOISY_SLICE_ALPHA = 0.02
_WORSE_SHARE = 0.9  # of a slice's two-sided level goes to getting worse, which is what must not be missed
_MINOR_SHARE = 0.25  # of the change; a smaller part does not keep a larger one from being the cause
_SLIGHT_DRIFT, _LARGE_DRIFT = 0.05, 0.1  # of the scale
_MAX_SLICES = 10
_PARTS: tuple[Part, ...] = ("data", "errors", "judge", "target", "target_or_judge")


def attribute(seen: Observations, columns: Columns, tests: int, higher_is_better: bool = True) -> MetricExplanation:
    """`tests` is the number of figures that are explained together."""
    base, candidate = seen.base.figure(seen.measure), seen.candidate.figure(seen.measure)
    explained = MetricExplanation(
        cause="errors",
        measure=seen.measure,
        higher_is_better=higher_is_better,
        base=base,
        candidate=candidate,
        judge=JudgeEvidence(finding="fixed" if seen.scorer == "fixed" else "unchecked"),
    )
    if base is None or candidate is None:
        return explained
    finding = _Finding(seen, tests)
    explained.cause, explained.supported = finding.cause(), finding.supported
    _add_figures(explained, candidate - base, finding, seen.span)
    sign = 1 if higher_is_better else -1
    explained.slices = sorted(_slices(seen, columns, tests, sign), key=lambda each: each.delta * sign)[:_MAX_SLICES]
    # A slice can move by more than chance while the whole does not.
    if explained.cause == "noise" and (leading := explained.leading_slice()):
        cause = _Finding(seen.take(columns[leading.column][leading.value]), tests).cause()
        explained.cause = "unclear" if cause == "noise" else cause
    explained.judge = _judge_evidence(seen, finding, tests)
    return explained


class _Finding:
    def __init__(self, seen: Observations, tests: int) -> None:
        self._seen, self._tests = seen, tests
        self.split = decompose(seen)
        self.total = self._estimate(self.split.total)
        self.parts = {part: self._estimate(effect) for part, effect in self.split.parts.items() if not effect.is_empty}
        self._has_moved = self.total.p_value < _CHANGE_ALPHA / tests
        self.supported = sorted(filter(self._is_supported, self.parts), key=lambda part: -abs(self.parts[part].delta))

    def _estimate(self, effect: Effect) -> Estimate:
        return effect.estimate(self._seen.units, self._seen.span)

    @cached_property
    def _rivals(self) -> int:
        """Counts the parts that could be named. One that is minor whatever the signs of its terms cannot (Tarone)."""
        reaches = (np.abs(effect.terms).sum() + abs(effect.exact) for effect in self.split.parts.values())
        return max(1, sum(reach >= _MINOR_SHARE * abs(self.total.delta) for reach in reaches))

    def _is_supported(self, part: Part) -> bool:
        """Once the whole has moved, a part is tested in that direction. Any other must stand out by itself."""
        if self.split.is_confounded:
            return False
        estimate = self.parts[part]
        is_along = self._has_moved and estimate.delta * self.total.delta > 0
        level = 2 * ALPHA / self._rivals if is_along else _PART_ALPHA / self._tests / len(self.parts)
        views = [estimate, self._estimate(self.split.data_alone)] if part == "data" else [estimate]
        return all(view.p_value < level and view.delta * estimate.delta > 0 for view in views)

    def cause(self) -> Cause:
        """A changed answer's reused verdict may be from before a drift or from after it, so both must agree."""
        seen, cause = self._seen, self._cause()
        is_undated = seen.paired & seen.judged & ~seen.identical & (seen.fresh < 1)
        if cause in ("target", "judge") and self.split.drift and is_undated.any():
            as_fresh = replace(seen, fresh=np.where(is_undated, 1, seen.fresh))
            return cause if _Finding(as_fresh, self._tests)._cause() == cause else "unclear"
        return cause

    def _cause(self) -> Cause:
        if not self.supported:
            return "unclear" if self._has_moved else "noise"
        delta = self.total.delta
        along = [part for part in self.supported if self.parts[part].delta * delta > 0]
        if not along or (not self._has_moved and len(along) < len(self.supported)):  # the parts offset each other
            return "unclear"
        leader, size = along[0], abs(self.parts[along[0]].delta)
        if leader == "target_or_judge" or any(abs(self.parts[p].delta) >= _MINOR_SHARE * abs(delta) for p in along[1:]):
            return "unclear"
        if size < (1 - _MINOR_SHARE) * abs(delta):  # the rest must then be within chance
            rest = self._estimate(self.split.total - self.split.parts[leader])
            if rest.p_value < ALPHA or size < _MINOR_SHARE * abs(delta):
                return "unclear"
        return leader


def _add_figures(explained: MetricExplanation, delta: float, finding: _Finding, span: float) -> None:
    split, dust = finding.split, 1e-12 * span

    def cleaned(value: float) -> float:
        return value if abs(value) > dust else 0.0

    explained.parts = {part: cleaned(split.parts[part].value) if part in split.parts else 0.0 for part in _PARTS}
    explained.delta, explained.ci95 = cleaned(delta), finding.total.interval()
    *others, largest = sorted(_PARTS, key=lambda part: abs(explained.parts[part]))
    if explained.parts[largest]:  # it takes up the rounding
        explained.parts[largest] = explained.delta - sum(explained.parts[part] for part in others)
    explained.parts_ci95 = {part: estimate.interval() for part, estimate in finding.parts.items()}
    added, removed = cleaned(split.added), cleaned(split.removed)
    explained.data = {"added": added, "removed": removed, "edited": cleaned(explained.parts["data"] - added - removed)}


def _judge_evidence(seen: Observations, finding: _Finding, tests: int) -> JudgeEvidence:
    split, drift = finding.split, finding.split.drift
    return JudgeEvidence(
        finding=_judge_finding(seen, split, finding, tests),
        drift=drift and drift.delta,
        ci95=drift and drift.interval(),
        rejudged=split.rejudged,
        identical=split.identical,
        reused=int((seen.paired & seen.judged & (seen.fresh < 1)).sum()),
    )


def _judge_finding(seen: Observations, split: Decomposition, finding: _Finding, tests: int) -> JudgeFinding:
    """The judge is stable only if its interval excludes half of the change or, where there is none, a slight drift."""
    drift = split.drift
    if "judge" in finding.supported or (drift and drift.p_value < DRIFT_ALPHA / tests):
        return "drifted"
    if "judge" in finding.parts and split.parts["judge"].exact:  # a threshold moved some outcomes
        return "drifted"
    if seen.scorer == "fixed":
        return "fixed"
    if drift is None or "target_or_judge" in finding.parts:
        return "unchecked"
    margin = min(abs(finding.total.delta) / 2, _LARGE_DRIFT * seen.span) if finding.supported else 0
    return "stable" if max(map(abs, drift.interval())) < (margin or _SLIGHT_DRIFT * seen.span) else "uncertain"


def _slices(seen: Observations, columns: Columns, tests: int, sign: int) -> Iterator[SliceChange]:
    """`sign` turns a change into a gain."""
    changes = seen.example_changes()
    tested = [
        (column, list(slices)[contrast.slice], contrast)
        for column, slices in columns.items()
        for contrast in contrasts(changes, list(slices.values()), seen.units)
    ]
    total, count = float(np.nansum(changes)), int((~np.isnan(changes)).sum())
    for column, value, contrast in tested:
        correction = tests / (2 * (_WORSE_SHARE if contrast.change * sign < 0 else 1 - _WORSE_SHARE))
        p_value = contrast.p_value * len(tested) * correction
        if p_value < _SLICE_ALPHA and contrast.own_p_value * correction < _NOISY_SLICE_ALPHA:
            own = changes[columns[column][value]]
            examples, moved = int((~np.isnan(own)).sum()), float(np.nansum(own))
            if examples < count:
                yield SliceChange(
                    column=column,
                    value=value,
                    examples=examples,
                    delta=moved / examples,
                    rest=(total - moved) / (count - examples),
                    contribution=moved / count,
                    p_value=p_value,
                )
