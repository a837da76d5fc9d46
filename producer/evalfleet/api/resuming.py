"""Goes on with a stored experiment for a call that repeats the one that began it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.variants import Variant
from evalfleet.runs import launch
from evalfleet.runs.launch import AnyLease, Stored
from evalfleet.runs.runner import Runner
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.logs import log
from evalfleet_shared.spec.experiment import BaselineFile
from evalfleet_shared.spec.plan import Plan, StoredAnswers

_FIX = "Repeat the call that began it, or leave out resume= to start a new one."
_TAKEN_FROM_THE_CALL = {"budget", "summary_evaluators"}
_REFUSED_IF_CHANGED = {"target", "evaluators"}
_CHANGE_NO_RESULT = {"name", "description", "metadata", "code"}
_SETTLED_BY_A_PARENT = {"dataset", "query", "repetitions", "baseline"}


def resume(
    runner: Runner,
    begun: Stored,
    variants: Sequence[Variant],
    folder: Path,
    retry_errors: bool,
    parent: str | None = None,
) -> AnyLease | None:
    """It runs the stored plan on the stored rows, so a call that asks for something else is refused or warned of."""
    if isinstance(begun, Matrix) and len(variants) > begun.size:
        raise Refused(Problem(f"{begun.id} has fewer variants than this call.", _FIX))
    unheeded: list[str] = []
    summary_evaluators = {}
    for experiment in launch.members_of(runner.db, begun):
        variant = next((each for each in variants if parent or each.labels == experiment.plan.variant), None)
        if variant is None:
            raise Refused(Problem(f"{begun.id} has other variants than this call.", _FIX))
        asked = _plan_of(variant, folder, parent)
        if difference := _difference(asked, experiment):
            raise Refused(Problem(f"{begun.id} has {difference} than this call.", _FIX))
        unheeded += _unheeded_keys(asked, experiment.plan)
        summary_evaluators[experiment.id] = variant.spec.summary_evaluators
    if unheeded:
        keys = ", ".join(dict.fromkeys(unheeded))
        log.warning(f"{begun.id} keeps the settings that it began with, and not this call's {keys}. {_FIX}")
    return launch.resume(runner, begun, retry_errors, variants[0].spec.budget, summary_evaluators)


def _plan_of(variant: Variant, folder: Path, parent: str | None) -> Plan:
    builder = PlanBuilder(variant.spec, folder, StoredAnswers(parent=parent) if parent else None)
    if builder.problems:
        raise Refused(*builder.problems)
    return builder.build()


def _difference(asked: Plan, experiment: Experiment) -> str | None:
    stored, is_rescore = experiment.plan, isinstance(asked.answers, StoredAnswers)
    if not (experiment.kind == "rescore" if is_rescore else asked.spec.target == stored.spec.target):
        return "another target"
    return "other evaluators" if any(_differences("steps", _steps(asked), _steps(stored))) else None


def _steps(plan: Plan) -> dict[str, object]:
    return {"names": [step.evaluator for step in plan.steps], "options": {s.key: s.options for s in plan.steps}}


def _unheeded_keys(asked: Plan, stored: Plan) -> Iterator[str]:
    """Yields the keys to which the call gives another value. One that it leaves out asks for nothing."""
    keys = asked.spec.model_fields_set - _TAKEN_FROM_THE_CALL - _REFUSED_IF_CHANGED - _CHANGE_NO_RESULT
    if isinstance(asked.answers, StoredAnswers):
        keys -= _SETTLED_BY_A_PARENT
    if stored.variant or isinstance(asked.spec.baseline, BaselineFile):  # an archive or a matrix is stored as an id
        keys -= {"baseline"}
    given, kept = (plan.spec.model_dump(mode="json", include=keys, exclude_none=True) for plan in (asked, stored))
    for key, value in given.items():
        yield from _differences(key, value, kept.get(key))


def _differences(path: str, asked: object, stored: object) -> Iterator[str]:
    """What is stored may hold more, such as the options that were settled by the dataset."""
    if isinstance(asked, dict) and isinstance(stored, dict):
        for key, value in asked.items():
            yield from _differences(f"{path}.{key}", value, stored[key]) if key in stored else [f"{path}.{key}"]
    elif asked != stored:
        yield path
