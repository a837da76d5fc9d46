"""Follows each metric of a name from one experiment to the next."""

from datetime import UTC, datetime
from itertools import pairwise

from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.matching import match_examples
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.stats import Interval
from evalfleet_collector.store import history
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

RUNS = 90
_MAX_NAMES = 200


class Run(BaseModel):
    id: str
    created_at: datetime
    examples: int
    total: int  # items
    errored: int  # in any step
    new_dataset: bool  # it differs from that of the run before


class Point(BaseModel):
    id: str
    created_at: datetime
    failed: bool  # a gate's rule on this metric failed
    mean: float | None
    ci95: Interval | None
    pass_rate: float | None
    scored: int
    errored: int
    total: int
    new_dataset: bool


class Trend(BaseModel):
    higher_is_better: bool
    points: list[Point] = []  # the oldest first


class Trends(BaseModel):
    name: str
    metrics: dict[str, Trend] = {}
    runs: list[Run] = []  # the oldest first, even one that gave no metric


def trend_names(db: Database) -> list[str]:
    """Returns the names that have a trend, the most recently run first."""
    return [newest.name for newest in history.newest_full_evaluations(db, _MAX_NAMES)]


def runs_in_trend(db: Database, name: str, limit: int = RUNS) -> list[Experiment]:
    """Returns the latest complete evaluations, without those cut by --limit, and the oldest first."""
    return history.full_evaluations(db, name, limit)[::-1]


def trends_of(db: Database, name: str, limit: int = RUNS) -> Trends:
    trends, digest = Trends(name=name), None
    for experiment in runs_in_trend(db, name, limit):
        summary = summary_of(db, experiment)
        run = Run(
            id=experiment.id,
            created_at=datetime.fromtimestamp(experiment.created_at, UTC),
            examples=experiment.total // summary.repetitions,
            total=experiment.total,
            errored=experiment.errored,
            new_dataset=digest not in (None, experiment.dataset_digest),
        )
        trends.runs.append(run)
        failed = {rule.metric for rule in summary.gate.rules if rule.verdict == "fail"} if summary.gate else set()
        for key, metric in summary.metrics.items():
            point = Point(
                failed=key in failed,
                **run.model_dump(include={"id", "created_at", "total", "new_dataset"}),
                **metric.model_dump(include={"mean", "ci95", "pass_rate", "scored", "errored"}),
            )
            trends.metrics.setdefault(key, Trend(higher_is_better=metric.higher_is_better)).points.append(point)
        digest = experiment.dataset_digest
    return trends


def shared_examples(db: Database, runs: list[Experiment]) -> dict[str, int]:
    """Returns, by the id of each run whose dataset changed, how many of its examples the run before it had."""
    return {
        run.id: len(match_examples(db, before, run).in_base)
        for before, run in pairwise(runs)
        if before.dataset_digest != run.dataset_digest
    }
