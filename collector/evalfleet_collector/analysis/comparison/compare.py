"""Compares experiments example by example."""

from collections.abc import Sequence

import numpy as np

from evalfleet_collector.analysis.comparison.config_diff import setup_changes
from evalfleet_collector.analysis.comparison.models import (
    Comparison,
    Comparisons,
    Difference,
    MetricComparison,
    OneSided,
)
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.comparison.regressions import worst_regressions
from evalfleet_collector.analysis.summary.values import Positions, metrics_of
from evalfleet_collector.stats.intervals import ALPHA
from evalfleet_collector.stats.paired import Estimate, holm
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

FIRST_IDS = 10


def compare(db: Database, base: Experiment, candidates: Sequence[Experiment], regressions: int = 5) -> Comparisons:
    """Lists up to `regressions` of the worst regressions for each metric."""
    return Comparisons(comparisons=[_compare(db, base, candidate, regressions) for candidate in candidates])


def _compare(db: Database, base: Experiment, candidate: Experiment, regressions: int) -> Comparison:
    pairing = Pairing(db, base, candidate)
    before, after = pairing.base_metrics, metrics_of(db, candidate)
    comparison = Comparison(
        base=base.id,
        candidate=candidate.id,
        examples=len(pairing.in_base),
        only_in_base=_one_sided(db, base, pairing.in_base, [key for key in before if key not in after]),
        only_in_candidate=_one_sided(db, candidate, pairing.in_candidate, [key for key in after if key not in before]),
        differences=setup_changes(pairing),
        notes=[
            f"{side.id} is not complete: {side.done:,}/{side.total:,} items are done."
            for side in (base, candidate)
            if side.status != "completed"
        ],
    )
    if base.pk == candidate.pk:
        comparison.notes.append(f"Both sides are {base.id}: a name stands for its latest experiment.")
    if not comparison.examples:
        comparison.notes.append("They have no example id in common. Give both datasets an `id` column.")
    for key, paired in pairing.pair_all(after):
        if paired.mismatch:
            comparison.notes.append(f"{key} is not compared: {paired.mismatch}.")
            continue
        gains, corpus = paired.gains(), paired.corpus_estimate(db)
        if not paired.same_corpus_score:
            comparison.notes.append(f"{key} is computed differently on the two sides, so it has no corpus difference.")
        comparison.metrics[key] = MetricComparison(
            **_difference(paired.estimate()).model_dump(),
            measure=paired.measure,
            higher_is_better=paired.sign > 0,
            pairs=paired.pairs,
            unpaired=comparison.examples - paired.pairs,
            improved=int((gains > 0).sum()),
            regressed=int((gains < 0).sum()),
            corpus=_difference(corpus) if corpus else None,
            regressions=worst_regressions(db, paired, regressions),
        )
    _correct_p_values(list(comparison.metrics.values()))
    return comparison


def _difference(estimate: Estimate | None) -> Difference:
    if estimate is None:
        return Difference()
    return Difference(
        base=estimate.base,
        candidate=estimate.candidate,
        delta=estimate.delta,
        ci95=estimate.interval(),
        p_value=estimate.p_value,
    )


def _correct_p_values(metrics: list[MetricComparison]) -> None:
    """A corpus score is another view of its metric, so it takes that metric's place in the correction."""
    tested = [metric for metric in metrics if metric.p_value is not None]
    of_means = holm([metric.p_value or 0 for metric in tested])
    of_corpora = holm([(metric.corpus or metric).p_value or 0 for metric in tested])
    for metric, mean_p, corpus_p in zip(tested, of_means, of_corpora, strict=True):
        for difference, p_value in ((metric, mean_p), (metric.corpus, corpus_p)):
            if difference is not None:
                difference.p_value = p_value
                if difference.delta and p_value < ALPHA:
                    difference.change = "better" if (difference.delta > 0) == metric.higher_is_better else "worse"


def _one_sided(db: Database, experiment: Experiment, shared: Positions, metrics: list[str]) -> OneSided:
    alone = np.ones(experiment.example_count, bool)
    alone[shared] = False
    ids = [example.id for example in rows.examples_at(db, experiment, np.flatnonzero(alone)[:FIRST_IDS].tolist())]
    return OneSided(examples=int(alone.sum()), example_ids=ids, metrics=metrics)
