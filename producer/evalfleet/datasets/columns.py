"""Matches a row's columns to the experiment: their names, their roles and the values at dotted paths."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from evalfleet.datasets.cells import split_cell
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import get_path
from evalfleet_shared.records.contexts import hidden_contexts
from evalfleet_shared.spec.experiment import ExperimentSpec, SourceSpec

ABSENT: Any = object()
_PART_NAMES = ("inputs", "outputs", "metadata")


def paths_in(source: SourceSpec | None) -> set[str]:
    """Returns the columns, and the dotted paths into columns, that a source names."""
    if source is None or not source.from_row:
        return set()
    return {source.column} if source.column is not None else templates.columns(source.template or "")


def path_prefixes(path: str) -> list[str]:
    """Returns the columns that a dotted path could start with, the longest first."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def column_of(path: str, columns: Collection[str]) -> str | None:
    return next((prefix for prefix in path_prefixes(path) if prefix in columns), None)


def value_at(values: dict[str, Any], path: str, text_only: bool) -> Any:
    """Returns the value of a column or a dotted path, or ABSENT."""
    if path in values:
        return values[path]
    if "." not in path:
        return ABSENT
    if text_only and (column := column_of(path, values)):
        values = {column: parse_cell(values[column])}
    try:
        return get_path(values, path)
    except LookupError:
        return ABSENT


def _fold(name: str) -> str:
    return re.sub(r"[\s_\u200b\ufeff-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def spelling_of(name: str, spellings: Iterable[str]) -> str:
    """Returns the spelling that matches the name apart from case and separators, or else the name."""
    return next((other for other in spellings if _fold(other) == _fold(name)), name)


class _Renamer:
    """Renames columns to the wanted names, ignoring case, spaces, hyphens and underscores. An exact match wins."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._wanted = {prefix for path in paths for prefix in path_prefixes(path)}
        self._names_for = lru_cache(maxsize=256)(self._new_names)

    def rename(self, values: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
        if (names := self._names_for(tuple(values))) is None:
            return values
        return {old if old in kept else new: values[old] for old, new in zip(values, names, strict=True)}

    def _new_names(self, columns: tuple[str, ...]) -> tuple[str, ...] | None:
        missing = {_fold(name): name for name in sorted(self._wanted.difference(columns), reverse=True)}
        old_names: dict[str, str] = {}
        for column in columns:
            name = column if column in self._wanted else missing.get(_fold(column), column.strip())
            if name in old_names:
                what = f"the columns {old_names[name]!r} and {column!r} could both be {name!r}."
                raise Refused(Problem(what, "Rename one of them."))
            old_names[name] = column
        return None if tuple(old_names) == columns else tuple(old_names)


class Parts(NamedTuple):
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    metadata: dict[str, Any]
    nested: bool


class ColumnRoles:
    """Assigns columns to inputs, which the target sees, and to outputs and metadata, which it does not."""

    def __init__(
        self,
        spec: ExperimentSpec,
        recorded_column: str | None,
        contexts: list[tuple[str, SourceSpec]],
        named: Iterable[str],
    ) -> None:
        """`named` is every column or path that the experiment may use."""
        self._dataset, self._query = spec.dataset, paths_in(spec.query)
        hidden = hidden_contexts(spec.evaluators)
        self._hidden_paths = {path for name, source in contexts if name in hidden for path in paths_in(source)}
        self._not_inputs = {spec.dataset.id or "id", *filter(None, [recorded_column])}
        self._columns, self._part_names = _Renamer(named), _Renamer([*_PART_NAMES, "reference_outputs"])
        self._roles = lru_cache(maxsize=256)(self._assign_roles)
        self._may_be_nested = lru_cache(maxsize=256)(lambda names: "inputs" in map(str.lower, map(str.strip, names)))

    def parts(self, values: dict[str, Any], kept: Collection[str] = ()) -> Parts:
        """Splits a row by role. The `kept` columns of a nested row keep their spelling. Raises Refused."""
        if self._may_be_nested(tuple(values)):
            nested = self._part_names.rename(values)
            if isinstance(nested["inputs"], dict):
                return self._nested_parts(nested, kept)
        values = self._normalize(values)
        parts: dict[str, dict[str, Any]] = {"inputs": {}, "outputs": {}, "metadata": {}}
        for name, role in self._roles(tuple(values)).items():
            parts[role][name] = values[name]
        return Parts(parts["inputs"], parts["outputs"], parts["metadata"], False)

    def _nested_parts(self, values: dict[str, Any], kept: Collection[str]) -> Parts:
        others = dict(values)
        if "outputs" not in others:
            others["outputs"] = others.pop("reference_outputs", None)
        parts = {name: others.pop(name, None) for name in _PART_NAMES}
        for name, part in parts.items():
            if not isinstance(part, dict | None):
                raise Refused(Problem(f"{name!r} should be an object, as 'inputs' is.", 'Write it as {"name": ...}.'))
        inputs, outputs, metadata = (self._normalize(part or {}, kept) for part in parts.values())
        metadata = metadata | self._normalize(others)
        if (chosen := self._dataset.inputs) is not None:
            metadata |= {name: value for name, value in inputs.items() if name not in chosen}
            inputs = {name: value for name, value in inputs.items() if name in chosen}
        return Parts(inputs, outputs, metadata, nested=True)

    def _normalize(self, values: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
        values = self._columns.rename(values, kept)
        for name, separator in self._dataset.lists.items():
            if isinstance(cell := values.get(name), str):
                values = values | {name: split_cell(cell, separator, name)}
        return values

    def _assign_roles(self, columns: tuple[str, ...]) -> dict[str, str]:
        hidden = {column_of(path, columns) for path in self._hidden_paths} - self._query
        withheld = hidden | {column_of(path, columns) for path in self._not_inputs} - self._query
        inputs = set(columns) - withheld if self._dataset.inputs is None else set(self._dataset.inputs)
        return {name: "inputs" if name in inputs else "outputs" if name in hidden else "metadata" for name in columns}
