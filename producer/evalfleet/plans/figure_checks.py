"""Checks the evaluators of latency, cost and tokens against the target, before any call is paid for."""

from collections.abc import Iterable, Iterator, Mapping

from evalfleet_shared import prices
from evalfleet_shared.errors import KeyPath, Problem
from evalfleet_shared.spec.experiment import DEFAULT_TIMEOUT, ExperimentSpec
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.targets.base import Target

_FIX = "Remove this evaluator. If the figure is in a column or in the reply, return it from a function of your own."
_LIKELY_MILLISECONDS = 200


def figure_problems(evaluators: Iterable[Evaluator], key_paths: Mapping[str, KeyPath], target: Target) -> list[Problem]:
    return [
        Problem(f"can never be measured: {why}.", _FIX, key=key_paths[evaluator.key])
        for evaluator in evaluators
        if evaluator.reads_figure and (why := target.why_unknown(evaluator.reads_figure))
    ]


def figure_warnings(
    evaluators: Iterable[Evaluator], spec: ExperimentSpec, target: Target, embedded: bool
) -> Iterator[Problem]:
    for evaluator in evaluators:
        if evaluator.reads_figure == "cost" and target.model:
            yield from _about_price(evaluator.key, target.model, spec, embedded)
        elif evaluator.reads_figure == "latency":
            yield from _about_unit(evaluator, spec)


def _about_price(key: str, name: str, spec: ExperimentSpec, embedded: bool) -> Iterator[Problem]:
    """It is no refusal, since a reply may state its cost or name another model. Workers may have another endpoint."""
    model = spec.models[name]
    if (prices.billed(model, prices.Usage(1, 1)) if embedded else prices.cost(model, 1, 1)) is None:
        what = f"The model {name!r} has no known price, so {key} errors on every item unless the replies give one."
        yield Problem(what, prices.HOW_TO_PRICE)


def _about_unit(evaluator: Evaluator, spec: ExperimentSpec) -> Iterator[Problem]:
    """A bar that is meant in milliseconds would pass every run."""
    bars = [bar for rule in spec.gate if rule.metric == evaluator.key for bar in (rule.mean, rule.min, rule.max_drop)]
    highest = max(filter(None, [*bars, *(info.threshold for info in evaluator.metrics())]), default=0)
    is_expected = spec.target and spec.target.timeout != DEFAULT_TIMEOUT and highest <= spec.target.timeout
    if highest >= _LIKELY_MILLISECONDS and not is_expected:
        what = f"{evaluator.key} is in seconds, so a bar of {highest:g} allows {highest / 60:,.0f} minutes."
        yield Problem(what, f"For {highest:g} ms, write {highest / 1000:g}.")
