"""Remembers where a function returned a set. It is stored as a list, which could be taken for a ranking."""

from collections.abc import Collection, Mapping
from typing import Any

_DEPTH = 4


class Unordered(list[Any]):
    """The entries of a set."""


def paths_of_sets(value: object, path: str = "") -> list[str]:
    """Returns the dotted path of each set with several entries. That of the value itself is empty."""
    if isinstance(value, set | frozenset):
        return [path] if len(value) > 1 else []
    if not isinstance(value, Mapping) or path.count(".") >= _DEPTH:
        return []
    return [found for key, inner in value.items() for found in paths_of_sets(inner, _joined(path, key))]


def with_sets_marked(value: Any, paths: Collection[str] | None, path: str = "") -> Any:
    """Returns the stored value, with an Unordered at each of the paths."""
    if paths and isinstance(value, dict):
        return {key: with_sets_marked(inner, paths, _joined(path, key)) for key, inner in value.items()}
    return Unordered(value) if paths and path in paths and isinstance(value, list) else value


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)
