"""Estimates the difference between two systems that were scored on the same examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import ALPHA, Floats, t_quantile
from evalfleet_collector.stats.units import Units, pull_of

_BISECTIONS = 40
_RECENTRINGS = 3


@dataclass(frozen=True)
class Estimate:
    """The interval and the p-value come from one statistic, so that they cannot disagree."""

    base: float
    candidate: float
    delta: float
    centre: float  # of the interval
    standard_error: float
    units: Units  # of the examples that are paired
    limit: float = math.inf  # the largest difference that the scale allows

    @property
    def pairs(self) -> int:
        return self.units.examples

    @property
    def _degrees_of_freedom(self) -> float:
        return max(1, self.units.effective - 1)

    def interval(self, alpha: float = ALPHA) -> Interval:
        half_width = t_quantile(self._degrees_of_freedom, alpha) * self.standard_error
        start, end = max(-self.limit, self.centre - half_width), min(self.limit, self.centre + half_width)
        return min(start, self.delta), max(end, self.delta)

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        if not self.centre or not self.standard_error:
            return 1.0
        return float(2 * stdtr(self._degrees_of_freedom, -abs(self.centre) / self.standard_error))

    def pairs_needed(self, gap: float, alpha: float = ALPHA) -> int:
        """Estimates how many pairs would shrink the interval's half-width to `gap`, given more units like these."""
        n = self.units.effective
        needed = (t_quantile(10**6, alpha) * self.standard_error * math.sqrt(n) / gap) ** 2
        units = max(n + 1, math.ceil(needed) + 4)  # Student's quantile asks for a few more than the normal
        return round(units * self.pairs / n)


def differences(base: Floats, candidate: Floats) -> Floats:
    """Returns candidate minus base, ignoring the rounding that comes from summing repetitions in another order."""
    return np.where(np.isclose(base, candidate, rtol=1e-12, atol=0), 0.0, candidate - base)


def paired_mean(base: Floats, candidate: Floats, span: float | None = None, units: Units | None = None) -> Estimate:
    """Runs a paired t-test with two pseudo-observations, a gain and a loss: for pass or fail, Bonett and Price's.

    They keep a handful of changed units from looking significant, and no change from looking certain.
    """
    units = units or Units(len(base))
    changed = int(np.count_nonzero(differences(units.means(base), units.means(candidate))))
    return _estimate(base, candidate, units, changed, span or _range_of(base, candidate), span)


def most_significant_loss(
    base: Floats, lowest: Floats, highest: Floats, span: float | None, binary: bool, units: Units | None = None
) -> Estimate:
    """Returns the estimate that is the most surely a loss, of all candidates between `lowest` and `highest`.

    Unless the values are `binary`, that need not be the lowest: a few deep losses among many slight ones add more to
    the variance than to the mean. The t statistic is greatest when the unknown losses are as even as their ranges
    allow, at the level where a deeper one would start to lower it.
    """
    units = units or Units(len(base))
    if binary and not units.clusters:
        return paired_mean(base, lowest, span)
    scale = span or _range_of(base, lowest, highest)
    least, most = (-differences(units.means(base), units.means(end)) / scale for end in (highest, lowest))
    changed = int(np.count_nonzero((least != 0) | (most != 0)))
    losses, pull = most, pull_of(units.sizes)
    # It is the weighted losses that must be even, and they depend a little on their own mean.
    for _ in range(_RECENTRINGS if units.clusters else 1):
        mean = float(np.average(losses, weights=units.sizes)) if units.clusters else 0.0
        level = _telling_level(mean + (least - mean) * pull, mean + (most - mean) * pull, units, changed)
        losses = np.clip(mean + (level - mean) / pull, least, most)
    return _estimate(base, base - units.for_each_example(losses) * scale, units, changed, scale, span)


def _telling_level(least: Floats, most: Floats, units: Units, changed: int) -> float:
    weight, constant = _pseudo_square(changed * _worth(units))
    shallow, deep = 0.0, max(1.0, float(most.max()))
    for _ in range(_BISECTIONS):
        level = (shallow + deep) / 2
        losses = np.clip(level, least, most)
        if (1 + 2 * weight) * float(losses @ (level - losses)) * _worth(units) < 2 * constant:
            shallow = level
        else:
            deep = level
    return deep


def _worth(units: Units) -> float:
    """Returns what each unit counts for, which is under 1 where their sizes differ."""
    return units.effective / units.count


def _range_of(*sides: Floats) -> float:
    return float(np.ptp(sides)) or 1.0


def _pseudo_square(changed: float) -> tuple[float, float]:
    """Returns the weight of the sum of squares, and the constant, that make up a pseudo-observation's square.

    It is the size of a typical change or, with few to go by, nearer the whole scale.
    """
    doubt = math.exp(-changed)
    return (1 - doubt) / max(1, changed), doubt


def _estimate(
    base: Floats, candidate: Floats, units: Units, changed: int, scale: float, span: float | None
) -> Estimate:
    changes = units.weighted(differences(units.means(base), units.means(candidate)))
    n, worth = units.effective, _worth(units)
    squares = float(((changes / scale) ** 2).sum()) * worth
    weight, constant = _pseudo_square(changed * worth)
    centre = float((changes / scale).sum()) * worth / (n + 2)
    variance = max(0.0, (squares + 2 * (weight * squares + constant)) / (n + 2) - centre**2)
    return Estimate(
        base=float(base.mean()),
        candidate=float(candidate.mean()),
        delta=float(changes.mean()),
        centre=centre * scale,
        standard_error=math.sqrt(variance / (n + 2)) * scale,
        units=units,
        limit=span or math.inf,
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Applies Holm's correction, which bounds the chance of any false alarm among the tests."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = highest = min(1.0, max(highest, p_values[index] * (len(p_values) - rank)))
    return corrected
