"""The evaluators, by the names that experiment files use."""

from functools import cache

from evalfleet_shared.plan import Step
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.exact_match import ExactMatch
from evalfleet_worker.evaluators.judge import Completeness, Rubric
from evalfleet_worker.evaluators.translation import Bleu, Chrf


@cache
def evaluator_types() -> dict[str, type[Evaluator]]:
    kinds: list[type[Evaluator]] = [ExactMatch, Bleu, Chrf, Completeness, Rubric]
    return {kind.name: kind for kind in kinds}


def evaluator_of(step: Step) -> Evaluator:
    return evaluator_types()[step.evaluator].model_validate(step.options)
