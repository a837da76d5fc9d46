"""Reads one metric's scores as compact arrays, 11 bytes an item, with a row for each example."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.summary.models import Kind
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store import rows, scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.metrics import MetricInfo, MetricResult
from evalfleet_shared.spec.plan import Step

T = TypeVar("T")
Positions = NDArray[np.int64]

ABSENT, ERRORED, SCORED, FAILED, PASSED = range(5)
_OUTCOME_CODES = {"errored": ERRORED, "scored": SCORED, "failed": FAILED, "passed": PASSED}
_MAX_LABELS = 10_000
_MAX_ARRAYS, _MAX_ITEMS = 64, 2_000_000  # about 24 MB

_cache: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class Metric:
    info: MetricInfo  # of kind "unknown" where a user's function gives it
    step: str
    sample: MetricResult | None = None  # of a user's function: the first result with a value

    @property
    def key(self) -> str:
        return self.info.key


def is_open(step: Step) -> bool:
    """Returns whether the step's keys are known only once it has run."""
    return not step.metrics or any(info.kind == "unknown" for info in step.metrics)


def metrics_of(db: Database, experiment: Experiment) -> dict[str, Metric]:
    """Returns the experiment's metrics by key, in the order of the evaluators."""
    declared = {info.key: step.key for step in experiment.plan.steps if not is_open(step) for info in step.metrics}
    metrics: dict[str, Metric] = {}
    for step in experiment.plan.steps:
        planned = [Metric(info, step.key) for info in step.metrics]
        for metric in _discover_metrics(db, experiment, step) if is_open(step) else planned:
            if declared.get(metric.key, step.key) == step.key:
                metrics.setdefault(metric.key, metric)
    return metrics


def _discover_metrics(db: Database, experiment: Experiment, step: Step) -> Iterator[Metric]:
    samples, infos = rows.samples_of_step(db, experiment, step.key), {info.key: info for info in step.metrics}
    keys = list(dict.fromkeys([*infos, *samples]))
    if samples.get(step.key) is None:  # the step's key then has only the errors of the whole step
        keys = [key for key in keys if key != step.key] or [step.key]
    for key in keys:
        info = infos.get(key) or MetricInfo(key=key, kind="unknown")
        if sample := samples.get(key):
            info = info.model_copy(update={"higher_is_better": sample.higher_is_better, "threshold": sample.threshold})
        yield Metric(info, step.key, sample)


@dataclass(frozen=True)
class MetricValues:
    """Each array is examples by repetitions, so an item's number is its flat index."""

    info: MetricInfo  # with a user's function's kind and scale inferred
    can_pass: bool
    outcomes: NDArray[np.int8]
    values: Floats  # NaN where there is no number
    labels: NDArray[np.int16]  # an index into `label_names`, or -1
    label_names: list[str]

    @property
    def kind(self) -> Kind:
        return "number" if self.info.kind == "unknown" else self.info.kind

    @property
    def span(self) -> float | None:
        return None if self.info.low is None or self.info.high is None else self.info.high - self.info.low

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    def examples_with(self, *outcomes: int) -> NDArray[np.bool_]:
        """Returns, for each example, whether any of its items has one of these outcomes."""
        return np.asarray(np.isin(self.outcomes, outcomes).any(axis=1))

    def scored_examples(self) -> NDArray[np.bool_]:
        return np.asarray(self.measured.any(axis=1))

    def of_examples(self, positions: Positions) -> "MetricValues":
        outcomes, values, labels = self.outcomes[positions], self.values[positions], self.labels[positions]
        return replace(self, outcomes=outcomes, values=values, labels=labels)

    def example_means(self) -> Floats:
        """Returns each example's mean, or NaN where no repetition is scored."""
        counts = self.measured.sum(axis=1)
        means: Floats = np.nansum(self.values, axis=1) / np.where(counts, counts, np.nan)
        return means

    def as_passes(self) -> "MetricValues":
        """Returns 1 for each pass and 0 for each failure, so that labels can be compared."""
        values = np.where(self.outcomes >= FAILED, self.outcomes == PASSED, np.nan)
        return replace(self, info=MetricInfo(key=self.info.key, kind="boolean", low=0, high=1), values=values)


def cached(experiment: Experiment, what: Hashable, read: Callable[[], T], is_final: bool = False) -> T:
    """Caches an array of a complete experiment, since one report asks for it several times. It must not be changed.

    What `is_final` from the start, as the examples are, is cached while it runs too.
    """
    if experiment.status != "completed" and not is_final:
        return read()
    key = (experiment.key, experiment.lease_epoch, what)  # running it again takes a new lease
    with _cache_lock:
        if key in _cache:
            _cache.move_to_end(key)
            return cast(T, _cache[key][1])
    array = read()
    with _cache_lock:
        _cache[key] = (experiment.total, array)
        while len(_cache) > _MAX_ARRAYS or sum(items for items, _ in _cache.values()) > _MAX_ITEMS:
            _cache.popitem(last=False)
    return array


def values_of(db: Database, experiment: Experiment, metric: Metric) -> MetricValues:
    return cached(experiment, ("values", metric.key), lambda: _read(db, experiment, metric))


def _read(db: Database, experiment: Experiment, metric: Metric) -> MetricValues:
    outcomes, values = np.zeros(experiment.total, np.int8), np.full(experiment.total, np.nan)
    labels, label_indexes = np.full(experiment.total, -1, np.int16), dict[str, int]()
    if metric.info.kind == "unknown":  # a function that fails cannot say which keys it would have given
        for errored in scans.errored_step_pages(db, experiment, metric.step):
            outcomes[np.ravel(errored)] = ERRORED
    for page in scans.outcome_pages(db, experiment, metric.key, _OUTCOME_CODES):
        columns = np.array([*chain.from_iterable(page)], float).reshape(-1, 3).T
        items = columns[0].astype(int)
        outcomes[items], values[items] = columns[1:]
    if metric.info.kind in ("label", "unknown"):
        for item, label in scans.labels(db, experiment, metric.key):
            if label in label_indexes or len(label_indexes) < _MAX_LABELS:
                labels[item] = label_indexes.setdefault(label, len(label_indexes))
    values[np.isinf(values)] = np.nan
    info = _infer_info(metric, values[~np.isnan(values)])
    can_pass = (info.kind != "unknown" and info.can_pass) or info.threshold is not None or (outcomes >= FAILED).any()
    shape = (-1, experiment.repetitions)
    by_example = (outcomes.reshape(shape), values.reshape(shape), labels.reshape(shape))
    return MetricValues(info, bool(can_pass), *by_example, list(label_indexes))


def _infer_info(metric: Metric, numbers: Floats) -> MetricInfo:
    kind, low, high = metric.info.kind, metric.info.low, metric.info.high
    if kind == "unknown" and metric.sample:
        binary = bool(len(numbers)) and bool(np.isin(numbers, (0, 1)).all())
        is_boolean = binary and isinstance(metric.sample.value, bool)
        kind = "boolean" if is_boolean else "number" if len(numbers) else "label"
        if binary and low is None and high is None:
            low, high = 0, 1
    if kind == "boolean":
        low, high = 0, 1
    if len(numbers):  # an end of the scale that the values exceed is dropped
        low = low if low is None or low <= numbers.min() else None
        high = high if high is None or high >= numbers.max() else None
    threshold = None if kind == "label" else metric.info.threshold  # a function's threshold applies only to its numbers
    return metric.info.model_copy(update={"kind": kind, "low": low, "high": high, "threshold": threshold})
