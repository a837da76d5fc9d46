"""Parts of a change, each kept as a term for every example, so that they can be added up and still be tested."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.paired import Estimate, differences, paired_mean
from evalfleet_collector.stats.units import Units

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Effect:
    """Its value is the sum of its terms and of its exact part. The terms' spread over the units gives its variance."""

    terms: Floats
    exact: float = 0.0  # what owes nothing to chance
    unseen_variance: float = 0.0  # what a small sample could easily fail to show in its terms

    @property
    def value(self) -> float:
        return float(self.terms.sum()) + self.exact

    @property
    def is_empty(self) -> bool:
        return not (self.exact or self.terms.any())

    def __add__(self, other: "Effect") -> "Effect":
        return Effect(self.terms + other.terms, self.exact + other.exact, self.unseen_variance + other.unseen_variance)

    def __sub__(self, other: "Effect") -> "Effect":
        return self + other * -1

    def __mul__(self, factor: float) -> "Effect":
        return Effect(self.terms * factor, self.exact * factor, self.unseen_variance * factor**2)

    def estimate(self, units: Units, span: float) -> Estimate:
        """Applies the paired test of a comparison. `span` is the length of the scale."""
        count = len(self.terms)
        paired = paired_mean(np.zeros(count), self.terms * count, span, units)
        error = math.sqrt(paired.standard_error**2 + self.unseen_variance)
        if self.exact and not self.terms.any():
            error = math.ulp(self.exact)
        return replace(
            paired, delta=self.value, centre=paired.centre + self.exact, standard_error=error, limit=math.inf
        )


def widening(values: Floats, narrow: Floats, wide: Floats, units: Units) -> Effect:
    """Returns how far a weighted mean moves when the weights `narrow` give way to `wide`, which cover more examples.

    A few examples that all pass look certain, so they are given at least the variance of all the examples.
    """
    shares, inner_shares = wide / wide.sum(), narrow / narrow.sum()
    terms = (values - float(values @ inner_shares)) * differences(inner_shares, shares)
    if not (outside := (wide > 0) & (narrow == 0)).any():
        return Effect(terms)
    totals = units.totals((values - float(values @ shares)) * shares)
    expected = float(totals @ totals) * float(shares[outside] @ shares[outside]) / float(shares @ shares)
    seen = units.totals(terms * outside)
    return Effect(terms, unseen_variance=max(0.0, expected - float(seen @ seen)))


def sample_mean(changes: Floats, sampled: Mask, span: float, share: float = 0.0) -> Effect:
    """Estimates a mean from a sample that is this `share` of its population.

    Two pseudo-observations keep a small sample in which nothing changed from looking certain.
    """
    count, observed = int(sampled.sum()), changes[sampled]
    changed = int(np.count_nonzero(observed))
    doubt = math.exp(-changed)
    square = (1 - doubt) * float(observed @ observed) / max(1, changed) + doubt * span**2
    return Effect(np.where(sampled, changes, 0) / count, unseen_variance=2 * square * (1 - share) / count**2)
