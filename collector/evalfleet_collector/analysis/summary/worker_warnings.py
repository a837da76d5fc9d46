"""Warns of a worker whose items score differently from the others', as when it is broken but raises no error.

Workers are dealt runs of items, and a dataset may be sorted by difficulty, so their means cannot be compared. Instead
the first item of each of a worker's runs is compared with the item before it, which another worker did.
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


class WorkerScores:
    """Compares by the worker that gave the answer."""

    def __init__(self, db: Database, experiment: Experiment) -> None:
        self._codes: NDArray[np.int32] = np.full(experiment.total, -1, np.int32)
        codes: dict[str, int] = {}
        for page in scans.worker_pages(db, experiment):
            self._codes[[item for item, _ in page]] = [codes.setdefault(worker, len(codes)) for _, worker in page]
        self._workers = list(codes)

    def warnings(self, key: str, metric: MetricValues) -> Iterator[str]:
        if len(self._workers) < 2:
            return
        known = (self._codes >= 0) & metric.measured.ravel()
        codes, values = self._codes[known], metric.values.ravel()[known]
        changes = np.flatnonzero(codes[1:] != codes[:-1]) + 1
        rises = values[changes] - values[changes - 1]
        worse, better = (
            np.bincount(codes[changes[side]], minlength=len(self._workers))
            for side in ((rises < 0, rises > 0) if metric.info.higher_is_better else (rises > 0, rises < 0))
        )
        is_odd = (worse + better >= _DIFFERING_PAIRS) & (np.maximum(worse, better) >= _ONE_WAY * (worse + better))
        # Beside a worker that does worse, its neighbours do better.
        does_worse = is_odd & (worse > better)
        for code in np.flatnonzero(does_worse if does_worse.any() else is_odd):
            own, others = values[codes == code], values[codes != code]
            yield (
                f"The mean of {key} is {figure(own.mean())} over the {len(own):,} items of worker"
                f" {self._workers[code]}, and {figure(others.mean())} over the others'. Check its environment."
            )
