"""Lines two experiments up by example id, and measures one metric's difference between them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evalfleet_collector.analysis.summary.metrics import corpus_statistics
from evalfleet_collector.analysis.summary.values import MetricValues, Positions, cached
from evalfleet_collector.stats.bootstrap import blocks_for, paired_bootstrap
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.paired import Estimate, differences, paired_mean
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import escaped_ids
from evalfleet_shared import corpus


@dataclass(frozen=True)
class Pairing:
    """The positions of the examples that both experiments have, in the candidate's order."""

    base: Positions
    candidate: Positions


@dataclass(frozen=True)
class Side:
    experiment: Experiment
    values: MetricValues
    positions: Positions  # of the examples scored on both sides
    means: Floats  # of those, over their repetitions


@dataclass(frozen=True)
class PairedMetric:
    base: Side
    candidate: Side

    @property
    def pairs(self) -> int:
        return len(self.base.positions)

    @property
    def sign(self) -> int:
        """The factor that turns a difference into a gain."""
        return 1 if self.candidate.values.info.higher_is_better else -1

    def gains(self) -> Floats:
        return self.sign * differences(self.base.means, self.candidate.means)

    def estimate(self) -> Estimate | None:
        before, after = self.base.values.info, self.candidate.values.info
        span = self.candidate.values.span if (before.low, before.high) == (after.low, after.high) else None
        return paired_mean(self.base.means, self.candidate.means, span) if self.pairs else None

    def corpus_estimate(self, db: Database) -> Estimate | None:
        """Returns None unless both sides compute the same corpus score."""
        spec = self.candidate.values.info.corpus
        if not self.pairs or spec is None or spec != self.base.values.info.corpus:
            return None
        blocks = blocks_for(self.pairs)
        base, candidate = _block_sums(db, self.base, blocks), _block_sums(db, self.candidate, blocks)
        if base is None or candidate is None:
            return None
        return paired_bootstrap(base, candidate, partial(corpus.score_corpus, spec), self.pairs)


def line_up(db: Database, base: Experiment, candidate: Experiment) -> Pairing:
    """Matches the ids' hashes. A join could turn quadratic, since a planner has no statistics on a new experiment."""
    _, in_candidate, in_base = np.intersect1d(_id_hashes(db, candidate), _id_hashes(db, base), return_indices=True)
    order = np.argsort(in_candidate)
    return Pairing(in_base[order], in_candidate[order])


def mismatch(base: MetricValues, candidate: MetricValues) -> str | None:
    """Returns why the two cannot be compared, or None if they can."""
    if not all(side.measured.any() or side.label_names for side in (base, candidate)):
        return None
    if (base.kind == "label") != (candidate.kind == "label"):
        return "it gives labels on one side and numbers on the other"
    if candidate.kind == "label" and not (base.can_pass and candidate.can_pass):
        return "its labels neither pass nor fail"
    if base.info.higher_is_better != candidate.info.higher_is_better:
        return "higher is better on one side and worse on the other"
    return None


def pair(
    pairing: Pairing, base: tuple[Experiment, MetricValues], candidate: tuple[Experiment, MetricValues]
) -> PairedMetric:
    before, after = (values.as_passes() if values.kind == "label" else values for _, values in (base, candidate))
    base_means, candidate_means = before.example_means()[pairing.base], after.example_means()[pairing.candidate]
    both = ~np.isnan(base_means) & ~np.isnan(candidate_means)
    return PairedMetric(
        Side(base[0], before, pairing.base[both], base_means[both]),
        Side(candidate[0], after, pairing.candidate[both], candidate_means[both]),
    )


def _block_sums(db: Database, side: Side, blocks: Positions) -> Floats | None:
    """Each example weighs the same on both sides, however many of its repetitions were scored."""
    block_of = np.full(len(side.values.values), -1)
    block_of[side.positions] = blocks
    scored, sums = side.values.measured.sum(axis=1), None
    for positions, statistics in corpus_statistics(db, side.experiment, side.values.info.key):
        if sums is None:
            sums = np.zeros((blocks.max() + 1, statistics.shape[1]))
        paired = block_of[positions] >= 0
        np.add.at(sums, block_of[positions[paired]], statistics[paired] / scored[positions[paired], None])
    return sums


def _id_hashes(db: Database, experiment: Experiment) -> Positions:
    return cached(experiment, "ids", lambda: np.fromiter(map(hash, escaped_ids(db, experiment)), np.int64))
