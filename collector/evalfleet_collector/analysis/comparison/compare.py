"""Compares experiments example by example. The models are what `compare --json` prints."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from evalfleet_collector.analysis.comparison.changes import Regression, worst_regressions
from evalfleet_collector.analysis.comparison.config_diff import SetupChange, setup_changes
from evalfleet_collector.analysis.comparison.costs import cost_per_answer
from evalfleet_collector.analysis.comparison.moves import LabelChange, label_changes, moves_of
from evalfleet_collector.analysis.comparison.overall import OverallComparison, overall_comparisons
from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Pairing
from evalfleet_collector.analysis.summary.corpora import corpus_warnings
from evalfleet_collector.analysis.summary.models import PairwiseSummary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.summary.values import ERRORED, Positions, metrics_of
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import ALPHA
from evalfleet_collector.stats.paired import Estimate, holm
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.corpus import scorer_of

FIRST_IDS = 10
MAX_LABEL_CHANGES = 20  # of one metric, in each direction
Change = Literal["better", "worse", "unclear"]  # unclear: not significant once corrected


class Difference(BaseModel):
    """A difference over the examples scored on both sides. The figures are None where there are no such examples."""

    base: float | None = None
    candidate: float | None = None
    delta: float | None = None  # candidate minus base
    ci95: Interval | None = None  # of delta, not corrected
    p_value: float | None = None  # corrected for the number of metrics
    change: Change = "unclear"


class MetricComparison(Difference):
    measure: Literal["mean", "pass_rate"] = "mean"  # labels are compared by whether they pass
    higher_is_better: bool = True
    pairs: int = 0
    clusters: int | None = None  # that the pairs fall in; None where no two share one
    unpaired: int = 0  # examples in both experiments that one side or both did not score
    newly_errored: int = 0  # of those, the ones that the base scored and the candidate errored on
    more_errors: int = 0  # those, and the ones on which it errored in more repetitions than the base, but not in all
    improved: int = 0
    regressed: int = 0
    corpus: Difference | None = None  # on its own scale
    corpus_name: str = Field(default="corpus", exclude=True)
    regressions: list[Regression] = []  # the worst first


class OneSided(BaseModel):
    """What only one of the two experiments has."""

    examples: int = 0
    example_ids: list[str] = []  # the first few
    metrics: list[str] = []


class BothSides(BaseModel):
    """A figure of each whole experiment. It is None where it is not known."""

    base: float | None = None
    candidate: float | None = None


class Comparison(BaseModel):
    base: str
    candidate: str
    examples: int = 0  # in both
    more_errors: int = 0  # of those, the ones with `more_errors` on any metric
    metrics: dict[str, MetricComparison] = {}
    label_changes: dict[str, list[LabelChange]] = {}  # by metric, even one whose labels neither pass nor fail
    summary_metrics: dict[str, OverallComparison] = {}
    cost: BothSides = BothSides()  # what each run spent, as in its summary
    cost_per_answer: BothSides = BothSides()  # the target's alone, with a reused answer at the cost of its call
    latency_p50: BothSides = BothSides()
    latency_p95: BothSides = BothSides()
    only_in_base: OneSided = OneSided()
    only_in_candidate: OneSided = OneSided()
    differences: list[SetupChange] = []
    notes: list[str] = []  # warnings, such as an unfinished side or a metric that cannot be compared
    pairwise: PairwiseSummary | None = None  # with `--judge`


class Comparisons(BaseModel):
    comparisons: list[Comparison]  # one for each candidate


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
    comparison.notes += [*pairing.notes, *pairing.cluster_notes]
    comparison.notes += _selection_notes(base, candidate)
    _add_totals(db, comparison, base, candidate)
    if base.pk == candidate.pk:
        comparison.notes.append(f"Both sides are {base.id}: a name stands for its latest experiment.")
    if not comparison.examples:
        comparison.notes.append(
            "They have no example id in common. If their examples are the same, give both datasets one `id` column."
        )
    errored = np.zeros(candidate.example_count, bool)
    for key, paired in chain(pairing.pair_all(after), pairing.pair_lost(after)):
        moved = moves_of(pairing, paired)
        more_errors = moved["errored"].positions if "errored" in moved else np.empty(0, int)
        errored[more_errors] = True
        if relabelled := label_changes(moved, MAX_LABEL_CHANGES):
            comparison.label_changes[key] = relabelled
        if key not in after:
            continue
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
            clusters=paired.base.units.clusters,
            unpaired=comparison.examples - paired.pairs,
            newly_errored=_newly_errored(pairing, paired),
            more_errors=len(more_errors),
            improved=int((gains > 0).sum()),
            regressed=int((gains < 0).sum()),
            corpus=_difference(corpus) if corpus else None,
            corpus_name=scorer_of(after[key].info).name if corpus else "corpus",
            regressions=worst_regressions(db, paired, regressions),
        )
    comparison.more_errors = int(errored.sum())
    _correct_p_values(list(comparison.metrics.values()))
    return comparison


def _selection_notes(base: Experiment, candidate: Experiment) -> list[str]:
    """How the examples were chosen can decide the result, as when only an earlier run's failures were tried again."""
    return [
        note
        for side in {base.pk: base, candidate.pk: candidate}.values()
        if side.partial and side.plan.selection
        for note in (f"{side.id} ran only some of its dataset ({side.plan.selection}).", *side.plan.warnings)
    ]


def _add_totals(db: Database, comparison: Comparison, base: Experiment, candidate: Experiment) -> None:
    before, after = summary_of(db, base), summary_of(db, candidate)
    comparison.summary_metrics = overall_comparisons(before, after)
    for experiment, summary in ((base, before), (candidate, after)):
        for key, info in experiment.plan.metrics.items():
            if key in before.metrics and key in after.metrics:
                doubts = corpus_warnings(info, summary.metrics[key].corpus)
                comparison.notes += [f"In {experiment.id}, {doubt}" for doubt in doubts]
    old, new = before.latency, after.latency
    comparison.cost = BothSides(base=before.usage.cost, candidate=after.usage.cost)
    comparison.cost_per_answer = BothSides(base=cost_per_answer(db, base), candidate=cost_per_answer(db, candidate))
    comparison.latency_p50 = BothSides(base=old.p50 if old else None, candidate=new.p50 if new else None)
    comparison.latency_p95 = BothSides(base=old.p95 if old else None, candidate=new.p95 if new else None)


def _newly_errored(pairing: Pairing, paired: PairedMetric) -> int:
    before, after = paired.base.values, paired.candidate.values
    errored = after.examples_with(ERRORED) & ~after.scored_examples()
    return int((before.scored_examples()[pairing.in_base] & errored[pairing.in_candidate]).sum())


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
