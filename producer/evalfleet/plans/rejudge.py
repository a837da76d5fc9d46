"""Derives the experiment in which one run's evaluators score some of its baseline's answers again."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalfleet.plans.builder import functions_of
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Refused
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_shared.spec.plan import Plan, Step, StoredAnswers
from evalfleet_worker.evaluators.registry import evaluator_of, version_of

_PAGE = 200


def rejudging_plan(base: Experiment, candidate: Experiment, with_functions: bool = True) -> Plan:
    """It has no steps if no evaluator of the two could score an answer differently today."""
    plan, before = candidate.plan, {step.key: step for step in base.plan.steps}
    steps = [step for step in plan.steps if step.key in before and _may_differ(step, before[step.key])]
    steps = [step for step in steps if with_functions or step.evaluator != "function"]
    query = plan.spec.query
    changes: dict[str, object] = {
        "repetitions": base.repetitions,
        "query": None if query and query.is_fetched else query,  # each answer holds the one that it was given
        "gate": [],
        "summary_evaluators": [],
        **dict.fromkeys(("cluster", "explain", "schedule", "notify", "keep")),
    }
    derived = Plan(
        spec=plan.spec.model_copy(update=changes),
        answers=StoredAnswers(parent=base.id),
        steps=steps,
        code_dir=plan.code_dir,
        reuse_judgements=False,
    )
    runnable = [evaluator_of(step) for step in steps if version_of(step) is not None]
    return derived.model_copy(update={"functions": functions_of(derived, runnable)})


def _may_differ(step: Step, before: Step) -> bool:
    """A user's function may call a model of its own, and a step that this release lacks is refused when it is run."""
    return bool(step.models or step != before or version_of(step) is None or evaluator_of(step).functions())


def rejudged_examples(
    db: Database, base: Experiment, candidate: Experiment, pairs: Sequence[tuple[int, int]]
) -> list[Example]:
    """Returns the baseline's example of each pair of positions, with the contexts that the candidate binds."""
    examples = []
    for start in range(0, len(pairs), _PAGE):
        in_base, in_candidate = zip(*pairs[start : start + _PAGE], strict=True)
        olds, news = rows.examples_at(db, base, in_base), rows.examples_at(db, candidate, in_candidate)
        if len(olds) != len(news):
            raise Refused(f"{base.id} or {candidate.id} has been deleted.")
        examples += [_rebound(old, new, base.plan, candidate.plan) for old, new in zip(olds, news, strict=True)]
    return examples


def _rebound(old: Example, new: Example, before: Plan, after: Plan) -> Example:
    sources_before, sources_after = ({step.key: step.contexts for step in plan.steps} for plan in (before, after))
    own = {
        key: _contexts(old.own_contexts.get(key, {}), values, sources_before.get(key, {}), sources_after.get(key, {}))
        for key, values in new.own_contexts.items()
    }
    contexts = _contexts(old.contexts, new.contexts, before.spec.contexts, after.spec.contexts)
    return old.model_copy(update={"contexts": contexts, "own_contexts": own})


def _contexts(
    old: dict[str, Any], new: dict[str, Any], before: Mapping[str, SourceSpec], after: Mapping[str, SourceSpec]
) -> dict[str, Any]:
    """One with the same source keeps its old value: recorded chunks, say, belong to the answer that used them."""
    return new | {name: value for name, value in old.items() if before.get(name) == after.get(name)}
