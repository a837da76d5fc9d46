"""The evaluators, by the names that experiment files use. Any class in this package that sets `name` is one."""

import importlib
import pkgutil
from functools import cache

from evalfleet_shared.spec.plan import Step
from evalfleet_worker import evaluators
from evalfleet_worker.evaluators.base import Evaluator


@cache
def evaluator_types() -> dict[str, type[Evaluator]]:
    found = pkgutil.walk_packages(evaluators.__path__, f"{evaluators.__name__}.")
    members = [member for module in found for member in vars(importlib.import_module(module.name)).values()]
    kinds: list[type[Evaluator]] = [
        member for member in members if isinstance(member, type) and Evaluator in member.__mro__
    ]
    return {kind.name: kind for kind in kinds if "name" in vars(kind)}


def evaluator_of(step: Step) -> Evaluator:
    return evaluator_types()[step.evaluator].model_validate(step.options)
