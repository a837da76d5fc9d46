"""The difference between two systems that were scored on the same examples."""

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
    def _freedom(self) -> int:
        return max(1, self.pairs - 1)

    def interval(self, alpha: float = ALPHA) -> Interval:
        reach = t_quantile(self._freedom, alpha) * self.standard_error
        start, end = max(-self.limit, self.centre - reach), min(self.limit, self.centre + reach)
        return min(start, self.delta), max(end, self.delta)

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        if not self.centre or not self.standard_error:
            return 1.0
        return float(2 * stdtr(self._freedom, -abs(self.centre) / self.standard_error))

    def pairs_to_tell(self, gap: float, alpha: float = ALPHA) -> int:
        """About how many pairs would shrink the interval's reach to `gap`, if the differences stayed as they are."""
        spread = self.standard_error * math.sqrt(self.pairs)
        needed = (t_quantile(10**6, alpha) * spread / gap) ** 2
        return max(self.pairs + 1, math.ceil(needed) + 4)  # Student's quantile asks for a few more than the normal


def differences(base: Floats, candidate: Floats) -> Floats:
    """Candidate less base. The order in which repetitions were added up makes no difference."""
    return np.where(np.isclose(base, candidate, rtol=1e-12, atol=0), 0.0, candidate - base)


def paired_mean(base: Floats, candidate: Floats, span: float | None = None) -> Estimate:
    """A paired t with one made-up gain and one made-up loss: for pass or fail, Bonett and Price's interval.

    The two keep a handful of changed examples from looking significant, and none from looking certain.
    """
    changes, n = differences(base, candidate), len(base)
    unit = span or float(max(base.max(), candidate.max()) - min(base.min(), candidate.min())) or 1.0
    changed = changes[changes != 0] / unit
    squares = float((changed**2).sum())
    typical = squares / len(changed) if len(changed) else 0.0
    made_up = typical + (1 - typical) * math.exp(-len(changed))  # with few to go by, the whole scale
    centre = float(changed.sum()) / (n + 2)
    variance = max(0.0, (squares + 2 * made_up) / (n + 2) - centre**2)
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
    """Corrected so that the chance of any false alarm among them is at most each one's level."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[place] = highest = min(1.0, max(highest, p_values[place] * (len(p_values) - rank)))
    return corrected
