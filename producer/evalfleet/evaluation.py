"""The names of `langsmith.evaluation`, at the same path."""

from typing import TypeVar

from evalfleet.api.comparative import evaluate_comparative
from evalfleet.api.evaluate import aevaluate, evaluate
from evalfleet.evaluators import LangChainStringEvaluator
from evalfleet.schemas import EvaluationResult, EvaluationResults, RunEvaluator

__all__ = [
    "EvaluationResult",
    "EvaluationResults",
    "LangChainStringEvaluator",
    "RunEvaluator",
    "aevaluate",
    "evaluate",
    "evaluate_comparative",
    "run_evaluator",
]

T = TypeVar("T")


def run_evaluator(function: T) -> T:
    """Any function is an evaluator here, so this decorator has nothing to add."""
    return function
