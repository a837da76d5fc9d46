"""Warns of a worker whose items score differently from the others', as when it is broken but raises no error.

Workers are dealt runs of items, and a dataset may be sorted by difficulty, so their means cannot be compared. Instead
each end of a worker's run is compared with the item beside it, which another worker did.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.summary.values import MetricValues
from evalfleet_collector.formatting import figure
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_DIFFERING_PAIRS = 15  # all of which go one way by chance once in 16,000 times
_ONE_WAY = 0.95


def worker_warnings(db: Database, experiment: Experiment, metric: MetricValues) -> Iterator[str]:
    key, workers, codes = metric.info.key, dict[str, int](), np.full(experiment.total, -1, np.int32)
    for page in scans.worker_pages(db, experiment, key):
        codes[[item for item, _ in page]] = [workers.setdefault(worker, len(workers)) for _, worker in page]
    if len(workers) < 2:
        return
    known = (codes >= 0) & metric.measured.ravel()
    codes, values = codes[known], metric.values.ravel()[known]
    for code in odd_workers(codes, values if metric.info.higher_is_better else -values):
        own, others = values[codes == code], values[codes != code]
        yield (
            f"The mean of {key} is {figure(own.mean())} over the {len(own):,} items of worker {list(workers)[code]},"
            f" and {figure(others.mean())} over the others'. Check its environment."
        )


def odd_workers(codes: NDArray[np.int32], values: NDArray[np.float64]) -> list[int]:
    """Returns those that do worse or, if none does, those that do better: the one implies the other."""
    starts = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    rises, count = np.sign(values[starts] - values[starts - 1]), int(codes.max(initial=0)) + 1
    for direction in (-1, 1):
        is_odd = np.ones(count, bool)
        for owners, signs in ((codes[starts], rises), (codes[starts - 1], -rises)):
            differing = np.bincount(owners[signs != 0], minlength=count)
            this_way = np.bincount(owners[signs == direction], minlength=count)
            is_odd &= (differing >= _DIFFERING_PAIRS) & (this_way >= _ONE_WAY * differing)
        if is_odd.any():
            return [int(code) for code in np.flatnonzero(is_odd)]
    return []
