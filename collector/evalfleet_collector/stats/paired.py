"""Estimates the difference between two systems that were scored on the same examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import ALPHA, Floats, t_quantile


@dataclass(frozen=True)
class Estimate:
    """The interval and the p-value come from one statistic, so that they cannot disagree."""

    base: float
    candidate: float
    delta: float
    centre: float  # of the interval
    standard_error: float
    pairs: int
    limit: float = math.inf  # the largest difference that the scale allows

    @property
    def _degrees_of_freedom(self) -> int:
        return max(1, self.pairs - 1)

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
        """Estimates how many pairs would shrink the interval's half-width to `gap`, given the same differences."""
        spread = self.standard_error * math.sqrt(self.pairs)
        needed = (t_quantile(10**6, alpha) * spread / gap) ** 2
        return max(self.pairs + 1, math.ceil(needed) + 4)  # Student's quantile asks for a few more than the normal


def differences(base: Floats, candidate: Floats) -> Floats:
    """Returns candidate minus base, ignoring the rounding that comes from summing repetitions in another order."""
    return np.where(np.isclose(base, candidate, rtol=1e-12, atol=0), 0.0, candidate - base)


def paired_mean(base: Floats, candidate: Floats, span: float | None = None) -> Estimate:
    """Runs a paired t-test with two pseudo-observations, a gain and a loss: for pass or fail, Bonett and Price's.

    They keep a handful of changed examples from looking significant, and no change from looking certain.
    """
    changes, n = differences(base, candidate), len(base)
    unit = span or float(max(base.max(), candidate.max()) - min(base.min(), candidate.min())) or 1.0
    changed = changes[changes != 0] / unit
    squares = float((changed**2).sum())
    typical = squares / len(changed) if len(changed) else 0.0
    pseudo_square = typical + (1 - typical) * math.exp(-len(changed))  # with few to go by, the whole scale
    centre = float(changed.sum()) / (n + 2)
    variance = max(0.0, (squares + 2 * pseudo_square) / (n + 2) - centre**2)
    return Estimate(
        base=float(base.mean()),
        candidate=float(candidate.mean()),
        delta=float(changes.mean()),
        centre=centre * unit,
        standard_error=math.sqrt(variance / (n + 2)) * unit,
        pairs=n,
        limit=span or math.inf,
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Applies Holm's correction, which bounds the chance of any false alarm among the tests."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = highest = min(1.0, max(highest, p_values[index] * (len(p_values) - rank)))
    return corrected
