"""Reads a text as strict JSON, which Python's own reader is not."""

import json
from collections.abc import Callable
from typing import Any, NoReturn


class RepeatedKey(Exception):
    """An object gives one key two values, of which a check would see only the last."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if value is not values[key] and repr(value) != repr(values[key]):
                raise RepeatedKey(key)
    return values


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def read_json(text: str, allow_repeats: bool = False, number: Callable[[str], Any] | None = None) -> Any:
    """Raises ValueError, RecursionError or RepeatedKey."""
    hook = None if allow_repeats else _without_repeats
    return json.loads(
        text, parse_constant=_refuse_constant, object_pairs_hook=hook, parse_int=number, parse_float=number
    )
