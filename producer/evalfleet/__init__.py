"""LLM evaluations that use the whole quota, lose nothing and end in an honest verdict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalfleet import evaluators, wrappers
    from evalfleet.api.comparative import evaluate_comparative
    from evalfleet.api.evaluate import aevaluate, evaluate
    from evalfleet.api.matrix_results import MatrixResults
    from evalfleet.api.results import ExperimentResults, GateNotPassed
    from evalfleet.api.run_file import run_file
    from evalfleet.client import Client
    from evalfleet.evaluators import LangChainStringEvaluator
    from evalfleet.run_helpers import get_current_run_tree, trace
    from evalfleet.schemas import EvaluationResult, EvaluationResults, Example, Run, RunEvaluator
    from evalfleet.wrappers import traceable
    from evalfleet_shared.errors import EvalfleetError, Refused
    from evalfleet_worker.contexts.item import Item

__all__ = [
    "Client",
    "EvalfleetError",
    "EvaluationResult",
    "EvaluationResults",
    "Example",
    "ExperimentResults",
    "GateNotPassed",
    "Item",
    "LangChainStringEvaluator",
    "MatrixResults",
    "Refused",
    "Run",
    "RunEvaluator",
    "aevaluate",
    "evaluate",
    "evaluate_comparative",
    "evaluators",
    "get_current_run_tree",
    "run_file",
    "trace",
    "traceable",
    "wrappers",
]

# Imported when they are first used, since every command imports this package.
_HOMES = {
    "Client": "evalfleet.client",
    "Item": "evalfleet_worker.contexts.item",
    "LangChainStringEvaluator": "evalfleet.evaluators",
    "MatrixResults": "evalfleet.api.matrix_results",
    "run_file": "evalfleet.api.run_file",
    "evaluate_comparative": "evalfleet.api.comparative",
    "traceable": "evalfleet.wrappers",
    **dict.fromkeys(("get_current_run_tree", "trace"), "evalfleet.run_helpers"),
    **dict.fromkeys(("evaluate", "aevaluate"), "evalfleet.api.evaluate"),
    **dict.fromkeys(("ExperimentResults", "GateNotPassed"), "evalfleet.api.results"),
    **dict.fromkeys(("EvalfleetError", "Refused"), "evalfleet_shared.errors"),
    **dict.fromkeys(("EvaluationResult", "EvaluationResults", "Example", "Run", "RunEvaluator"), "evalfleet.schemas"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise import_module("evalfleet.runs.unsupported").missing_import(__name__, name)
    return getattr(import_module(_HOMES[name]), name) if name in _HOMES else import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
