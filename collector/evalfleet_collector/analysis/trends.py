"""Follows each metric of a name from one experiment to the next."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel

from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.stats import Interval
from evalfleet_collector.store import history
from evalfleet_collector.store.database import Database

RUNS = 90
_MAX_NAMES = 200


class Point(BaseModel):
    id: str
    created_at: datetime
    failed: bool  # a gate's rule on this metric failed
    mean: float | None
    ci95: Interval | None
    pass_rate: float | None
    scored: int
    total: int
    new_dataset: bool  # it differs from that of the run before


class Trend(BaseModel):
    higher_is_better: bool
    points: list[Point] = []  # the oldest first


class Trends(BaseModel):
    name: str
    metrics: dict[str, Trend] = {}


def trend_names(db: Database) -> list[str]:
    """Returns the names that have a trend, the most recently run first."""
    return [newest.name for newest in history.newest_full_evaluations(db, _MAX_NAMES)]


def trends_of(db: Database, name: str, limit: int = RUNS) -> Trends:
    """Uses the complete evaluations, without those cut by --limit."""
    trends, digest = Trends(name=name), None
    for experiment in reversed(history.full_evaluations(db, name, limit)):
        summary = summary_of(db, experiment)
        failed = {rule.metric for rule in summary.gate.rules if rule.verdict == "fail"} if summary.gate else set()
        for key, metric in summary.metrics.items():
            point = Point(
                id=experiment.id,
                created_at=datetime.fromtimestamp(experiment.created_at, UTC),
                failed=key in failed,
                total=experiment.total,
                new_dataset=digest not in (None, experiment.dataset_digest),
                **metric.model_dump(include={"mean", "ci95", "pass_rate", "scored"}),
            )
            trends.metrics.setdefault(key, Trend(higher_is_better=metric.higher_is_better)).points.append(point)
        digest = experiment.dataset_digest
    return trends


@dataclass(frozen=True)
class Chart:
    measure: str
    values: list[float | None]  # one to a point: a run that scored nothing leaves a gap
    ticks: list[float]


def chart_of(trend: Trend) -> Chart | None:
    """Charts the means or, for labels, the pass rates. Returns None where there are neither."""
    has_means = any(point.mean is not None for point in trend.points)
    values = [point.mean if has_means else point.pass_rate if point.scored else None for point in trend.points]
    plotted = [value for value in values if value is not None]
    plotted += [end for point in trend.points for end in point.ci95 or ()]
    return Chart("mean" if has_means else "pass rate", values, _ticks(min(plotted), max(plotted))) if plotted else None


def _ticks(low: float, high: float) -> list[float]:
    """Returns round figures that span the range."""
    rough = max((high - low) / 4, abs(high) / 1000) or 0.25
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    first = math.floor(round(low / step, 9))
    return [n * step for n in range(first, max(math.ceil(round(high / step, 9)), first + 1) + 1)]
