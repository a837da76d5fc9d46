"""Calls a user's function with those of the values on offer that it names."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from evalfleet_worker.errors import StepError

Wanted = list[tuple[Parameter, str]]  # each parameter to fill, with the name of its value


def signature_of(function: Callable[..., Any]) -> Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return Signature()


def by_name(signature: Signature, offered: Collection[str]) -> tuple[Wanted, list[Parameter]]:
    """Returns the parameters that name a value on offer, and the required ones that do not."""
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    unknown = [p for p in named if p.name not in offered and p.default is p.empty]
    return [(p, p.name) for p in named if p.name in offered], unknown


def wanted_by(function: Callable[..., Any], offered: Sequence[str], what: str) -> Wanted:
    """A lone parameter of any other name gets the first value. Raises StepError if one cannot be filled."""
    signature = signature_of(function)
    parameters, (wanted, unknown) = signature.parameters.values(), by_name(signature, offered)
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
