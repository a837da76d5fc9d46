"""Measures a metric against people's labels. The models are what `calibrate --json` prints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from evalfleet_collector.analysis.calibration.agreement import (
    Agreement,
    RankCorrelation,
    agreement,
    best_threshold,
    rank_correlation,
)
from evalfleet_collector.analysis.calibration.sample import (
    MAX_CLASSES,
    Classes,
    ItemTally,
    Sample,
    classify,
    classify_passes,
    classify_preferences,
    read_sample,
)
from evalfleet_collector.analysis.labels.questions import find_question
from evalfleet_collector.analysis.labels.samples import labels_of
from evalfleet_collector.analysis.summary.values import metrics_of
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.texts import query_of
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.metrics import Value

WIDEST_DISAGREEMENTS = 10


class BestThreshold(Agreement):
    threshold: float


class Disagreement(BaseModel):
    example_id: str
    repetition: int
    label: str
    value: Value
    verdict: str | None  # the value as a class of the confusion table
    reason: str | None
    query: str
    response: str
    base_response: str | None  # of a pair, whose `response` is the candidate's


class Calibration(Agreement):
    id: str
    metric: str
    labels: str | None  # the column; null for stored labels
    positive: list[str]  # the labels that should pass; empty where verdicts are compared with labels directly
    negative: list[str]  # the other labels
    threshold: float | None
    higher_is_better: bool
    items: ItemTally
    clusters: int | None = None  # that the compared items fall in; None where no two examples share one
    rank_correlation: RankCorrelation | None = None
    best_threshold: BestThreshold | None = None
    disagreements: list[Disagreement] = []  # the widest


class StoredCalibration(Calibration):
    not_random: int  # the labels that are not in the random sample
    skipped: int  # the items of that sample that have no label
    outdated: int  # the labels that were given when the metric asked something else


def calibrate_stored(db: Database, experiment: Experiment, metric: str) -> StoredCalibration:
    """Uses all the stored labels, whether or not they were drawn at random. Raises Refused."""
    labels = labels_of(db, experiment, metric)
    if not labels.all:
        if metric not in (metrics := metrics_of(db, experiment)):
            raise Refused(Problem(f"{experiment.id} has no metric {metric!r}.", suggest(metric, metrics)))
        fix = "Name the dataset's column of labels with --labels"
        fix += ", or give some with `evalfleet label`." if find_question(db, experiment, metric) else "."
        raise Refused(Problem(f"No answer of {experiment.id} has a stored label for {metric!r}.", fix))
    sample = read_sample(db, experiment, metric, labels.all)
    return StoredCalibration(
        **dict(_measure(db, experiment, sample, classify_passes(sample), None)),
        not_random=len(labels.all) - len(labels.random),
        skipped=len(labels.skipped),
        outdated=labels.outdated,
    )


def calibrate(
    db: Database, experiment: Experiment, metric: str, column: str, positive: Sequence[str] = ()
) -> Calibration:
    """`positive` are the labels that should pass. Raises Refused."""
    sample = read_sample(db, experiment, metric, column)
    classes = (classify_preferences if _is_preference(experiment, sample) else classify)(sample, positive)
    return _measure(db, experiment, sample, classes, column)


def _is_preference(experiment: Experiment, sample: Sample) -> bool:
    return experiment.kind == "pairwise" and sample.verdicts.numbers is not None


def _measure(db: Database, experiment: Experiment, sample: Sample, classes: Classes, column: str | None) -> Calibration:
    labels, values = sample.labels, sample.verdicts.numbers
    figures = Agreement()
    if classes.labels is not None and classes.verdicts is not None:
        figures = agreement(classes.labels, classes.verdicts, classes.names, sample.examples, sample.clusters)
    calibration = Calibration(
        **dict(figures),
        id=experiment.id,
        metric=sample.info.key,
        labels=column,
        positive=labels.names_of(classes.positive)[:MAX_CLASSES],
        negative=labels.names_of(set(labels.distinct) - classes.positive)[:MAX_CLASSES] if classes.positive else [],
        threshold=sample.info.threshold,
        higher_is_better=sample.info.higher_is_better,
        items=sample.tally,
        clusters=sample.clusters.count if sample.clusters else None,
    )
    if values is not None and not _is_preference(experiment, sample):
        calibration.best_threshold = _best_threshold(sample, classes, values)
        ranked = labels.numbers
        if ranked is None or (classes.positive and len(labels.distinct) == 2):
            ranked = None if classes.good is None else classes.good.astype(float)
        if ranked is not None and max(len(labels.distinct), len(sample.verdicts.distinct)) > 2:
            calibration.rank_correlation = rank_correlation(ranked, values)
    calibration.disagreements = _disagreements(db, experiment, sample, classes, _gaps(sample, classes, calibration))
    return calibration


def _best_threshold(sample: Sample, classes: Classes, values: Floats) -> BestThreshold | None:
    info = sample.info
    if classes.good is None or set(sample.verdicts.distinct) <= {0.0, 1.0}:
        return None
    sign = 1 if info.higher_is_better else -1
    threshold = best_threshold(classes.good, sign * values, None if info.threshold is None else sign * info.threshold)
    if threshold is None:
        return None
    names = classes.names if classes.positive else ["positive", "negative"]
    labels, verdicts = (~classes.good).astype(int), (sign * values < threshold).astype(int)
    figures = agreement(labels, verdicts, names, sample.examples, sample.clusters)
    return BestThreshold(**dict(figures), threshold=sign * threshold)


def _gaps(sample: Sample, classes: Classes, calibration: Calibration) -> Floats:
    """Returns how far each verdict is from its label, which is 0 where they agree."""
    labels, values, best = sample.labels.numbers, sample.verdicts.numbers, calibration.best_threshold
    if classes.labels is not None and classes.verdicts is not None:
        gaps: Floats = np.abs(classes.labels - classes.verdicts).astype(float)
        if values is None:
            return gaps.clip(0, 1)
        threshold = calibration.threshold
        if classes.positive and threshold is not None:
            gaps *= 1 + np.abs(values - threshold)
        return gaps
    if values is not None and best is not None:
        passed = values >= best.threshold if calibration.higher_is_better else values <= best.threshold
        return np.where(passed != classes.good, 1 + np.abs(values - best.threshold), 0.0)
    if labels is None or values is None or calibration.rank_correlation is None:
        return np.zeros(len(sample.items))
    from scipy.stats import rankdata

    # People may have scored quality where the metric scores a distance.
    inverse = not calibration.higher_is_better and calibration.rank_correlation.spearman < 0
    return np.abs(rankdata(labels) - rankdata(-values if inverse else values))


def _disagreements(
    db: Database, experiment: Experiment, sample: Sample, classes: Classes, gaps: Floats
) -> list[Disagreement]:
    """Returns the widest disagreements, at most one for each example."""
    widest: dict[int, int] = {}
    for index in np.argsort(-gaps, kind="stable"):
        if not gaps[index] or len(widest) == WIDEST_DISAGREEMENTS:
            break
        widest.setdefault(sample.items[index] // experiment.repetitions, index)
    rows = rows_of(db, experiment, [int(sample.items[index]) for index in widest.values()])
    return [
        Disagreement(
            example_id=row.example.id,
            repetition=row.repetition,
            label=sample.labels.names[sample.labels.codes[index]],
            value=row.metrics[sample.info.key].value,
            verdict=None if classes.verdicts is None else classes.names[classes.verdicts[index]],
            reason=row.metrics[sample.info.key].reason,
            query=shorten(query_of(row)),
            **_responses(row),
        )
        for index, row in zip(widest.values(), rows, strict=True)
    ]


def _responses(row: ItemRow) -> dict[str, Any]:
    if row.example.pair is None:
        return {"response": shorten(row.answer.response if row.answer else ""), "base_response": None}
    base, candidate, *_ = row.example.pair.answers
    return {
        "response": shorten(candidate[row.repetition].response),
        "base_response": shorten(base[row.repetition].response),
    }
