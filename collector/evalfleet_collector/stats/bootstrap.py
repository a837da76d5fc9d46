"""The paired bootstrap, for a corpus score: one that is a function of summed statistics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats, Integers, mean_interval, t_quantile
from evalfleet_collector.stats.paired import Estimate
from evalfleet_collector.stats.units import Units

RESAMPLES = 1000
MAX_BLOCKS = 4096
SEED = 20260101


def blocks_for(units: int) -> Integers:
    """Returns each unit's block. Resampling random blocks has the spread of resampling units, in bounded memory."""
    return np.random.default_rng(SEED).permutation(units) % MAX_BLOCKS


@lru_cache(maxsize=1)
def _draws(blocks: int) -> NDArray[np.uint8]:
    """Returns how many times each resample draws each block."""
    generator = np.random.default_rng(SEED)
    counts = (np.bincount(generator.integers(blocks, size=blocks), minlength=blocks) for _ in range(RESAMPLES))
    return np.array([each.astype(np.uint8) for each in counts])


@dataclass(frozen=True)
class Corpus:
    """One system's statistics. Systems with the same blocks get the same resamples, so that any two can be paired."""

    sums: Floats  # a row for each block
    scorer: Callable[[list[float]], float]
    examples: int
    clusters: Units | None = None  # each lies within one block
    span: float = 100.0  # of the score, from 0
    fingerprints: Floats | None = None  # of each block's items, where the sums do not show whether they changed

    @property
    def units(self) -> Units:
        return self.clusters or Units(self.examples)

    @cached_property
    def score(self) -> float:
        return self.scorer(self.sums.sum(axis=0).tolist())

    @cached_property
    def resampled(self) -> Floats:
        sums = np.concatenate([draws @ self.sums for draws in np.array_split(_draws(len(self.sums)), 10)])
        return np.array([self.scorer(each) for each in sums.tolist()])

    def interval(self, score: float) -> Interval | None:
        """Returns the 95% interval around the score. Resamples that are all alike do not make it certain."""
        if (error := math.sqrt(_variance(self.resampled, len(self.sums)))) < 1e-9:
            return mean_interval(np.full(self.units.count, score), 0, self.span, self.units.effective)
        reach = t_quantile(self.units.effective - 1) * error
        return max(0.0, score - reach), min(self.span, score + reach)


def _variance(resampled: Floats, blocks: int) -> float:
    return float(np.var(resampled)) * blocks / max(1, blocks - 1)


def paired_bootstrap(base: Corpus, candidate: Corpus) -> Estimate:
    before, after = (side.sums if side.fingerprints is None else side.fingerprints for side in (base, candidate))
    units, changed = base.units, int((~np.isclose(before, after, rtol=1e-12, atol=0)).any(axis=1).sum())
    delta = candidate.score - base.score if changed else 0.0
    variance = _variance(candidate.resampled - base.resampled, len(base.sums)) if changed else 0.0
    # Two pseudo-observations, a gain and a loss, as in `paired_mean`.
    pseudo_square = (delta / max(1, changed)) ** 2 + (base.span / (units.effective + 2)) ** 2 * math.exp(-changed)
    error = math.sqrt(variance + 2 * pseudo_square)
    return Estimate(base.score, candidate.score, delta, delta, error, units, base.span)
