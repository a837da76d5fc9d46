"""Warns of what users' functions were seen to do, where it makes a figure mislead."""

from collections.abc import Iterator

from evalfleet_collector.analysis.summary.values import FAILED, SCORED, Metric, MetricValues
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.traces import CAUTIONS

_GIVEN_RUNS = ("function", "prepare_data", "pairwise_function")


def value_warnings(metric: Metric, values: MetricValues) -> Iterator[str]:
    if metric.info.kind != "unknown":
        return
    labels, measured = values.label_names, values.measured
    key, fix = repr(metric.key), "Return the number or the boolean itself."
    if labels and measured.any():
        items = counted(int((values.labels >= 0).sum()), "item")
        yield f"The mean of {key} leaves out {items} for which it is text, such as {shorten(labels[0], 40)!r}. {fix}"
    elif labels and _are_scores(labels, metric):
        yield f"The function returns {key} as text, such as {shorten(labels[0], 40)!r}, so it is a label. {fix}"
    if (values.outcomes >= FAILED).any() and (count := int((measured & (values.outcomes == SCORED)).sum())):
        yield (
            f"The metric {key} mixes verdicts with numbers that have no threshold, so the pass rate counts"
            f" {counted(count, 'item')} with a number as not passed. Return only booleans, or set a threshold."
        )


def trace_warnings(db: Database, experiment: Experiment, metric: Metric) -> Iterator[str]:
    """A function that misses some of an item's calls finds no fault with them."""
    reads_runs = any(step.key == metric.step and step.evaluator in _GIVEN_RUNS for step in experiment.plan.steps)
    if reads_runs and (found := rows.first_score_holding(db, experiment, metric.key, CAUTIONS)):
        for caution in CAUTIONS:
            if any(caution in note.message for note in found.diagnostics):
                yield f"For some items, the function that gives {metric.key!r} {caution}"


def _are_scores(labels: list[str], metric: Metric) -> bool:
    """Whole numbers may be the names of classes, unless there is a threshold for them."""
    words = [label.strip().casefold() for label in labels]
    if all(word.removeprefix("-").replace(".", "", 1).isdecimal() for word in words):
        return metric.info.threshold is not None or any("." in word for word in words)
    return set(words) <= {"true", "false"}
