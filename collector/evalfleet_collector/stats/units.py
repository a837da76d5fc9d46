"""The unit of every interval and test: an example, or a cluster of examples that are not independent."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats, Integers, mean_interval

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Units:
    """Says which unit each of a sequence of examples belongs to."""

    examples: int
    codes: Integers | None = None  # each example's cluster, from 0 with no gaps; None if no two share one

    @classmethod
    def of(cls, labels: Integers) -> "Units":
        """Clusters are numbered as they first appear, so that resampling does not depend on their labels."""
        _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
        return cls(len(labels), None if len(firsts) == len(labels) else firsts.argsort().argsort()[codes])

    def take(self, chosen: Integers | NDArray[np.bool_]) -> "Units":
        """Returns the units of some of the examples, which are given by their positions or by a mask."""
        if self.codes is None:
            return Units(int(chosen.sum()) if chosen.dtype == bool else len(chosen))
        codes = self.codes[chosen]
        is_present = np.bincount(codes) > 0
        return Units(len(codes), None if is_present.sum() == len(codes) else (is_present.cumsum() - 1)[codes])

    @cached_property
    def sizes(self) -> Floats:
        return self.totals(np.ones(self.examples))

    @property
    def count(self) -> int:
        return self.clusters or self.examples

    @property
    def clusters(self) -> int | None:
        """Their number is None where every example stands alone."""
        return None if self.codes is None else len(self.sizes)

    @property
    def effective(self) -> float:
        """The number of equal units that would tell as much."""
        return self.examples if self.codes is None else _effective_count(self.sizes)

    def groups_like(self, other: "Units") -> bool:
        if self.codes is None or other.codes is None:
            return self.codes is other.codes
        return self.count == other.count == len(np.unique(self.codes * other.count + other.codes))

    def totals(self, values: Floats) -> Floats:
        return values if self.codes is None else np.bincount(self.codes, values).astype(float)

    def means(self, values: Floats) -> Floats:
        return values if self.codes is None else self.totals(values) / self.sizes

    def for_each_example(self, of_units: NDArray[T]) -> NDArray[T]:
        return of_units if self.codes is None else of_units[self.codes]

    def weighted(self, means: Floats) -> Floats:
        """Given the units' means, returns values that stand for a plain sample of the `effective` size."""
        return means if self.codes is None else _weighted(means, self.sizes)

    def interval(self, sums: Floats, counts: Floats, low: float | None, high: float | None) -> Interval | None:
        """Returns the 95% interval of a mean of scores, given each example's sum and number of them."""
        units = self.take(scored := counts > 0)
        if not units.examples:
            return None
        kept = slice(None) if units.examples == self.examples else scored  # a slice makes no copy
        sums, counts = units.totals(sums[kept]), units.totals(counts[kept])
        if units.clusters:
            return mean_interval(_weighted(sums / counts, counts), low, high, _effective_count(counts))
        if counts.min() == counts.max():
            return mean_interval(sums / counts, low, high)
        mean = sums.sum() / counts.sum()
        return mean_interval(mean + (sums - mean * counts) / counts.mean(), low, high)


def _effective_count(sizes: Floats) -> float:
    """Returns Kish's effective sample size."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def pull_of(sizes: Floats) -> Floats:
    """Returns how much more than a typical unit each one's deviation from the overall mean counts."""
    if sizes.min() == sizes.max():
        return np.ones(len(sizes))
    shares: Floats = sizes / sizes.sum()
    squares, cubes = float(shares @ shares), float((shares**3).sum())
    # A large unit draws the mean towards itself, and so hides more of its deviation than Bessel's correction restores.
    hidden = (squares - squares**2) / (squares - 2 * cubes + squares**2)
    return shares * math.sqrt(hidden * len(sizes) / squares)


def _weighted(means: Floats, sizes: Floats) -> Floats:
    """Their mean is the overall one, and their variance over the effective count is its cluster-robust variance."""
    mean = float(np.average(means, weights=sizes))
    if np.allclose(means, mean, rtol=1e-12, atol=0):  # rounding must not pass for a spread
        return np.full(len(means), mean)
    return mean + (means - mean) * pull_of(sizes)
