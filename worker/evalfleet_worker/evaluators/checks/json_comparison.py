"""Compares JSON values, and names their fields by path."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from evalfleet_shared.json_values import MAX_DEPTH, encodable, shorten
from evalfleet_worker.evaluators.checks.json_text import read_json

MISSING: Any = object()


def value_of(text: str) -> Any:
    """Returns the value of JSON text, with each number as a Decimal. Raises ValueError or RepeatedKey."""
    try:
        value = read_json(text, number=_number)
    except (RecursionError, ArithmeticError):
        raise ValueError("it is nested too deeply, or has a number out of all range") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [inner for each in level for inner in _children(each)]):
            return value
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _children(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _number(text: str) -> Decimal:
    """A fraction is rounded to a double, as a dataset's reader has already rounded a reference's."""
    exact = Decimal(text)
    is_rounded = exact != exact.to_integral_value() and abs(exact.adjusted()) < 300
    return Decimal(repr(float(exact))) if is_rounded else exact


def _path_to(parent: str, key: str) -> str:
    """Quotes a key that could be taken for a path, or for the share of the fields."""
    is_plain = key and key.isprintable() and set(key).isdisjoint('."[') and (parent or key != "fields")
    name = key if is_plain else encodable(json.dumps(key, ensure_ascii=False))
    return f"{parent}.{name}" if parent else name


def nodes_of(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the value and each member of its objects, at any depth, with its path. Lists are not entered."""
    yield path, value
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from nodes_of(inner, _path_to(path, key))


def is_field(value: Any) -> bool:
    """An object that has members is not a field, since they are."""
    return not (value and isinstance(value, dict))


def first_difference(given: Any, expected: Any, path: str = "") -> str | None:
    """Describes the first place where they differ, in the reference's order. Either may be MISSING."""
    if isinstance(given, dict) and isinstance(expected, dict):
        pairs = ((given.get(k, MISSING), expected.get(k, MISSING), _path_to(path, k)) for k in expected | given)
    elif isinstance(given, list) and isinstance(expected, list):
        pairs = ((_entry(given, i), _entry(expected, i), f"{path}[{i}]") for i in range(max(len(given), len(expected))))
    elif type(given) is type(expected) and given == expected:
        return None
    else:
        place = shorten(f"$.{path}" if path and not path.startswith("[") else f"${path}", 120)
        return f"At {place}: it has {_shown(given)}, and the reference has {_shown(expected)}."
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)


def _entry(entries: list[Any], index: int) -> Any:
    return entries[index] if index < len(entries) else MISSING


def _shown(value: Any) -> str:
    if value is MISSING:
        return "nothing"
    if value and isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return encodable(shorten(str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False), 80))
