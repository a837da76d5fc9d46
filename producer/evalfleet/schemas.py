"""The types of `langsmith.schemas`, at the same path."""

from evalfleet_worker.evaluators.functions.types import EvaluationResult, EvaluationResults, Example, Run, RunEvaluator

__all__ = ["EvaluationResult", "EvaluationResults", "Example", "Run", "RunEvaluator"]
