"""Warns where the latencies hold waits that could be neither avoided nor measured."""

from collections.abc import Iterator

from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_MIN_ANSWERS = 5
_MIN_SHARE = 0.05  # fewer do not move the 95th percentile


def latency_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    count = rows.count_inflated_latencies(db, experiment)
    if count >= max(_MIN_ANSWERS, _MIN_SHARE * experiment.done):
        yield (
            f"The latency of {count:,} answers is probably too high: they waited while users' functions held the CPU or"
            " the event loop. For true latencies, lower `concurrency`."
        )
