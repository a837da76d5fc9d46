"""Lines two experiments up by example id, and measures one metric's difference between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from evalfleet_collector.analysis.comparison.matching import match_examples
from evalfleet_collector.analysis.summary.clusters import clustering_of, shared_clustering
from evalfleet_collector.analysis.summary.corpora import corpus_statistics
from evalfleet_collector.analysis.summary.values import Metric, MetricValues, Positions, metrics_of, values_of
from evalfleet_collector.stats.bootstrap import Corpus, blocks_for, paired_bootstrap
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.paired import Estimate, differences, paired_mean
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.records.corpora import BlockPage


@dataclass(frozen=True)
class Side:
    experiment: Experiment
    values: MetricValues
    positions: Positions  # of the examples scored on both sides
    means: Floats  # of those, over their repetitions
    units: Units  # of those, and the same on both sides

    def extreme_items(self, indexes: Positions, signs: Floats) -> Positions:
        """Returns each example's item with the highest value times its sign."""
        positions = self.positions[indexes]
        repetitions: Positions = np.nanargmax(self.values.values[positions] * signs[:, None], axis=1)
        return positions * self.experiment.repetitions + repetitions

    def corpus(self, db: Database) -> Corpus | None:
        """Returns None if the metric has no corpus score."""
        if self.values.info.corpus is None:
            return None
        scorer, units = scorer_of(self.values.info), self.units
        blocks = units.for_each_example(blocks_for(units.count))
        summed = scorer.block_sums(_block_pages(db, self, blocks), int(blocks.max()) + 1)
        return summed and Corpus(summed.sums, summed.scorer, units.examples, units, scorer.span, summed.fingerprints)


@dataclass(frozen=True)
class PairedMetric:
    base: Side
    candidate: Side
    measure: Literal["mean", "pass_rate"]
    mismatch: str | None  # why the two sides cannot be compared

    @property
    def pairs(self) -> int:
        return len(self.base.positions)

    @property
    def sign(self) -> int:
        """The factor that turns a difference into a gain."""
        return 1 if self.candidate.values.info.higher_is_better else -1

    @property
    def span(self) -> float | None:
        """The length of the scale is None unless both sides have the same one."""
        before, after = self.base.values.info, self.candidate.values.info
        return self.candidate.values.span if (before.low, before.high) == (after.low, after.high) else None

    @property
    def same_corpus_score(self) -> bool:
        return self.base.values.info.corpus == self.candidate.values.info.corpus

    def gains(self) -> Floats:
        return self.sign * differences(self.base.means, self.candidate.means)

    def representative_items(self, indexes: Positions) -> tuple[Positions, Positions]:
        """Returns the base's and the candidate's items that best show the change in each of these examples."""
        rises = np.sign(self.candidate.means[indexes] - self.base.means[indexes])
        return self.base.extreme_items(indexes, -rises), self.candidate.extreme_items(indexes, rises)

    def estimate(self) -> Estimate | None:
        return paired_mean(self.base.means, self.candidate.means, self.span, self.base.units) if self.pairs else None

    def corpus_estimate(self, db: Database) -> Estimate | None:
        """Returns None unless both sides compute the same corpus score."""
        if not self.pairs or not self.same_corpus_score:
            return None
        base, candidate = self.base.corpus(db), self.candidate.corpus(db)
        return paired_bootstrap(base, candidate) if base and candidate else None


class Pairing:
    """`in_base` and `in_candidate` are the positions of the examples that both have, in the candidate's order."""

    def __init__(self, db: Database, base: Experiment, candidate: Experiment) -> None:
        self.db, self.base, self.candidate = db, base, candidate
        self.base_metrics = metrics_of(db, base)
        self.in_base, self.in_candidate, self.notes = match_examples(db, base, candidate)

    @cached_property
    def _clustering(self) -> tuple[Units, str | None]:
        sides = ((self.candidate, self.in_candidate), (self.base, self.in_base))
        return shared_clustering({side.id: clustering_of(self.db, side).take(shared) for side, shared in sides})

    @property
    def units(self) -> Units:
        """The clusters of the examples that both have are the candidate's or, if it has none, the base's."""
        return self._clustering[0]

    @property
    def cluster_notes(self) -> list[str]:
        return [note] if (note := self._clustering[1]) else []

    def pair_all(self, metrics: dict[str, Metric]) -> Iterator[tuple[str, PairedMetric]]:
        """Pairs each of the candidate's metrics that the base has too."""
        for key, metric in metrics.items():
            if key in self.base_metrics:
                yield key, self.pair(values_of(self.db, self.candidate, metric))

    def pair_lost(self, metrics: dict[str, Metric]) -> Iterator[tuple[str, PairedMetric]]:
        """Pairs each key that a function gave only in the base. One that raises on every item gives no key at all."""
        steps = {step.key for step in self.candidate.plan.steps}
        for key, metric in self.base_metrics.items():
            if key not in metrics and metric.info.kind == "unknown" and metric.step in steps:
                yield key, self.pair(values_of(self.db, self.candidate, metric))

    def pair(self, new: MetricValues) -> PairedMetric:
        """Pairs the candidate's values of a metric with the base's."""
        old = values_of(self.db, self.base, self.base_metrics[new.info.key])
        before, after = (values.as_passes() if values.kind == "label" else values for values in (old, new))
        base_means, candidate_means = before.example_means()[self.in_base], after.example_means()[self.in_candidate]
        both = ~np.isnan(base_means) & ~np.isnan(candidate_means)
        units = self.units.take(both)
        return PairedMetric(
            Side(self.base, before, self.in_base[both], base_means[both], units),
            Side(self.candidate, after, self.in_candidate[both], candidate_means[both], units),
            measure="pass_rate" if new.kind == "label" else "mean",
            mismatch=mismatch_of(old, new),
        )


def mismatch_of(base: MetricValues, candidate: MetricValues) -> str | None:
    if not all(side.measured.any() or side.label_names for side in (base, candidate)):
        return None
    if (base.kind == "label") != (candidate.kind == "label"):
        return "it gives labels on one side and numbers on the other"
    if candidate.kind == "label" and not (base.can_pass and candidate.can_pass):
        return "its labels neither pass nor fail"
    if base.info.higher_is_better != candidate.info.higher_is_better:
        return "higher is better on one side and worse on the other"
    return None


def _block_pages(db: Database, side: Side, blocks: Positions) -> Iterator[BlockPage]:
    """Each example weighs the same on both sides, however many of its repetitions were scored."""
    block_of = np.full(len(side.values.values), -1)
    block_of[side.positions] = blocks
    scored = side.values.measured.sum(axis=1)
    for positions, statistics in corpus_statistics(db, side.experiment, side.values.info):
        paired = block_of[positions] >= 0
        yield BlockPage(statistics[paired], block_of[positions[paired]], 1 / scored[positions[paired]])
