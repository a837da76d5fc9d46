"""One metric's results as compact arrays, 11 bytes an item, with a row for each example."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, case, func, select

from evalfleet_collector.analysis.summary.cache import recall
from evalfleet_collector.analysis.summary.models import Kind
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import FIGURES_PAGE, pages
from evalfleet_collector.store.tables import scores
from evalfleet_shared.records.metrics import MetricInfo, MetricResult
from evalfleet_shared.spec.plan import Step


@dataclass(frozen=True)
class Metric:
    info: MetricInfo  # of kind "unknown" where a user's function gives it
    step: str
    sample: MetricResult | None = None  # of a user's function: the first result with a value

    @property
    def key(self) -> str:
        return self.info.key


def is_open(step: Step) -> bool:
    """Whether its keys are known only once it has run."""
    return not step.metrics or any(info.kind == "unknown" for info in step.metrics)


def metrics_of(db: Database, experiment: Experiment) -> dict[str, Metric]:
    """In the order of the evaluators."""
    declared = {info.key: step.key for step in experiment.plan.steps if not is_open(step) for info in step.metrics}
    found: dict[str, Metric] = {}
    with db.reading() as connection:
        for step in experiment.plan.steps:
            known = [Metric(info, step.key) for info in step.metrics]
            for metric in _given_by(connection, experiment, step) if is_open(step) else known:
                if declared.get(metric.key, step.key) == step.key:
                    found.setdefault(metric.key, metric)
    return found


def _given_by(connection: Connection, experiment: Experiment, step: Step) -> list[Metric]:
    own = (scores.c.experiment == experiment.pk, scores.c.step == step.key)
    first = func.coalesce(
        func.min(scores.c.item).filter(scores.c.value.is_not(None)),
        func.min(scores.c.item).filter(scores.c.outcome != "errored"),
    )
    firsts = dict(sorted(connection.execute(select(scores.c.key, first).where(*own).group_by(scores.c.key)).all()))
    infos = {info.key: info for info in step.metrics}
    keys = list(dict.fromkeys([*infos, *firsts]))
    if firsts.get(step.key) is None:  # the step's own key then holds only the errors of the whole step
        keys = [key for key in keys if key != step.key] or [step.key]
    metrics = []
    for key in keys:
        info, sample = infos.get(key) or MetricInfo(key=key, kind="unknown"), None
        if firsts.get(key) is not None:
            data = select(scores.c.data).where(*own, scores.c.key == key, scores.c.item == firsts[key])
            sample = MetricResult.model_validate_json(connection.execute(data).scalar_one())
            info = info.model_copy(update={"higher_is_better": sample.higher_is_better, "threshold": sample.threshold})
        metrics.append(Metric(info, step.key, sample))
    return metrics


Positions = NDArray[np.int64]

ABSENT, ERRORED, SCORED, FAILED, PASSED = range(5)
PAGE = 1000
_MAX_LABELS = 10_000
_OUTCOME = case(
    {"errored": ERRORED, "scored": SCORED, "failed": FAILED, "passed": PASSED}, value=scores.c.outcome, else_=ABSENT
)


@dataclass(frozen=True)
class MetricValues:
    """Each array is examples by repetitions, so an item's number is its flat index."""

    info: MetricInfo  # with a user's function's kind and scale settled
    can_pass: bool
    outcomes: NDArray[np.int8]
    values: Floats  # NaN where there is no number
    labels: NDArray[np.int16]  # a place in `label_names`, or -1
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

    def of_examples(self, positions: Positions) -> "MetricValues":
        outcomes, values, labels = self.outcomes[positions], self.values[positions], self.labels[positions]
        return replace(self, outcomes=outcomes, values=values, labels=labels)

    def example_means(self) -> Floats:
        """NaN for an example with no scored repetition."""
        counts = self.measured.sum(axis=1)
        means: Floats = np.nansum(self.values, axis=1) / np.where(counts, counts, np.nan)
        return means

    def as_passes(self) -> "MetricValues":
        """1 for a pass and 0 for a failure, which gives labels a number."""
        values = np.where(self.outcomes >= FAILED, self.outcomes == PASSED, np.nan)
        return replace(self, info=MetricInfo(key=self.info.key, kind="boolean", low=0, high=1), values=values)


def values_of(db: Database, experiment: Experiment, metric: Metric) -> MetricValues:
    return recall(experiment, ("values", metric.key), lambda: _read(db, experiment, metric))


def _read(db: Database, experiment: Experiment, metric: Metric) -> MetricValues:
    outcomes, values = np.zeros(experiment.total, np.int8), np.full(experiment.total, np.nan)
    labels, places = np.full(experiment.total, -1, np.int16), dict[str, int]()
    own = scores.c.experiment == experiment.pk
    scan = partial(pages, db, number=scores.c.item, count=experiment.total, size=FIGURES_PAGE)
    if metric.info.kind == "unknown":  # a function that fails cannot say which keys it would have given
        of_step = select(scores.c.item).where(own, scores.c.step == metric.step).group_by(scores.c.item)
        for page in scan(of_step.having(func.max(_OUTCOME) == ERRORED)):
            outcomes[np.ravel(page)] = ERRORED
    of_metric = own & (scores.c.key == metric.key)
    for page in scan(select(scores.c.item, _OUTCOME, scores.c.value).where(of_metric)):
        columns = np.array([*chain.from_iterable(page)], float).reshape(-1, 3).T
        items = columns[0].astype(int)
        outcomes[items], values[items] = columns[1:]
    if metric.info.kind in ("label", "unknown"):
        labelled = select(scores.c.item, scores.c.label).where(of_metric, scores.c.label.is_not(None))
        with db.reading() as connection:
            for item, label in connection.execute(labelled.execution_options(yield_per=PAGE)):
                labels[item] = _place(label, places)
    values[np.isinf(values)] = np.nan
    info = _settled(metric, values[~np.isnan(values)])
    can_pass = (info.kind != "unknown" and info.can_pass) or info.threshold is not None or (outcomes >= FAILED).any()
    shape = (-1, experiment.repetitions)
    return MetricValues(
        info, bool(can_pass), outcomes.reshape(shape), values.reshape(shape), labels.reshape(shape), list(places)
    )


def _place(label: str, places: dict[str, int]) -> int:
    if label not in places and len(places) >= _MAX_LABELS:
        return -1
    return places.setdefault(label, len(places))


def _settled(metric: Metric, numbers: Floats) -> MetricInfo:
    kind, low, high = metric.info.kind, metric.info.low, metric.info.high
    if kind == "unknown" and metric.sample:
        binary = bool(len(numbers)) and bool(np.isin(numbers, (0, 1)).all())
        is_boolean = binary and isinstance(metric.sample.value, bool)
        kind = "boolean" if is_boolean else "number" if len(numbers) else "label"
        if binary and low is None and high is None:
            low, high = 0, 1
    if kind == "boolean":
        low, high = 0, 1
    if len(numbers):  # a scale that the values overrun is no scale
        low = low if low is None or low <= numbers.min() else None
        high = high if high is None or high >= numbers.max() else None
    threshold = None if kind == "label" else metric.info.threshold  # a function's is for its numbers
    return metric.info.model_copy(update={"kind": kind, "low": low, "high": high, "threshold": threshold})
