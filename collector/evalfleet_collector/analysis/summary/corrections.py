"""Sets people's labels beside the judge's verdicts, for each metric that has a random sample of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evalfleet_collector.analysis.labels.cautions import cautions
from evalfleet_collector.analysis.labels.samples import Labels, labelled_metrics, labels_of
from evalfleet_collector.analysis.labels.subjects import Order, random_order
from evalfleet_collector.analysis.summary.clusters import clustering_of
from evalfleet_collector.analysis.summary.models import Corrected
from evalfleet_collector.analysis.summary.values import ERRORED, PASSED, Metric, metrics_of, values_of
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.correction import Mask, Tally, tally_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment


@dataclass(frozen=True)
class Correction:
    tally: Tally
    errored: int  # items that errored and cannot be labelled, as where the target gave no answer
    warnings: list[str]  # reasons to doubt the labels

    @property
    def figures(self) -> Corrected | None:
        tally = self.tally
        return (
            Corrected(pass_rate=tally.pass_rate, ci95=tally.interval(), labels=tally.labels) if tally.labels else None
        )

    @property
    def bounds(self) -> Interval:
        """The interval that a gate judges, which tries the errored items both ways."""
        return self.tally.interval(self.errored)


Corrections = Mapping[str, Correction]


def corrections_of(db: Database, experiment: Experiment) -> Corrections:
    """Makes one query where there are no labels. A sample of an unfinished experiment would not stand for all of it."""
    if experiment.status != "completed" or not (keys := labelled_metrics(db, experiment)):
        return {}
    metrics = metrics_of(db, experiment)
    found = ((metrics[key], labels_of(db, experiment, key)) for key in keys if key in metrics)
    return {metric.key: _correction(db, experiment, metric, labels) for metric, labels in found if labels.population}


def _correction(db: Database, experiment: Experiment, metric: Metric, labels: Labels) -> Correction:
    outcomes = values_of(db, experiment, metric).outcomes

    def mask(items: list[int] | Order) -> Mask:
        chosen = np.zeros(outcomes.shape, bool)
        chosen.flat[np.asarray(items, int)] = True
        return chosen

    drawable, units = mask(random_order(db, experiment, metric.key)), clustering_of(db, experiment).units
    passed, failed = (mask([item for item, label in labels.random.items() if label == each]) for each in (True, False))
    tally = tally_of(outcomes == PASSED, drawable, passed, failed, mask(labels.skipped), units)
    warnings = [f"Labels of {metric.key}: {caution[0].lower()}{caution[1:]}" for caution in cautions(labels)]
    return Correction(tally, int(((outcomes == ERRORED) & ~drawable).sum()), warnings)
