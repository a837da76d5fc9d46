"""Computes one metric's figures, over a whole experiment or over groups of its examples."""

from collections.abc import Mapping, Sequence

import numpy as np

from evalfleet_collector.analysis.summary.models import CorpusScore, MetricSummary, Preference
from evalfleet_collector.analysis.summary.values import ERRORED, PASSED, MetricValues, Positions, corpus_statistics
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats, mean_interval
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import corpus
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN

COMMONEST_LABELS = 50


def summarize_metric(db: Database, experiment: Experiment, metric: MetricValues) -> MetricSummary:
    [score] = _corpus_scores(db, experiment, metric, [np.arange(len(metric.values))])
    return _figures(metric, score)


def summarize_groups(
    db: Database, experiment: Experiment, metric: MetricValues, groups: Sequence[Positions]
) -> list[MetricSummary]:
    scored = zip(groups, _corpus_scores(db, experiment, metric, groups), strict=True)
    return [_figures(metric.of_examples(positions), score) for positions, score in scored]


def _interval(metric: MetricValues) -> Interval | None:
    """Examples with fewer scored repetitions weigh less, as they do in the mean."""
    counts, sums = metric.measured.sum(axis=1), np.nansum(metric.values, axis=1)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if not len(counts):
        return None
    mean = sums.sum() / counts.sum()
    by_example = sums / counts if counts.min() == counts.max() else mean + (sums - mean * counts) / counts.mean()
    return mean_interval(by_example, metric.info.low, metric.info.high)


def _figures(metric: MetricValues, corpus_score: CorpusScore | None) -> MetricSummary:
    numbers, passes = metric.values[metric.measured], metric.outcomes == PASSED
    summary = MetricSummary(
        kind=metric.kind,
        scored=int((metric.outcomes > ERRORED).sum()) if metric.kind == "label" else len(numbers),
        errored=int((metric.outcomes == ERRORED).sum()),
        threshold=metric.info.threshold,
        higher_is_better=metric.info.higher_is_better,
        labels=_label_counts(metric),
        corpus=corpus_score,
    )
    if len(numbers):
        summary.min, summary.max = float(numbers.min()), float(numbers.max())
        summary.mean = summary.min if summary.min == summary.max else float(numbers.mean())
        summary.ci95 = _interval(metric)
    if metric.can_pass and passes.size:
        summary.pass_rate = float(passes.mean())
        if passes.shape[1] > 1:
            summary.pass_at_k, summary.pass_all_k = float(passes.any(axis=1).mean()), float(passes.all(axis=1).mean())
    return summary


def _label_counts(metric: MetricValues) -> dict[str, int]:
    indexes, counts = np.unique(metric.labels[metric.labels >= 0], return_counts=True)
    named = [(metric.label_names[index], int(count)) for index, count in zip(indexes, counts, strict=True)]
    return dict(sorted(named, key=lambda label: (-label[1], label[0]))[:COMMONEST_LABELS])


def _corpus_scores(
    db: Database, experiment: Experiment, metric: MetricValues, groups: Sequence[Positions]
) -> list[CorpusScore | None]:
    """Each group's positions must be in ascending order."""
    if (spec := metric.info.corpus) is None:
        return [None] * len(groups)
    sums: dict[int, Floats] = {}
    reference_counts: list[set[int]] = [set() for _ in groups]
    for positions, statistics in corpus_statistics(db, experiment, metric.info.key):
        for index, group in enumerate(groups):
            in_group = statistics[group[np.searchsorted(group, positions).clip(max=len(group) - 1)] == positions]
            if len(in_group):
                sums[index] = sums.get(index, 0) + in_group.sum(axis=0)
                reference_counts[index].update(in_group[:, -1].astype(int).tolist())
    return [
        CorpusScore(score=corpus.score_corpus(spec, sums[index].tolist()), signature=corpus.signature(spec, counts))
        if counts
        else None
        for index, counts in enumerate(reference_counts)
    ]


def summarize_preference(candidate: str, judgements: MetricValues, orders: Mapping[str, int]) -> Preference:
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
        _add_win_interval(preference, values)
    return preference


def _add_win_interval(preference: Preference, values: Floats) -> None:
    """The example is the unit. A side is preferred only if it still is with every unjudged pair against it."""
    preference.ci95 = mean_interval(np.nanmean(values[~np.isnan(values).all(axis=1)], axis=1), LOSS, WIN)
    at_worst, at_best = (mean_interval(np.nan_to_num(values, nan=end).mean(axis=1), LOSS, WIN) for end in (LOSS, WIN))
    if at_worst and at_worst[0] > TIE:
        preference.preferred = "candidate"
    elif at_best and at_best[1] < TIE:
        preference.preferred = "base"
