"""Checks a plan against what lies outside its spec: API keys, the user's code and the price list."""

from evalfleet.plans.builder import PlanBuilder
from evalfleet_shared import prices
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.functions.function import Function
from evalfleet_worker.runtime.readiness import code_problems, missing_settings
from evalfleet_worker.user_code import UserCode
from evalfleet_worker.workload import model_calls


def code_and_key_problems(builder: PlanBuilder, code: UserCode, embedded: bool) -> list[Problem]:
    """For a fleet nothing is imported and no key is needed here, so only evaluators' signatures are read."""
    problems = []
    if embedded:
        plan = builder.build()
        problems += missing_settings(plan) + code_problems(plan, code)
    for evaluator in builder.evaluators:
        if isinstance(evaluator, Function) and (error := evaluator.signature_error(code, may_import=embedded)):
            problems.append(Problem(f"{evaluator.key} {error}", key=builder.key_paths[evaluator.key]))
    return problems


def check_budget(plan: Plan) -> None:
    """Raises Refused if a model has no price, since a budget could not count its calls."""
    unpriced = [name for name in dict.fromkeys(model_calls(plan)) if prices.cost(plan.spec.models[name], 1, 1) is None]
    fix = "Give it `price: {input: ..., output: ...}` under `models`, in USD per million tokens."
    if unpriced:
        raise Refused(*(Problem(f"the model {name!r} has no known price.", fix, key=("budget",)) for name in unpriced))
