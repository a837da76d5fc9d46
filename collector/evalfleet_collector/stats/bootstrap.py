"""The paired bootstrap, for a corpus score: one that is a function of summed statistics."""

import math
from collections.abc import Callable

import numpy as np

from evalfleet_collector.stats.intervals import Floats, Integers
from evalfleet_collector.stats.paired import Estimate

RESAMPLES = 1000
MAX_BLOCKS = 4096
SEED = 20260101
CORPUS_SPAN = 100.0


def blocks_for(pairs: int) -> Integers:
    """Returns each pair's block. Resampling random blocks has the spread of resampling pairs, in bounded memory."""
    return np.random.default_rng(SEED).permutation(pairs) % MAX_BLOCKS


def paired_bootstrap(base: Floats, candidate: Floats, score: Callable[[list[float]], float], pairs: int) -> Estimate:
    """`base` and `candidate` hold a row of summed statistics for each block."""
    blocks, generator = len(base), np.random.default_rng(SEED)
    before, after = score(base.sum(axis=0).tolist()), score(candidate.sum(axis=0).tolist())
    changed, variance = int((~np.isclose(base, candidate, rtol=1e-12, atol=0)).any(axis=1).sum()), 0.0
    delta = after - before if changed else 0.0
    if changed:
        deltas = []
        for _ in range(RESAMPLES):
            drawn = np.bincount(generator.integers(blocks, size=blocks), minlength=blocks).astype(float)
            deltas.append(score((drawn @ candidate).tolist()) - score((drawn @ base).tolist()))
        variance = float(np.var(deltas)) * blocks / max(1, blocks - 1)
    # Two pseudo-observations, a gain and a loss, as in `paired_mean`.
    pseudo_square = (delta / max(1, changed)) ** 2 + (CORPUS_SPAN / (pairs + 2)) ** 2 * math.exp(-changed)
    return Estimate(before, after, delta, delta, math.sqrt(variance + 2 * pseudo_square), pairs, CORPUS_SPAN)
