"""Measures the agreement between verdicts and labels."""

from decimal import ROUND_FLOOR, Decimal

import numpy as np
from pydantic import BaseModel

from evalfleet_collector.analysis.calibration.sample import Mask
from evalfleet_collector.stats.intervals import Floats, Integers, wilson
from evalfleet_collector.stats.units import Units

Confusion = dict[str, dict[str, int]]  # by label, then by verdict


class Agreement(BaseModel):
    """The figures are null where verdicts and labels have no classes in common."""

    accuracy: float | None = None
    accuracy_ci95: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    kappa: float | None = None  # also null where chance alone would agree every time
    majority_accuracy: float | None = None  # of a judge that always gives the commonest label
    confusion: Confusion = {}


class RankCorrelation(BaseModel):
    spearman: float
    kendall: float  # tau-b


def agreement(
    labels: Integers, verdicts: Integers, classes: list[str], examples: int, clusters: Units | None = None
) -> Agreement:
    """Both arrays index `classes`. The interval counts examples or clusters, so that repetitions do not narrow it."""
    size, total = len(classes), len(labels)
    table = np.bincount(labels * size + verdicts, minlength=size * size).reshape(size, size)
    labelled, judged = table.sum(axis=1), table.sum(axis=0)
    accuracy, chance = table.trace() / total, (labelled / total) @ (judged / total)
    present, seen = np.flatnonzero(labelled), np.flatnonzero(labelled + judged)
    agrees = (labels == verdicts).astype(float)
    return Agreement(
        accuracy=accuracy,
        accuracy_ci95=clusters.interval(agrees, np.ones(total), 0, 1)
        if clusters
        else wilson(accuracy * examples, examples),
        balanced_accuracy=(table.diagonal()[present] / labelled[present]).mean(),
        kappa=(accuracy - chance) / (1 - chance) if len(seen) > 1 else None,
        majority_accuracy=labelled.max() / total,
        confusion={classes[row]: {classes[column]: int(table[row, column]) for column in seen} for row in present},
    )


def rank_correlation(labels: Floats, values: Floats) -> RankCorrelation | None:
    """Returns None where either never varies."""
    if labels.min() == labels.max() or values.min() == values.max():
        return None
    from scipy import stats

    return RankCorrelation(
        spearman=stats.spearmanr(labels, values).statistic, kendall=stats.kendalltau(labels, values).statistic
    )


def best_threshold(good: Mask, values: Floats, current: float | None) -> float | None:
    """Returns the threshold that gives the highest kappa; of equally good ones, the nearest to the current one."""
    thresholds, indexes = np.unique(values, return_inverse=True)
    if len(thresholds) < 2 or good.all() or not good.any():
        return None
    passing = np.bincount(indexes)[::-1].cumsum()[::-1] / len(values)
    true_positives = np.bincount(indexes, weights=good)[::-1].cumsum()[::-1] / len(values)
    share = good.mean()
    kappas = 2 * (true_positives - passing * share) / (passing + share - 2 * passing * share)
    best = np.flatnonzero(kappas > kappas.max() - 1e-12)
    current_index = 0 if current is None else np.searchsorted(thresholds, current)
    index = best[np.abs(best - current_index).argmin()]
    if current is not None and index == current_index:
        return current
    return _roundest(float(thresholds[index - 1]), float(thresholds[index])) if index else float(thresholds[0])


def _roundest(failing: float, passing: float) -> float:
    """Returns the shortest number that separates the two, so that it can be copied into a file as it is printed."""
    exact = Decimal(repr(passing))
    floors = (float(exact.scaleb(digits).to_integral(ROUND_FLOOR).scaleb(-digits)) for digits in range(12))
    return next((floor for floor in floors if floor > failing), passing)
