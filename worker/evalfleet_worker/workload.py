"""The calls that one item of a plan normally makes, which decide its keys, quotas, prices and forecast."""

from evalfleet_shared.spec.experiment import HttpSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.targets.registry import target_of


def target_model(plan: Plan) -> str | None:
    """Returns the name of the model that the target calls, if it calls one."""
    return target_of(plan.spec, plan.answers).model


def model_calls(plan: Plan) -> list[str]:
    """Returns the name of the model of each call, the target's first."""
    return [*filter(None, [target_model(plan)]), *(name for step in plan.steps for name in step.models)]


def http_calls(plan: Plan) -> list[HttpSpec]:
    target = target_of(plan.spec, plan.answers)
    return [*target.http_calls(), *(source.http for source in plan.sources() if source.http)]
