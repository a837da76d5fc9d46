"""Gives columns the names that the experiment uses, and finds values in them."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import get_path, to_json_value
from evalfleet_shared.spec.experiment import SourceSpec

ABSENT: Any = object()
_MAX_PYTHON_LIST_LENGTH = 2**18


def paths_in(source: SourceSpec | None) -> set[str]:
    """The columns, and the dotted paths into columns, that a source names."""
    if source is None or not source.from_row:
        return set()
    return {source.column} if source.column is not None else templates.columns(source.template or "")


def heads(path: str) -> list[str]:
    """The columns that a dotted path could start with, best first."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def column_of(path: str, columns: Collection[str]) -> str | None:
    return next((head for head in heads(path) if head in columns), None)


def value_at(values: dict[str, Any], path: str, text_only: bool) -> Any:
    """Or ABSENT."""
    if path in values:
        return values[path]
    if "." not in path:
        return ABSENT
    if text_only and (column := column_of(path, values)):
        values = {column: spelt_out(values[column])}
    try:
        return get_path(values, path)
    except LookupError:
        return ABSENT


def spelt_out(cell: Any) -> Any:
    """The list or object that a cell holds as JSON, or as pandas writes a list. Else the cell."""
    if isinstance(cell, str) and (text := cell.strip()).startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return to_json_value(json.loads(text))
        if text.startswith(("['", '["')) and len(text) <= _MAX_PYTHON_LIST_LENGTH and "\\" not in text:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if repr(found := ast.literal_eval(text)) == text:
                    return to_json_value(found)
    return cell


def split_cell(cell: str, separator: str) -> list[Any]:
    if isinstance(found := spelt_out(cell), list):
        return found
    return [part.strip() for part in cell.split(separator) if part.strip()]


def _folded(name: str) -> str:
    return re.sub(r"[\s_\u200b\ufeff-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def spelling_of(name: str, spellings: Iterable[str]) -> str:
    """The one of them that is this name in another spelling, or else the name."""
    return next((other for other in spellings if _folded(other) == _folded(name)), name)


class Renamer:
    """Letter case, spaces, hyphens and underscores make no difference, unless a column has the very name."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._wanted = {head for path in paths for head in heads(path)}
        self._names_for = lru_cache(maxsize=256)(self._new_names)

    def renamed(self, values: dict[str, Any]) -> dict[str, Any]:
        names = self._names_for(tuple(values))
        return values if names is None else dict(zip(names, values.values(), strict=True))

    def _new_names(self, columns: tuple[str, ...]) -> tuple[str, ...] | None:
        missing = {_folded(name): name for name in sorted(self._wanted.difference(columns), reverse=True)}
        old_names: dict[str, str] = {}
        for column in columns:
            name = column if column in self._wanted else missing.get(_folded(column), column.strip())
            if name in old_names:
                what = f"the columns {old_names[name]!r} and {column!r} could both be {name!r}."
                raise Refused(Problem(what, "Rename one of them."))
            old_names[name] = column
        return None if tuple(old_names) == columns else tuple(old_names)
