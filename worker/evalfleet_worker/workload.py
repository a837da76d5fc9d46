"""The calls that one item of a plan normally makes, which decide its keys, quotas, prices and forecast."""

from evalfleet_shared.fleet.messages import Role
from evalfleet_shared.spec.experiment import HttpSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.targets.registry import target_of


def answering_models(plan: Plan) -> dict[Role, str]:
    """Returns the names of the models that the target and any simulated user call."""
    target = target_of(plan.spec, plan.answers)
    names: dict[Role, str | None] = {"target": target.model, "user": target.user_model}
    return {role: name for role, name in names.items() if name}


def model_calls(plan: Plan) -> list[str]:
    """Returns the name of the model of each call, those that lead to the answer first."""
    return [*answering_models(plan).values(), *(name for step in plan.steps for name in step.models)]


def http_calls(plan: Plan) -> list[HttpSpec]:
    target = target_of(plan.spec, plan.answers)
    return [*target.http_calls(), *(source.http for source in plan.sources() if source.http)]
