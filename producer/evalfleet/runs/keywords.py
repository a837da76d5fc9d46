"""Checks the arguments of a function that stands for one of LangSmith's, so that none ends in a TypeError."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from evalfleet_shared.errors import Problem, Refused, suggest

F = TypeVar("F", bound=Callable[..., Any])


def checked(ignored: str = "", unsupported: Mapping[str, str] | None = None) -> Callable[[F], F]:
    """Decorates a function, so that a call which does not fit it raises Refused.

    `ignored` names, between spaces, the keywords that could change nothing here. `unsupported` gives what to do in
    place of each one that could, and those are refused unless they are empty or false.
    """
    harmless, advice = set(ignored.split()), unsupported or {}

    def decorate(function: Callable[..., Any]) -> Any:
        signature = inspect.signature(function)
        name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        known = [each for each in signature.parameters if each != "self"]
        positional = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())

        def keywords_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
            for keyword, value in [*zip(positional, args, strict=False), *kwargs.items()]:
                if keyword in advice and value:
                    raise Refused(Problem(f"{name}({keyword}=) is not supported.", advice[keyword]))
            kept = {key: value for key, value in kwargs.items() if key not in harmless and key not in advice}
            if not takes_any and (unknown := [keyword for keyword in kept if keyword not in known]):
                raise Refused(Problem(f"{name}() takes no {unknown[0]!r}.", suggest(unknown[0], known)))
            if len(args) > len(positional):
                after = f" after {positional[-1]}" if positional and positional[-1] != "self" else ""
                raise Refused(f"Give the arguments of {name}(){after} by keyword.")
            try:
                signature.bind(*args, **kept)
            except TypeError as error:
                raise Refused(f"{name}(): {error}.") from None
            return kept

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **keywords_of(args, kwargs))

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **keywords_of(args, kwargs))

        return call_async if inspect.iscoroutinefunction(function) else call

    return cast(Callable[[F], F], decorate)
