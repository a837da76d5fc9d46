"""Names the functions that are passed from Python."""

from collections.abc import Callable, Container
from functools import partial
from itertools import chain, count
from typing import Any

_METHODS = ("evaluate_run", "invoke")  # of an evaluator written as a class, and of a LangChain runnable


def method_of(value: object) -> Callable[..., Any] | None:
    """Returns what to call: the function itself, or the method of an object that stands for one."""
    if isinstance(value, type):
        return value
    candidates = (*(getattr(value, name, None) for name in _METHODS), value)
    return next(filter(callable, candidates), None)


def name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def numbered(name: str, taken: Container[str]) -> str:
    """Returns the name, or else the first of name_2, name_3, ... that is free."""
    return next(each for each in chain([name], (f"{name}_{n}" for n in count(2))) if each not in taken)
