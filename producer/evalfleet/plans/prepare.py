"""All that happens before the first paid call: the plan is made, every row is checked, and both are stored."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evalfleet.datasets.readers import read_rows
from evalfleet.datasets.rows import Row
from evalfleet.plans.binding import Binder
from evalfleet.plans.builder import PlanBuilder, check_budget
from evalfleet.plans.spool import Spool
from evalfleet_collector.analysis.baselines import baseline_problems
from evalfleet_collector.store import datasets, experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.functions.function import Function
from evalfleet_worker.runtime.readiness import missing_settings, unloadable_functions
from evalfleet_worker.targets.checks import signature_problems
from evalfleet_worker.user_code import UserCode

LiveFunctions = Mapping[str, Callable[..., Any]]  # by the "module:name" that stands for each in the plan


@dataclass
class Prepared:
    plan: Plan
    spool: Spool
    partial: bool


@contextmanager
def prepare(
    db: Database,
    spec: ExperimentSpec,
    folder: Path,
    *,
    embedded: bool,
    rows: Iterable[Row] | None = None,
    limit: int | None = None,
    live: LiveFunctions | None = None,
    binding: Callable[[PlanBuilder], Binder] = Binder,
) -> Iterator[Prepared]:
    """Raises Refused, with all that is wrong. On a fleet, keys and code are the workers' to have."""
    draft = PlanBuilder(spec, folder)
    problems, code = draft.problems + baseline_problems(db, spec.baseline, spec.name), UserCode(folder, live)
    if embedded:
        plan = draft.plan()
        problems += missing_settings(plan) + unloadable_functions(plan.functions, code) + signature_problems(plan, code)
    problems += _uncallable_evaluators(draft, code, may_import=embedded)
    with Spool() as spool:
        try:
            remaining, binder = iter(rows_of(db, spec, folder) if rows is None else rows), binding(draft)
            spool.fill(islice(remaining, limit), binder)
            partial = next(remaining, None) is not None
            problems += binder.problems() if spool.count else [Problem("has no rows.", key=("dataset",))]
        except Refused as refusal:
            problems += refusal.problems
        if problems:
            raise Refused(*dict.fromkeys(problems))
        for evaluator in draft.evaluators:
            evaluator.fit(_references(spool, draft.spec, evaluator))
        plan = draft.plan()
        if spec.budget:
            check_budget(plan)
        yield Prepared(plan, spool, partial)


def store(db: Database, prepared: Prepared, experiment_id: str | None = None, **values: Any) -> Experiment:
    """It is then queued: `serve` runs it, unless the caller does. `values` are columns of the experiment."""
    plan, spool = prepared.plan, prepared.spool
    if experiment_id is None:
        experiment_id = (
            f"{re.sub(r'[^-.0-9A-Z_a-z]+', '-', plan.spec.name).strip('-.') or 'experiment'}-{secrets.token_hex(4)}"
        )
    elif not re.fullmatch(r"\w[-.:@+\w]{0,249}", experiment_id):
        raise Refused(Problem(f"{experiment_id!r} cannot be an id.", "Use letters, digits, dots and hyphens."))
    elif (found := experiments.lookup(db, experiment_id)) and found.id == experiment_id:
        raise experiments.id_taken(experiment_id)
    values = {"dataset_digest": spool.digest, "partial": prepared.partial, **values}
    return experiments.create(db, experiment_id, plan, spool.stored_form(), **values)


def rows_of(db: Database, spec: ExperimentSpec, folder: Path) -> Iterable[Row]:
    if (name := spec.dataset.name) is not None:
        stored = datasets.rows_of(db, datasets.find(db, name))
        return (Row(f"{name}: row {number}", values) for number, values in enumerate(stored, 1))
    if spec.dataset.path is None:
        raise Refused(Problem("needs a path, or the name of a stored dataset.", key=("dataset",)))
    path = os.path.expanduser(spec.dataset.path)  # noqa: PTH111 (Path raises for a name such as ~$cases.xlsx)
    return read_rows(folder / path, spec.dataset)


def _uncallable_evaluators(draft: PlanBuilder, code: UserCode, may_import: bool) -> Iterator[Problem]:
    for evaluator in draft.evaluators:
        if isinstance(evaluator, Function) and (fault := evaluator.signature_fault(code, may_import)):
            yield Problem(f"{evaluator.key} {fault}", key=draft.places[evaluator.key])


def _references(spool: Spool, spec: ExperimentSpec, evaluator: Evaluator) -> Iterator[str]:
    source = evaluator.contexts.get("reference") or spec.contexts.get("reference")
    if source and source.value is not None:
        yield str(source.value)
    for example in spool.examples():
        yield from (example.contexts | example.own_contexts.get(evaluator.key, {})).get("reference", ())
