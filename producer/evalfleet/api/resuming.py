"""Goes on with a stored experiment for a call that repeats the one that began it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalfleet.api.launching import selection_of
from evalfleet.datasets.columns import spelling_of
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.variants import Variant
from evalfleet.runs import launch
from evalfleet.runs.launch import AnyLease, Stored
from evalfleet.runs.runner import Runner
from evalfleet_collector.analysis.baselines import choice_for_variant
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.logs import log
from evalfleet_shared.spec.experiment import BaselineFile, ExperimentSpec
from evalfleet_shared.spec.plan import Plan, StoredAnswers

REPEAT_THE_CALL = "Repeat the call that began it, or leave out resume= to start a new one."
_CHECKED_APART = {"target", "evaluators", "summary_evaluators", "baseline", "budget"}
_CHANGE_NO_RESULT = {"name", "description", "metadata", "code"}
_SETTLED_BY_A_PARENT = {"dataset", "query", "repetitions"}


def resume(
    runner: Runner,
    begun: Stored,
    variants: Sequence[Variant],
    folder: Path,
    options: Mapping[str, Any],
    parent: str | None = None,
) -> AnyLease | None:
    """It runs the stored plan on the stored rows, so a call that asks for something else is refused or warned of."""
    if isinstance(begun, Matrix) and len(variants) > begun.size:
        raise Refused(Problem(f"{begun.id} has fewer variants than this call.", REPEAT_THE_CALL))
    unheeded: list[str] = []
    db, retry_errors, summary_evaluators = runner.db, bool(options.get("retry_errors")), {}
    for experiment in launch.members_of(db, begun):
        variant = next((each for each in variants if parent or each.labels == experiment.plan.variant), None)
        if variant is None:
            raise Refused(Problem(f"{begun.id} has other variants than this call.", REPEAT_THE_CALL))
        asked = _plan_of(variant, folder, parent)
        if difference := _difference(db, asked, experiment):
            raise Refused(Problem(f"{begun.id} has {difference} than this call.", REPEAT_THE_CALL))
        unheeded += _unheeded_keys(asked, experiment.plan)
        if _is_another_baseline(db, asked.spec, experiment):
            unheeded.append("baseline")
        if not parent and experiment.plan.selection not in (None, str(selection_of(options))):
            unheeded.append(f"choice of examples (it has {experiment.plan.selection})")
        is_replaced = asked.spec.summary_evaluators not in ([], experiment.plan.spec.summary_evaluators)
        if is_replaced and not runner.has_work(experiment, retry_errors):
            unheeded.append("summary_evaluators")
        summary_evaluators[experiment.id] = variant.spec.summary_evaluators
    if unheeded:
        keys = ", ".join(dict.fromkeys(unheeded))
        log.warning(f"{begun.id} keeps the settings that it began with, and not this call's {keys}. {REPEAT_THE_CALL}")
    return launch.resume(runner, begun, retry_errors, variants[0].spec.budget, summary_evaluators)


def _plan_of(variant: Variant, folder: Path, parent: str | None) -> Plan:
    builder = PlanBuilder(variant.spec, folder, StoredAnswers(parent=parent) if parent else None)
    if builder.problems:
        raise Refused(*builder.problems)
    return builder.build()


def _difference(db: Database, asked: Plan, experiment: Experiment) -> str | None:
    stored = experiment.plan
    if not isinstance(asked.answers, StoredAnswers):
        is_same = asked.spec.target == stored.spec.target
    else:  # a rescore has its parent's answers, so the call may name either
        parent = experiments.by_pk(db, experiment.parent_pk)
        is_named = parent is None or asked.answers.parent in (parent.id, parent.name, experiment.id, experiment.name)
        is_same = experiment.kind == "rescore" and is_named
    if not is_same:
        return "another target"
    return "other evaluators" if any(_differences("steps", _steps(asked), _steps(stored))) else None


def _steps(plan: Plan) -> dict[str, object]:
    return {"names": [step.evaluator for step in plan.steps], "options": {s.key: s.options for s in plan.steps}}


def _unheeded_keys(asked: Plan, stored: Plan) -> Iterator[str]:
    """Yields the keys to which the call gives another value. One that it leaves out asks for nothing."""
    keys = asked.spec.model_fields_set - _CHECKED_APART - _CHANGE_NO_RESULT
    if isinstance(asked.answers, StoredAnswers):
        keys -= _SETTLED_BY_A_PARENT
    if asked.spec.cluster and spelling_of(asked.spec.cluster, [stored.spec.cluster or ""]) == stored.spec.cluster:
        keys -= {"cluster"}  # which is stored as the dataset spells it
    given, kept = (plan.spec.model_dump(mode="json", include=keys, exclude_none=True) for plan in (asked, stored))
    for key, value in given.items():
        yield from _differences(key, value, kept.get(key))


def _is_another_baseline(db: Database, asked: ExperimentSpec, experiment: Experiment) -> bool:
    """An archive is stored as the id of its copy, and a matrix as one of its variants."""
    choice, kept, labels = asked.baseline, experiment.plan.spec.baseline, experiment.plan.variant
    if "baseline" not in asked.model_fields_set or choice == kept:
        return False
    if isinstance(choice, BaselineFile):
        copy = experiments.by_id(db, kept) if isinstance(kept, str) else None
        return not (copy and copy.imported)
    with suppress(Refused):
        return not labels or choice_for_variant(db, choice, experiment.name, labels) != kept
    return True


def _differences(path: str, asked: object, stored: object) -> Iterator[str]:
    """What is stored may hold more, such as the options that were settled by the dataset."""
    if isinstance(asked, dict) and isinstance(stored, dict):
        for key, value in asked.items():
            yield from _differences(f"{path}.{key}", value, stored[key]) if key in stored else [f"{path}.{key}"]
    elif asked != stored:
        yield path
