"""The names of `langsmith.evaluation`, at the same path."""

from typing import TYPE_CHECKING, TypeVar

from evalfleet.api.comparative import evaluate_comparative
from evalfleet.api.evaluate import aevaluate, evaluate
from evalfleet.evaluators import LangChainStringEvaluator
from evalfleet.runs.unsupported import missing_import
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


if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name: str) -> object:
        raise missing_import(__name__, name)
