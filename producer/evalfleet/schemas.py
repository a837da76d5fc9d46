"""The types of `langsmith.schemas`, at the same path."""

from typing import TYPE_CHECKING

from evalfleet.runs.unsupported import missing_import
from evalfleet_worker.evaluators.functions.types import EvaluationResult, EvaluationResults, Example, Run, RunEvaluator

__all__ = ["EvaluationResult", "EvaluationResults", "Example", "Run", "RunEvaluator"]

if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name: str) -> object:
        raise missing_import(__name__, name)
