"""95% intervals for a mean. Each value is one unit's, so that repetitions cannot narrow them."""

import math

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.stats import Interval

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

ALPHA = 0.05
Z = 1.959963984540054  # the normal quantile, written out so that a proportion needs no SciPy


def t_quantile(degrees_of_freedom: float, alpha: float = ALPHA) -> float:
    from scipy.special import stdtrit  # scipy.stats takes a second to import

    return float(stdtrit(max(1, degrees_of_freedom), 1 - alpha / 2))


def wilson(successes: float, n: float) -> Interval:
    centre = (successes + Z**2 / 2) / (n + Z**2)
    half_width = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4) / (n + Z**2)
    return (0.0 if successes <= 0 else centre - half_width), (1.0 if successes >= n else centre + half_width)


def mean_interval(
    values: Floats, low: float | None = None, high: float | None = None, n: float | None = None
) -> Interval | None:
    """`low` and `high` are the ends of the scale. Returns None where there are too few values.

    `n` is their effective number, where they stand for units of unequal sizes.
    """
    if not len(values):
        return None
    n = n or len(values)
    if low is None or high is None or low >= high:
        if len(values) == 1:
            return None
        start, end = _all_alike(float(values[0]), n) if values.min() == values.max() else _student(values, n)
    else:
        shares = (values - low) / (high - low)
        start, end = (low + share * (high - low) for share in _bounded_interval(shares, n))
    start, end = start if low is None else max(low, start), end if high is None else min(high, end)
    return (start, end) if math.isfinite(start) and math.isfinite(end) else None


def _unseen_share(n: float) -> float:
    """Returns the largest share of all examples that a sample of this size could easily lack."""
    return Z**2 / (n + Z**2)


def _all_alike(value: float, n: float) -> Interval:
    """Nothing shows how far an unseen value lies, so it is taken to differ by the value itself, or from 0 by 1."""
    reach = _unseen_share(n) * (abs(value) or 1)
    return value - reach, value + reach


def _bounded_interval(shares: Floats, n: float) -> Interval:
    mean = min(1.0, max(0.0, float(shares.mean())))
    max_variance = mean * (1 - mean)  # the variance of all-or-nothing scores with this mean
    variance = float(shares.var())
    if n == 1 or variance >= max_variance - 1e-12:
        effective_n = n if variance <= max_variance + 1e-12 else n * max_variance / variance or n
        return wilson(mean * effective_n, effective_n)
    if variance < 1e-18:  # all are equal, yet this share of the unsampled examples could lie at either end
        unseen = _unseen_share(n)
        return mean * (1 - unseen), mean + (1 - mean) * unseen
    # Near an end of the scale, a sample can easily lack the rare outright failure or success.
    chance_of_missing = math.exp(-n * min(mean, 1 - mean))
    effective_n = n * max_variance / (variance + (max_variance - variance) * chance_of_missing)
    scaled, student = wilson(mean * effective_n, effective_n), _student(shares, n)
    return min(scaled[0], student[0]), max(scaled[1], student[1])


def _student(values: Floats, n: float) -> Interval:
    """Returns Student's interval, shifted towards the long tail as Wilson's is: the variance moves with the mean."""
    mean = float(values.mean())
    unit = float(np.abs(values - mean).max())  # so that no power of a huge value overflows
    if not 0 < unit < math.inf:
        return mean, mean
    deviations, t = (values - mean) / unit, t_quantile(n - 1)
    squares = float((deviations**2).sum())
    shift = t**2 * float((deviations**3).sum()) / squares / (2 * math.sqrt(n * len(values)))
    half_width = math.sqrt(shift**2 + t**2 * squares / (n - 1) / len(values))
    return mean + (shift - half_width) * unit, mean + (shift + half_width) * unit
