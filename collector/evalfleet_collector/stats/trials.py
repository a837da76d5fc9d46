"""Estimates how often a task is passed in k trials, without bias."""

import numpy as np

from evalfleet_collector.stats.intervals import Floats

MAX_K = 1000


def chance_of_all(hits: Floats, trials: Floats) -> Floats:
    """Returns, for k from 1, the mean over the tasks of C(hits, k) / C(trials, k): the chance that k trials all hit.

    It stops at the fewest trials of any task, so that every k is over the same tasks.
    """
    drawn = np.arange(min(int(trials.min()), MAX_K))
    # A running product of ratios cannot overflow, as the binomial coefficients would.
    chances: Floats = ((hits[:, None] - drawn).clip(min=0) / (trials[:, None] - drawn)).cumprod(axis=1).mean(axis=0)
    return chances
