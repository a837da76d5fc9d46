"""Lets the entry points treat one experiment and a matrix alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from evalfleet.plans.matrix import MatrixRequest
from evalfleet.plans.prepare import Request
from evalfleet.runs.control import Control
from evalfleet.runs.matrix import MatrixLease, MatrixOutcome, MatrixRunner
from evalfleet.runs.runner import Outcome, Runner
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import experiments, leases, matrices
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.matrices import Matrix

AnyRequest = Request | MatrixRequest
Stored = Experiment | Matrix
AnyLease = Lease | MatrixLease
AnyOutcome = Outcome | MatrixOutcome


def find(db: Database, id_or_name: str) -> Stored:
    """Raises Refused."""
    return matrices.lookup(db, id_or_name) or experiments.find(db, id_or_name)


def members_of(db: Database, stored: Stored) -> list[Experiment]:
    return matrices.variants_of(db, stored) if isinstance(stored, Matrix) else [experiments.refreshed(db, stored)]


def outcome_of(db: Database, stored: Stored) -> AnyOutcome:
    if isinstance(stored, Matrix):
        return MatrixOutcome.of(db, stored)
    current = experiments.refreshed(db, stored)
    return Outcome(current, summary_of(db, current))


def start(runner: Runner, request: AnyRequest, new_id: str | None = None) -> AnyLease:
    if isinstance(request, MatrixRequest):
        return MatrixRunner(runner).start(request, new_id)
    return runner.start(request, new_id)


def submit(
    runner: Runner,
    request: AnyRequest,
    new_id: str | None = None,
    *,
    detached: bool = False,
    before_storing: Callable[[], object] = lambda: None,
) -> Stored:
    if isinstance(request, MatrixRequest):
        return MatrixRunner(runner).submit(request, new_id, detached=detached, before_storing=before_storing)
    return runner.submit(request, new_id, detached=detached, before_storing=before_storing)


def resume(
    runner: Runner,
    stored: Stored,
    retry_errors: bool,
    budget: float | None,
    summary_evaluators: Mapping[str, Sequence[str]] | None = None,
) -> AnyLease | None:
    """Returns None where nothing is left to do. Any `summary_evaluators` are by experiment id."""
    replacements = summary_evaluators or {}
    if isinstance(stored, Experiment):
        return runner.resume(stored, retry_errors, budget, replacements.get(stored.id, ()))
    held = MatrixRunner(runner).resume(stored, retry_errors, budget, replacements)
    return held if held.leases else None


def cancel(db: Database, stored: Stored) -> list[Experiment]:
    """Returns the experiments once all have stopped."""
    members = members_of(db, stored)
    while going := [each for each in members if each.status not in ("cancelled", "completed")]:
        for each in reversed(going):  # the last first, since they wait for the turns of the others
            leases.cancel(db, each)
        time.sleep(0.2 if any(each.leased for each in going) else 0)
        members = members_of(db, stored)
    return members


def run(
    runner: Runner, held: AnyLease, control: Control, while_driving: AbstractContextManager[object] | None = None
) -> AnyOutcome:
    if isinstance(held, MatrixLease):
        return MatrixRunner(runner).run(held, control, while_driving)
    return runner.run(held, control, while_driving)


def stored_by(held: AnyLease) -> Stored:
    return held.experiment if isinstance(held, Lease) else held.matrix


def announcement(held: AnyLease) -> str:
    if isinstance(held, Lease):
        return f"Running {held.experiment.id}: {counted(held.experiment.total, 'item')}."
    items = sum(variant.total for variant in held.variants)
    return f"Running {held.matrix.id}: {counted(len(held.variants), 'variant')}, {counted(items, 'item')}."
