"""Fills the parameters of a user's function by their names."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import Parameter, Signature
from typing import Any

from evalfleet_shared.errors import suggest


@dataclass(frozen=True)
class ArgumentPlan:
    positional: list[str]
    keywords: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.positional, *self.keywords]

    def call_with(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return [values[name] for name in self.positional], {name: values[name] for name in self.keywords}


def argument_plan(
    function: Callable[..., Any] | Signature, known: Collection[str], pair: Sequence[str] = ("run", "example")
) -> ArgumentPlan:
    """Two required parameters that are not both known get the pair. Raises ValueError if it cannot be called."""
    signature = function if isinstance(function, Signature) else inspect.signature(function)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    if unknown := [p.name for p in required if p.name not in known]:
        by_position = len(required) == 2 and all(p.kind != p.KEYWORD_ONLY for p in required)
        # As in (outputs, refrence_outputs), which would fail on every item if it were given the pair.
        is_a_slip = get_close_matches(unknown[0], known) and any(p.name not in (*unknown, *pair) for p in required)
        if by_position and not is_a_slip:
            return ArgumentPlan(list(pair), [])
        raise ValueError(f"has a parameter {unknown[0]!r} that nothing fills. {suggest(unknown[0], known)}")
    if filled := [p for p in named if p.name in known]:
        positional = [p.name for p in filled if p.kind == p.POSITIONAL_ONLY]
        return ArgumentPlan(positional, [p.name for p in filled if p.name not in positional])
    if Parameter.VAR_POSITIONAL in kinds:  # a decorator's wrapper
        return ArgumentPlan(list(pair), [])
    raise ValueError(f"takes nothing to evaluate. Give it any of: {', '.join(known)}.")
