"""Calls a user's function with those of the values on offer that it names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

from evalfleet_worker.errors import StepError

Wanted = list[tuple[Parameter, str]]  # each parameter to fill, with the name of its value


def wanted_by(function: Callable[..., Any], offered: Sequence[str], what: str) -> Wanted:
    """A lone parameter of any other name gets the first value. Raises StepError if one cannot be filled."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        parameters = {}.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    wanted = [(p, p.name) for p in named if p.name in offered]
    unknown = [p for p in named if p.name not in offered and p.default is p.empty]
    if len(unknown) == 1 and not wanted:
        return [(unknown[0], offered[0])]
    if not (wanted or unknown) and any(p.kind is p.VAR_POSITIONAL for p in parameters):  # a decorator's wrapper
        return [(Parameter("first", Parameter.POSITIONAL_ONLY), offered[0])]
    if unknown or not wanted:
        raise StepError(f"{what} takes one parameter, the {offered[0]}, or any named from: {', '.join(offered)}")
    return wanted


def bound(function: Callable[..., Any], wanted: Wanted, values: Mapping[str, Any]) -> Callable[[], Any]:
    positional = [values[name] for p, name in wanted if p.kind is p.POSITIONAL_ONLY]
    keywords = {p.name: values[name] for p, name in wanted if p.kind is not p.POSITIONAL_ONLY}
    return partial(function, *positional, **keywords)
