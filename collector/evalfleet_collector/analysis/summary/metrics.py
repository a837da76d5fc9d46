"""Computes one metric's figures, over a whole experiment or over groups of its examples."""

from collections.abc import Mapping, Sequence

import numpy as np

from evalfleet_collector.analysis.summary.clusters import Clustering
from evalfleet_collector.analysis.summary.corpora import corpus_scores
from evalfleet_collector.analysis.summary.models import MetricSummary, Preference
from evalfleet_collector.analysis.summary.values import ERRORED, PASSED, MetricValues, Positions
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.stats.trials import chance_of_all
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.corpora import CorpusScore
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN

COMMONEST_LABELS = 50


def summarize_metric(
    db: Database, experiment: Experiment, metric: MetricValues, clustering: Clustering
) -> MetricSummary:
    [score] = corpus_scores(db, experiment, metric.info, [np.arange(len(metric.values))])
    return _figures(metric, clustering, score)


def summarize_groups(
    db: Database, experiment: Experiment, metric: MetricValues, clustering: Clustering, groups: Sequence[Positions]
) -> list[MetricSummary]:
    scored = zip(groups, corpus_scores(db, experiment, metric.info, groups), strict=True)
    return [_figures(metric.of_examples(positions), clustering.take(positions), score) for positions, score in scored]


def mean_and_interval(metric: MetricValues, units: Units) -> tuple[float, Interval | None]:
    """Examples with fewer scored repetitions weigh less in both. At least one item must have a number."""
    sums, counts = np.nansum(metric.values, axis=1), metric.measured.sum(axis=1, dtype=float)
    return _mean_of(metric.values[metric.measured]), units.interval(sums, counts, metric.info.low, metric.info.high)


def _mean_of(numbers: Floats) -> float:
    return float(numbers[0] if numbers.min() == numbers.max() else numbers.mean())


def _figures(metric: MetricValues, clustering: Clustering, corpus_score: CorpusScore | None) -> MetricSummary:
    passes = metric.outcomes == PASSED
    summary = MetricSummary(
        kind=metric.kind,
        scored=int((metric.outcomes > ERRORED if metric.kind == "label" else metric.measured).sum()),
        errored=int((metric.outcomes == ERRORED).sum()),
        threshold=metric.info.threshold,
        higher_is_better=metric.info.higher_is_better,
        labels=_label_counts(metric),
        corpus=corpus_score,
    )
    if metric.measured.any():
        summary.min, summary.max = float(np.nanmin(metric.values)), float(np.nanmax(metric.values))
        summary.mean, summary.ci95 = mean_and_interval(metric, clustering.units)
        summary.clusters = clustering.units.take(metric.scored_examples()).clusters
    if metric.can_pass and passes.size:
        summary.pass_rate = float(passes.mean())
        examples, repetitions = passes.shape
        if repetitions > 1:
            summary.pass_at_k, summary.pass_all_k = float(passes.any(axis=1).mean()), float(passes.all(axis=1).mean())
        tasks = clustering.units if clustering.are_tasks(repetitions) else Units(examples)
        if passes.size > tasks.count:
            passed, trials = tasks.totals(passes.sum(axis=1, dtype=float)), tasks.sizes * repetitions
            summary.pass_at = _by_k(1 - chance_of_all(trials - passed, trials))
            summary.pass_all = _by_k(chance_of_all(passed, trials))
    return summary


def _by_k(chances: Floats) -> dict[str, float]:
    """Rounding keeps the two figures for k = 1 equal."""
    return {str(k): round(chance, 12) for k, chance in enumerate(chances.tolist(), 1)}


def _label_counts(metric: MetricValues) -> dict[str, int]:
    indexes, counts = np.unique(metric.labels[metric.labels >= 0], return_counts=True)
    named = [(metric.label_names[index], int(count)) for index, count in zip(indexes, counts, strict=True)]
    return dict(sorted(named, key=lambda label: (-label[1], label[0]))[:COMMONEST_LABELS])


def summarize_preference(
    candidate: str, judgements: MetricValues, units: Units, orders: Mapping[str, int]
) -> Preference:
    """`orders` counts the pairs by how the two orders went."""
    values = judgements.values
    preference = Preference(
        candidate=candidate,
        wins=int((values == WIN).sum()),
        losses=int((values == LOSS).sum()),
        ties=int((values == TIE).sum()),
        errored=int((judgements.outcomes == ERRORED).sum()),
        favoured_first=orders.get("first", 0),
        favoured_second=orders.get("second", 0),
        unasked=orders.get("unasked", 0),
    )
    if asked := preference.judged - preference.unasked:
        preference.consistency = orders.get("agree", 0) / asked
    if preference.judged:
        preference.win_rate = (preference.wins + TIE * preference.ties) / preference.judged
        preference.clusters = units.take(judgements.scored_examples()).clusters
        _add_win_interval(preference, values, units)
    return preference


def _add_win_interval(preference: Preference, values: Floats, units: Units) -> None:
    """Every example weighs the same. A side is preferred only if it still is with every unjudged pair against it."""

    def interval(pairs: Floats) -> Interval | None:
        judged = (~np.isnan(pairs)).sum(axis=1, dtype=float)
        return units.interval(np.nansum(pairs, axis=1) / judged.clip(min=1), judged.clip(max=1), LOSS, WIN)

    preference.ci95 = interval(values)
    at_worst, at_best = (interval(np.nan_to_num(values, nan=end)) for end in (LOSS, WIN))
    if at_worst and at_worst[0] > TIE:
        preference.preferred = "candidate"
    elif at_best and at_best[1] < TIE:
        preference.preferred = "base"
