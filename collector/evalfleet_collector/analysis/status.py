"""Reports what is running, on which workers and under which quotas."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from evalfleet_collector.analysis.summary.current import current_verdict
from evalfleet_collector.analysis.summary.models import GateResult, ItemCounts, MetricSummary
from evalfleet_collector.store import history, listing
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.records.stops import Status
from evalfleet_shared.records.workers import SickWorker
from evalfleet_shared.spec.experiment import ExperimentSpec, exceeds_max_errors


class _StoredSummary(BaseModel):
    metrics: dict[str, MetricSummary] = {}
    gate: GateResult | None = None


def _stored_summary(experiment: Experiment) -> _StoredSummary:
    """An unfinished experiment has none: a list never takes a pass over its items."""
    is_final = experiment.status == "completed"
    return _StoredSummary.model_validate_json((is_final and experiment.summary) or "{}")


def gate_was_skipped(experiment: Experiment) -> bool:
    gate = _stored_summary(experiment).gate if experiment.verdict == "pass" else None
    return gate is not None and gate.skipped


class _StoredSpec(BaseModel):
    max_errors: float = ExperimentSpec.model_fields["max_errors"].default


class _StoredPlan(BaseModel):
    """The little that a list needs. Validating each whole plan would take most of its time."""

    spec: _StoredSpec
    variant: dict[str, str] = {}
    selection: str | None = None


class Headline(BaseModel):
    """The figure that a leaderboard would rank a complete experiment by."""

    metric: str
    measure: Literal["mean", "corpus", "pass_rate"]
    value: float | None  # None if nothing was scored
    higher_is_better: bool
    corpus_name: str = Field(default="corpus", exclude=True)

    @classmethod
    def of(cls, key: str, metric: MetricSummary) -> "Headline":
        headline = cls(metric=key, measure="mean", value=metric.mean, higher_is_better=metric.higher_is_better)
        if metric.corpus:
            headline.measure, headline.value, headline.corpus_name = "corpus", metric.corpus.score, metric.corpus.name
        elif metric.kind == "label":
            headline.measure, headline.value = "pass_rate", metric.pass_rate if metric.scored else None
            headline.higher_is_better = True
        return headline


class Score(Headline):
    scored: int
    errored: int


def _scores(summary: _StoredSummary) -> Iterator[Score]:
    for key, metric in summary.metrics.items():
        if metric.kind != "label" or metric.pass_rate is not None:
            yield Score(**dict(Headline.of(key, metric)), scored=metric.scored, errored=metric.errored)


class Entry(BaseModel):
    id: str
    name: str
    status: Status
    state: Status | Literal["errored"]  # the status, but for a completed one with too many errors
    reason: str | None  # why it stopped
    limited_by: str | None  # while it runs or waits to
    created_at: datetime
    items: ItemCounts
    verdict: str | None
    settled_by_labels: bool  # the verdict rests on a corrected pass rate, while the scores are the judge's
    gate_skipped: bool  # its verdict is a pass only because every rule was skipped
    pinned: bool
    imported: bool  # it came from an archive
    sick_workers: list[SickWorker]
    score: Headline | None  # the first of the scores
    scores: list[Score]  # of each metric that has a figure, once it is complete
    too_many_errors: bool  # more than `max_errors` allows, or on every item
    partial: bool  # it has only some of the dataset's examples
    selection: str | None  # the options that chose them
    matrix: str | None  # the id of the matrix of which it is a variant
    variant: dict[str, str]

    @classmethod
    def of(cls, db: Database, experiment: Experiment, matrix_id: str | None = None) -> "Entry":
        plan = _StoredPlan.model_validate_json(experiment.plan_json)
        errored, total = experiment.errored, experiment.total
        status, reason = experiment.shown_status
        notes = {"running": experiment.note, "queued": "It waits for `evalfleet serve`, or `evalfleet resume`."}
        scores, verdict = list(_scores(_stored_summary(experiment))), current_verdict(db, experiment)
        too_many_errors = exceeds_max_errors(errored, total, plan.spec.max_errors) or 0 < errored == total
        return cls(
            id=experiment.id,
            name=experiment.name,
            status=status,
            state="errored" if status == "completed" and too_many_errors else status,
            reason=reason,
            limited_by=notes.get(status),
            created_at=datetime.fromtimestamp(experiment.created_at, UTC),
            items=ItemCounts(total=total, done=experiment.done, errored=errored),
            verdict=verdict,
            settled_by_labels=verdict != experiment.verdict,
            gate_skipped=gate_was_skipped(experiment),
            pinned=experiment.pinned,
            imported=experiment.imported is not None,
            sick_workers=experiment.sick_workers,
            score=next(iter(scores), None),
            scores=scores,
            too_many_errors=too_many_errors,
            partial=experiment.partial,
            selection=plan.selection,
            matrix=matrix_id,
            variant=plan.variant,
        )


def _entries(db: Database, shown: list[Experiment]) -> list[Entry]:
    matrix_ids = listing.matrix_ids(db, shown)
    return [Entry.of(db, experiment, matrix_ids.get(experiment.matrix_pk)) for experiment in shown]


def list_entries(db: Database, name: str | None = None, limit: int | None = None, offset: int = 0) -> list[Entry]:
    return _entries(db, listing.runs_of(db, name, limit, offset))


class WorkerStatus(BaseModel):
    id: str
    slots: int  # 0 while it stops
    items: int
    taken_out_of: list[str] = []  # the ids of those among `experiments`


class QuotaStatus(BaseModel):
    name: str
    calls_per_minute: float  # the recent rate
    rpm: float | None  # the lower of the configured and the learned
    tpm: float | None
    configured_rpm: float | None = None
    configured_tpm: float | None = None
    learned_rpm: float | None = None
    learned_tpm: float | None = None
    overruled: str | None = None  # why a configured limit does not hold
    max_in_flight: float | None
    in_flight: int
    trouble: str | None


class FleetStatus(BaseModel):
    experiments: list[Entry]
    workers: list[WorkerStatus] | None = None  # None without a Redis that answers
    quotas: list[QuotaStatus] | None = None
    redis_error: str | None = None  # why the workers and the quotas are unknown


def _taken_out_of(worker: str, shown: list[Experiment]) -> list[str]:
    return [experiment.id for experiment in shown if any(sick.id == worker for sick in experiment.sick_workers)]


def fleet_status(db: Database, view: FleetView | None, experiment_id: str | None = None) -> FleetStatus:
    if experiment_id is None:
        shown = sorted(history.unfinished(db), key=lambda experiment: experiment.status == "paused")
    else:
        shown, _ = listing.members_of(db, experiment_id)
    status = FleetStatus(experiments=_entries(db, shown))
    if view is not None:
        status.workers = [
            WorkerStatus(
                id=worker.id, slots=worker.slots, items=worker.held, taken_out_of=_taken_out_of(worker.id, shown)
            )
            for worker in view.workers
        ]
        status.quotas = [
            QuotaStatus(
                calls_per_minute=round(quota.recent * 60, 1),
                overruled=quota.overruled,
                **quota.model_dump(include=set(QuotaStatus.model_fields)),
            )
            for quota in view.quotas.values()
        ]
    return status
