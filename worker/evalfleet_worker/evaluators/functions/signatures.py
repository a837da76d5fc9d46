"""Fills the parameters of a user's function by name, and reads its signature and keys from its source."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import Parameter, Signature
from pathlib import Path
from tokenize import TokenError
from typing import Any

from evalfleet_shared.errors import suggest
from evalfleet_worker.evaluators.functions.source import definition_in, result_key
from evalfleet_worker.user_code.parameters import by_name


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
    """Plans the call, or raises ValueError. Two required parameters that are not both known get `pair`."""
    signature = function if isinstance(function, Signature) else inspect.signature(function)
    wanted, unfilled = by_name(signature, known)
    if unknown := [p.name for p in unfilled]:
        required = [*unfilled, *(p for p, _ in wanted if p.default is p.empty)]
        by_position = len(required) == 2 and all(p.kind != p.KEYWORD_ONLY for p in required)
        # As in (outputs, refrence_outputs), which would fail on every item if it were given the pair.
        is_a_typo = get_close_matches(unknown[0], known) and any(p.name not in (*unknown, *pair) for p in required)
        if by_position and not is_a_typo:
            return ArgumentPlan(list(pair), [])
        raise ValueError(f"has a parameter {unknown[0]!r} that nothing fills. {suggest(unknown[0], known)}")
    if wanted:
        positional = [name for p, name in wanted if p.kind == p.POSITIONAL_ONLY]
        return ArgumentPlan(positional, [name for _, name in wanted if name not in positional])
    if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):  # a decorator's wrapper
        return ArgumentPlan(list(pair), [])
    raise ValueError(f"takes nothing to evaluate. Give it any of: {', '.join(known)}.")


def literal_keys(function: Callable[..., Any]) -> list[str]:
    """Returns the metric keys in its source, as in `{"key": "tone", "score": 1}` or `EvaluationResult(key="tone")`."""
    if getattr(function, "__name__", None) == "<lambda>":  # its source is a whole line, with any others on it
        return []
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError, TokenError):
        return []
    return list(dict.fromkeys(filter(None, map(result_key, ast.walk(tree)))))


def signature_in(file: Path, name: str) -> Signature | None:
    """Returns None unless the file defines the function at its top level, with no decorator."""
    definition = definition_in(file, name)
    return None if definition is None or definition.decorator_list else _signature(definition.args)


def _signature(arguments: ast.arguments) -> Signature:
    def parameter(argument: ast.arg, kind: Any, default: ast.expr | None = None) -> Parameter:
        return Parameter(argument.arg, kind, default=Parameter.empty if default is None else None)

    leading: list[tuple[ast.arg, Any]] = [(argument, Parameter.POSITIONAL_ONLY) for argument in arguments.posonlyargs]
    leading += [(argument, Parameter.POSITIONAL_OR_KEYWORD) for argument in arguments.args]
    defaults = [*[None] * (len(leading) - len(arguments.defaults)), *arguments.defaults]
    parameters = [parameter(*pair, default) for pair, default in zip(leading, defaults, strict=True)]
    if arguments.vararg:
        parameters.append(parameter(arguments.vararg, Parameter.VAR_POSITIONAL))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(parameter(argument, Parameter.KEYWORD_ONLY, default))
    return Signature(parameters)
