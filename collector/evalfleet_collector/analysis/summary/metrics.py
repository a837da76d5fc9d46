"""One metric's figures, over a whole experiment or over groups of its examples."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from evalfleet_collector.analysis.summary.models import CorpusScore, MetricSummary
from evalfleet_collector.analysis.summary.values import ERRORED, PASSED, MetricValues, Positions
from evalfleet_collector.stats import Interval
from evalfleet_collector.stats.intervals import Floats, mean_interval
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import corpus

COMMONEST_LABELS = 50


def summarize_metric(db: Database, experiment: Experiment, found: MetricValues) -> MetricSummary:
    summary = _figures(found)
    [summary.corpus] = _corpus_scores(db, experiment, found, [np.arange(len(found.values))])
    return summary


def summarize_groups(
    db: Database, experiment: Experiment, found: MetricValues, groups: Sequence[Positions]
) -> list[MetricSummary]:
    summaries = [_figures(found.of_examples(positions)) for positions in groups]
    for summary, score in zip(summaries, _corpus_scores(db, experiment, found, groups), strict=True):
        summary.corpus = score
    return summaries


def corpus_statistics(db: Database, experiment: Experiment, key: str) -> Iterator[tuple[Positions, Floats]]:
    """Yields, page by page, the position of each scored item's example, and the item's statistics."""
    for page in scans.statistics_pages(db, experiment, key):
        items, texts = zip(*page, strict=True)
        yield np.array(items) // experiment.repetitions, np.array(json.loads(f"[{','.join(texts)}]"), float)


def interval_of(found: MetricValues) -> Interval | None:
    """Examples with fewer scored repetitions weigh less, as they do in the mean."""
    counts, sums = found.measured.sum(axis=1), np.nansum(found.values, axis=1)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if not len(counts):
        return None
    mean = sums.sum() / counts.sum()
    by_example = sums / counts if counts.min() == counts.max() else mean + (sums - mean * counts) / counts.mean()
    return mean_interval(by_example, found.info.low, found.info.high)


def _figures(found: MetricValues) -> MetricSummary:
    numbers, passes = found.values[found.measured], found.outcomes == PASSED
    summary = MetricSummary(
        kind=found.kind,
        scored=int((found.outcomes > ERRORED).sum()) if found.kind == "label" else len(numbers),
        errored=int((found.outcomes == ERRORED).sum()),
        threshold=found.info.threshold,
        higher_is_better=found.info.higher_is_better,
        labels=_label_counts(found),
    )
    if len(numbers):
        summary.min, summary.max = float(numbers.min()), float(numbers.max())
        summary.mean = summary.min if summary.min == summary.max else float(numbers.mean())
        summary.ci95 = interval_of(found)
    if found.can_pass and passes.size:
        summary.pass_rate = float(passes.mean())
        if passes.shape[1] > 1:
            summary.pass_at_k, summary.pass_all_k = float(passes.any(axis=1).mean()), float(passes.all(axis=1).mean())
    return summary


def _label_counts(found: MetricValues) -> dict[str, int]:
    places, counts = np.unique(found.labels[found.labels >= 0], return_counts=True)
    named = [(found.label_names[place], int(count)) for place, count in zip(places, counts, strict=True)]
    return dict(sorted(named, key=lambda label: (-label[1], label[0]))[:COMMONEST_LABELS])


def _corpus_scores(
    db: Database, experiment: Experiment, found: MetricValues, groups: Sequence[Positions]
) -> list[CorpusScore | None]:
    """Each group's positions are in rising order."""
    if (spec := found.info.corpus) is None:
        return [None] * len(groups)
    sums: dict[int, Floats] = {}
    reference_counts: list[set[int]] = [set() for _ in groups]
    for positions, statistics in corpus_statistics(db, experiment, found.info.key):
        for place, group in enumerate(groups):
            own = statistics[group[np.searchsorted(group, positions).clip(max=len(group) - 1)] == positions]
            if len(own):
                sums[place] = sums.get(place, 0) + own.sum(axis=0)
                reference_counts[place].update(own[:, -1].astype(int).tolist())
    return [
        CorpusScore(score=corpus.score_corpus(spec, sums[place].tolist()), signature=corpus.signature(spec, counts))
        if counts
        else None
        for place, counts in enumerate(reference_counts)
    ]
