"""How each metric's scores are spread."""

from dataclasses import dataclass

import numpy as np

from evalfleet_collector.analysis.summary.values import FAILED, MetricValues, metrics_of, values_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_BINS = 10


@dataclass
class Bin:
    low: float
    high: float  # the same as `low` on a scale of whole numbers
    count: int = 0
    failed: int = 0


Histogram = list[Bin]


def distributions_of(db: Database, experiment: Experiment) -> dict[str, Histogram]:
    """A short scale of whole numbers has a bin for each point. Any other metric with numbers has ten equal bins."""
    metrics = ((key, values_of(db, experiment, metric)) for key, metric in metrics_of(db, experiment).items())
    return {key: _distribution(values) for key, values in metrics if values.measured.any()}


def _distribution(metric: MetricValues) -> list[Bin]:
    numbers, failed = metric.values[metric.measured], metric.outcomes[metric.measured] == FAILED
    ends = [float(numbers.min()), float(numbers.max())]
    if ends[0] >= 0 and ends[1] <= 1 and not metric.info.high:
        ends += [0, 1]
    ends += [end for end in (metric.info.low, metric.info.high) if end is not None]
    bins = _bins(min(ends), max(ends), whole=not (numbers % 1).any())
    indexes = np.digitize(numbers, [bin.low for bin in bins[1:]])
    for index, bin in enumerate(bins):
        bin.count, bin.failed = int((indexes == index).sum()), int((indexes[failed] == index).sum())
    return bins


def _bins(low: float, high: float, whole: bool) -> list[Bin]:
    if low == high or (whole and high - low <= _BINS):
        return [Bin(low + step, low + step) for step in range(int(high - low) + 1)]
    # Rounded, so that 0.3 is not just short of its own bin's edge.
    edges = [float(f"{low + (high / _BINS - low / _BINS) * step:.12g}") for step in range(_BINS + 1)]
    return [Bin(edges[step], edges[step + 1]) for step in range(_BINS)]
