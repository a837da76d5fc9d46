"""Reads a metric's corpus score from its items' statistics, whichever kind of score it is."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.summary.values import ERRORED, MetricValues, Positions
from evalfleet_collector.stats import Interval
from evalfleet_collector.store import rows, scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.records.corpora import CorpusScore, Unscored
from evalfleet_shared.records.metrics import MetricInfo


def corpus_statistics(
    db: Database, experiment: Experiment, info: MetricInfo
) -> Iterator[tuple[Positions, NDArray[Any]]]:
    """Yields, page by page, the position of each scored item's example, and the item's statistics."""
    dtype = scorer_of(info).dtype
    for page in scans.statistics_pages(db, experiment, info.key):
        items, texts = zip(*page, strict=True)
        yield np.array(items) // experiment.repetitions, np.array(json.loads(f"[{','.join(texts)}]"), dtype)


def corpus_scores(
    db: Database, experiment: Experiment, info: MetricInfo, groups: Sequence[Positions]
) -> list[CorpusScore | None]:
    """Each group's positions must be in ascending order."""
    if info.corpus is None:
        return [None] * len(groups)
    scorers = [scorer_of(info) for _ in groups]
    for positions, statistics in corpus_statistics(db, experiment, info):
        for scorer, group in zip(scorers, groups, strict=True):
            scorer.add(statistics[group[np.searchsorted(group, positions).clip(max=len(group) - 1)] == positions])
    return [scorer.score() for scorer in scorers]


def corpus_warnings(info: MetricInfo, score: CorpusScore | None) -> list[str]:
    return list(scorer_of(info).warnings(info.key, score)) if score else []


def corpus_bounds(db: Database, experiment: Experiment, metric: MetricValues, observed: CorpusScore) -> Interval:
    """Returns the lowest and the highest score that the errored items could have led to."""
    errored, attempted = (metric.outcomes == ERRORED).sum(axis=1), (metric.outcomes >= ERRORED).sum(axis=1)
    if not errored.any():
        return observed.score, observed.score
    lengths, hashes = np.fromiter(_references(db, experiment, metric.info.key), np.dtype((np.int64, 2))).T
    # A long text weighs more, and long ones are the likeliest to error.
    share = max(errored.sum() / attempted.sum(), errored @ lengths / (attempted @ lengths or 1))
    is_scored = attempted > errored
    is_lost, is_known = (errored > 0) & ~is_scored, lengths > 0
    new = len(np.setdiff1d(hashes[is_lost & is_known], hashes[is_scored])) + int((is_lost & ~is_known).sum())
    return scorer_of(metric.info).bounds(observed, Unscored(int(errored.sum()), float(share), new))


def _references(db: Database, experiment: Experiment, step: str) -> Iterator[tuple[int, int]]:
    """Yields the length and the hash of each example's references. Those that a function gives have no length."""
    has_own = any(each.key == step and "reference" in each.contexts for each in experiment.plan.steps)
    for example in rows.all_examples(db, experiment):
        references = (example.own_contexts.get(step, {}) if has_own else example.contexts).get("reference", ())
        yield max(map(len, references), default=0), hash(tuple(references))
