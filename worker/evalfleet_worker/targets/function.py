"""A user's function as the target."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.examples import Example
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.services import Services

_NAMES = ("inputs", "metadata", "attachments")


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that we fill: one of any name, which gets the inputs, or several by name. Raises StepError."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return []
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    if not signature.parameters or (required[1:] and any(p.name not in _NAMES for p in required)):
        raise StepError(f"a target takes one parameter, the dict of inputs, or several named from: {', '.join(_NAMES)}")
    return required


async def call_function(services: Services, path: str, example: Example) -> Any:
    try:
        return await services.run(_bound_to(services.code.function(path), example), services.plan.spec.target.timeout)
    except StepError as fault:
        missing = fault.__cause__.args if isinstance(fault.__cause__, KeyError) else ()
        close = [name for name in example.inputs if missing and _loosely(name) == _loosely(missing[0])]
        if close and close[0] != missing[0]:
            raise StepError(f"{fault}. Did you mean the input {close[0]!r}?") from fault
        raise


def _loosely(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))


def _bound_to(function: Callable[..., Any], example: Example) -> Callable[[], Any]:
    parameters = parameters_of(function)
    if len(parameters) > 1:
        given = {"inputs": example.inputs, "metadata": example.metadata, "attachments": {}}
        values = [(p, to_json_value(given[p.name])) for p in parameters]
    elif parameters:
        values = [(parameters[0], to_json_value(example.inputs))]
    else:
        return partial(function, to_json_value(example.inputs))
    by_place = [value for p, value in values if p.kind is not p.KEYWORD_ONLY]
    return partial(function, *by_place, **{p.name: value for p, value in values if p.kind is p.KEYWORD_ONLY})
