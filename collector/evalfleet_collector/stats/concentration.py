"""Tests whether a change is concentrated in a slice of the examples, rather than spread over all of them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evalfleet_collector.stats.intervals import Floats, Integers
from evalfleet_collector.stats.units import Units

MIN_UNITS = 5  # on each side; fewer could never be significant, so they do not count as searched


class Contrast(NamedTuple):
    """Both p-values are two-sided, and neither is corrected."""

    slice: int  # its index
    change: float  # the mean of its units
    p_value: float  # that it changed as the rest did
    own_p_value: float  # the same by its own variance alone, which a slice that is merely noisier does not pass


def contrasts(changes: Floats, slices: Sequence[Integers], units: Units) -> Iterator[Contrast]:
    """Tests each of one column's slices against the rest. `changes` is NaN for an example that has no pair."""
    paired = ~np.isnan(changes)
    cells = [_unit_means(changes, members[paired[members]], units) for members in slices]
    if not cells or not len(pool := np.concatenate(cells)):
        return
    total, variance = float(pool.sum()), float(pool.var())
    for index, own in enumerate(cells):
        if min(len(own), others := len(pool) - len(own)) >= MIN_UNITS:
            rest = (total - float(own.sum())) / others
            yield Contrast(index, float(own.mean()), *_p_values(own, rest, others, variance))


def _unit_means(changes: Floats, members: Integers, units: Units) -> Floats:
    return units.take(members).means(changes[members]) if len(members) else np.empty(0)


def _p_values(own: Floats, rest: float, others: int, variance: float) -> tuple[float, float]:
    """The variance is that of a permutation test, raised as in Bernstein's inequality where the slice's own is larger.

    A normal tail would otherwise make much of two or three changes among few. It is never below the slice's own
    spread, since some slices are noisier than others.
    """
    mean, count = float(own.mean()), len(own)
    # A slice that stood still while the rest moved differs from them, but is not where the change is.
    if mean * (mean - rest) <= 0 or math.isclose(mean, rest, rel_tol=1e-9) or not variance:
        return 1.0, 1.0
    own_variance = float(np.mean((own - (rest if rest * mean > 0 else 0)) ** 2))
    raised = max(variance + max(0.0, own_variance - variance) / 3, float(own.var()))
    error, own_error = math.sqrt(raised / count + variance / others), math.sqrt(own_variance / count)
    if not (error and own_error):  # the changes are so small that their squares underflow
        return 1.0, 1.0
    against_rest, by_itself = abs(mean - rest) / error, min(abs(mean), abs(mean - rest)) / own_error
    return math.erfc(against_rest / math.sqrt(2)), math.erfc(by_itself / math.sqrt(2))
