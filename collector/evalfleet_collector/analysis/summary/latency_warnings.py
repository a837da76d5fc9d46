"""Warns where the latencies hold waits that could be neither avoided nor measured."""

from collections.abc import Iterator

from evalfleet_collector.formatting import counted
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

_MIN_ANSWERS = 5
_MIN_SHARE = 0.05  # fewer do not move the 95th percentile


def latency_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    count = rows.count_inflated_latencies(db, experiment)
    is_scored = any(step.evaluator == "latency" for step in experiment.plan.steps)  # then one item can fail a gate
    if count >= (1 if is_scored else max(_MIN_ANSWERS, _MIN_SHARE * experiment.done)):
        # Without its count, a leaderboard says it once for all variants.
        answers = "some answers" if experiment.plan.variant else counted(count, "answer")
        yield (
            f"The latency of {answers} is probably too high, from waiting while other work held the CPU or the event"
            " loop. For true latencies, lower `concurrency`."
        )
