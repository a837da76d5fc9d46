"""Gathers one item's contexts, from its row, the plan and the sources that run on the worker."""

from typing import Any

from evalfleet_shared.contexts import Contexts
from evalfleet_shared.examples import Example
from evalfleet_shared.plan import Plan, Step
from evalfleet_worker.calling.faults import Fault
from evalfleet_worker.evaluators.base import Evaluator


def known_contexts(plan: Plan, step: Step, example: Example) -> dict[str, Any]:
    """Those that need nothing to be called."""
    values = {name: source.value for name, source in plan.spec.contexts.items()} | example.contexts
    return values | {name: s.value for name, s in step.contexts.items()} | example.own_contexts.get(step.key, {})


def typed_for(evaluator: Evaluator, values: dict[str, Any]) -> Contexts:
    """Only the contexts that the evaluator uses. Raises Fault if it needs one that is not there."""
    if not values.get("grounding"):
        values = values | {"grounding": values.get("chunks")}
    try:
        contexts = Contexts.of({name: values.get(name) for name in (*evaluator.needs(), *evaluator.may_use())})
    except ValueError as error:
        raise Fault(str(error)) from None
    present = contexts.plain()
    if missing := [name for name in evaluator.needs() if name not in present]:
        raise Fault(f"this row lacks the context {missing[0]!r}")
    return contexts
