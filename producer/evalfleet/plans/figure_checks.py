"""Refuses an evaluator of latency, cost or tokens where the target can never give that figure."""

from collections.abc import Iterable, Mapping

from evalfleet_shared.errors import KeyPath, Problem
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.targets.base import Target

_FIX = "Remove this evaluator. If the figure is in a column or in the reply, return it from a function of your own."


def figure_problems(evaluators: Iterable[Evaluator], key_paths: Mapping[str, KeyPath], target: Target) -> list[Problem]:
    return [
        Problem(f"can never be measured: {why}.", _FIX, key=key_paths[evaluator.key])
        for evaluator in evaluators
        if evaluator.reads_figure and (why := target.why_unknown(evaluator.reads_figure))
    ]
