"""Assigns a row's columns to inputs, which the target sees, and outputs and metadata, which it does not."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from evalfleet.datasets.columns import Renamer, column_of, paths_in, split_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.contexts import HIDDEN_FROM_TARGET
from evalfleet_shared.spec.experiment import ExperimentSpec, SourceSpec


class Parts(NamedTuple):
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    metadata: dict[str, Any]
    nested: bool


_PART_NAMES = ("inputs", "outputs", "metadata")
_INPUTS, _OUTPUTS, _METADATA = range(3)


class ColumnRoles:
    def __init__(
        self,
        spec: ExperimentSpec,
        recorded_column: str | None,
        contexts: list[tuple[str, SourceSpec]],
        named: Iterable[str],
    ) -> None:
        """`named` is every column or path that the experiment may use."""
        self._dataset, self._query = spec.dataset, paths_in(spec.query)
        self._secret = {path for name, source in contexts if name in HIDDEN_FROM_TARGET for path in paths_in(source)}
        self._not_inputs = {spec.dataset.id or "id", *filter(None, [recorded_column])}
        self._columns, self._shape = Renamer(named), Renamer([*_PART_NAMES, "reference_outputs"])
        self._places = lru_cache(maxsize=256)(self._places_of)
        self._may_be_nested = lru_cache(maxsize=256)(lambda names: "inputs" in map(str.lower, map(str.strip, names)))

    def parts(self, values: dict[str, Any]) -> Parts:
        """Raises Refused."""
        if self._may_be_nested(tuple(values)) and isinstance((nested := self._shape.renamed(values))["inputs"], dict):
            return self._nested(nested)
        values = self._tidied(values)
        parts: list[dict[str, Any]] = [{}, {}, {}]
        for place, (name, value) in zip(self._places(tuple(values)), values.items(), strict=True):
            parts[place][name] = value
        return Parts(parts[_INPUTS], parts[_OUTPUTS], parts[_METADATA], nested=False)

    def _nested(self, values: dict[str, Any]) -> Parts:
        others = dict(values)
        if "outputs" not in others:
            others["outputs"] = others.pop("reference_outputs", None)
        parts = {name: others.pop(name, None) for name in _PART_NAMES}
        for name, part in parts.items():
            if not isinstance(part, dict | None):
                raise Refused(Problem(f"{name!r} should be an object, as 'inputs' is.", 'Write it as {"name": ...}.'))
        inputs, outputs, metadata = (self._tidied(part or {}) for part in parts.values())
        metadata = metadata | self._tidied(others)
        if (chosen := self._dataset.inputs) is not None:
            metadata |= {name: value for name, value in inputs.items() if name not in chosen}
            inputs = {name: value for name, value in inputs.items() if name in chosen}
        return Parts(inputs, outputs, metadata, nested=True)

    def _tidied(self, values: dict[str, Any]) -> dict[str, Any]:
        values = self._columns.renamed(values)
        for name, separator in self._dataset.lists.items():
            if isinstance(cell := values.get(name), str):
                values = values | {name: split_cell(cell, separator)}
        return values

    def _places_of(self, columns: tuple[str, ...]) -> list[int]:
        secret = {column_of(path, columns) for path in self._secret} - self._query
        withheld = secret | {column_of(path, columns) for path in self._not_inputs} - self._query
        inputs = set(columns) - withheld if self._dataset.inputs is None else set(self._dataset.inputs)
        return [_INPUTS if name in inputs else _OUTPUTS if name in secret else _METADATA for name in columns]
