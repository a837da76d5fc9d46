"""The conditions of `--where COLUMN=VALUE`, and the values that a cell has for them and for slices."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text, get_path, shorten
from evalfleet_shared.records.examples import Example

T = TypeVar("T")

NO_CELL: Any = object()
PARTS = ("inputs", "outputs", "metadata")  # where a column is looked for, in this order

Fields = Mapping[str, Any]  # an example's, as `vars` or its stored JSON gives them

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?")
_COUNTED, _LISTED, _SHORT = 1000, 12, 40  # how many values are counted and listed, and how much of each


def cell_in(fields: Fields, column: str) -> Any:
    """Returns an example's value in a column or at a dotted path, or NO_CELL."""
    for part in PARTS:
        if column in fields.get(part, ()):
            return fields[part][column]
    if column == "id":
        return fields["id"]
    if "." not in column and column not in PARTS:
        return NO_CELL
    parts = [fields.get(part, {}) for part in PARTS]
    with suppress(LookupError):
        return _at_path(column, *parts)
    with suppress(LookupError):  # a table holds an object as text
        return _at_path(column, *({k: parse_cell(v) for k, v in part.items() if k in column} for part in parts))
    return NO_CELL


def _at_path(path: str, inputs: Fields, outputs: Fields, metadata: Fields) -> Any:
    columns = {**metadata, **outputs, **inputs}
    return get_path({"inputs": columns, "outputs": outputs, "metadata": metadata, **columns}, path)


def values_in(cell: Any) -> list[str | None]:
    """Returns the slices that a cell is in: one for each entry of a list, and None for an empty cell."""
    if isinstance(cell, str):
        return [cell.strip() or None]
    if cell is NO_CELL or cell == []:
        return [None]
    entries = cell if isinstance(cell, list) else [cell]
    normalized = (int(entry) if isinstance(entry, float) and entry.is_integer() else entry for entry in entries)
    return list(dict.fromkeys(as_text(entry).strip() or None for entry in normalized))


def canonical(value: str) -> str:
    """Spells a boolean or a whole number as JSON does, since spreadsheets write TRUE and pandas writes 3.0."""
    if value.lower() in ("true", "false"):
        return value.lower()
    return whole[1] if value.endswith("0") and (whole := _WHOLE_NUMBER.fullmatch(value)) else value


@dataclass(frozen=True)
class Condition:
    column: str
    values: tuple[str, ...]  # alternatives; "" is an empty cell

    def met_by(self, cell: Any) -> list[str]:
        """Returns those of the values that the cell has."""
        held = {canonical(value or "") for value in values_in(cell)}
        if isinstance(cell, str) and isinstance(parsed := parse_cell(cell), list):  # a table holds a list as text
            cell = parsed
            held.update(canonical(value or "") for value in values_in(cell))
        # Only a true number equals another spelling of itself: as texts, the versions 1.1 and 1.10 differ.
        numbers = [entry for entry in (cell if isinstance(cell, list) else [cell]) if isinstance(entry, float)]
        return [
            value
            for value in self.values
            if canonical(value) in held or (numbers and _NUMBER.fullmatch(value) and float(value) in numbers)
        ]

    def __str__(self) -> str:
        return " or ".join(f"{self.column}={value}" for value in self.values)


@dataclass(frozen=True)
class Conditions:
    """Every column's condition must hold. With none, this is false and matches every example."""

    each: tuple[Condition, ...] = ()

    @classmethod
    def parse(cls, texts: Sequence[str]) -> Self:
        """Raises Refused."""
        by_column: dict[str, dict[str, None]] = {}
        for text in texts:
            column, equals, value = (part.strip() for part in text.partition("="))
            if not (column and equals) or column.endswith(("!", "<", ">", "~")):
                fix = "Only equality is tested, as in category=billing. Repeat it for more columns or more values."
                raise Refused(Problem(f"{shorten(text)!r} is not COLUMN=VALUE.", fix, "--where"))
            by_column.setdefault(column, {})[value] = None
        return cls(tuple(Condition(column, tuple(values)) for column, values in by_column.items()))

    @property
    def columns(self) -> list[str]:
        return [condition.column for condition in self.each]

    def matches(self, example: Example) -> bool:
        return all(condition.met_by(cell_in(vars(example), condition.column)) for condition in self.each)

    def select(self, entries: Iterable[T], example_of: Callable[[T], Example]) -> Iterator[T]:
        """Yields those that match. Raises Refused at the end for a column or a value that no example has."""
        survey = Survey(self)
        yield from (entry for entry in entries if survey.note(vars(example_of(entry))))
        if problems := survey.unknown_columns() or survey.unknown_values():
            raise Refused(*problems)

    def __bool__(self) -> bool:
        return bool(self.each)

    def __str__(self) -> str:
        bracketed = len(self.each) > 1
        return " and ".join(f"({each})" if bracketed and len(each.values) > 1 else str(each) for each in self.each)


class Survey:
    """Tests examples, and remembers enough of them to say why a condition matched none."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._names: dict[str, None] = {}
        self._found: set[str] = set()  # the conditions' columns that some example has
        self._met: dict[str, set[str]] = {column: set() for column in conditions.columns}
        self._seen: dict[str, Counter[str]] = {column: Counter() for column in conditions.columns}

    def note(self, fields: Fields) -> bool:
        """Returns whether the example matches."""
        matches = True
        for condition in self._conditions.each:
            column = condition.column
            cell = cell_in(fields, column)
            if cell is not NO_CELL:
                self._found.add(column)
            elif column not in self._found and len(self._names) < _COUNTED:
                self._names.update(dict.fromkeys(name for part in PARTS for name in fields.get(part, ())))
            self._met[column].update(met := condition.met_by(cell))
            if len(self._met[column]) < len(condition.values) and len(self._seen[column]) < _COUNTED:
                self._seen[column].update(shorten(value or "", _SHORT) for value in values_in(cell))
            matches = matches and bool(met)
        return matches

    def unknown_columns(self) -> list[Problem]:
        return [
            Problem(f"no example has a column {column!r}.", suggest(column, {**self._names, "id": None}), "--where")
            for column in self._conditions.columns
            if column not in self._found
        ]

    def unknown_values(self) -> list[Problem]:
        return [
            Problem(f"no example has {condition.column}={value}.", self._values_of(condition.column), "--where")
            for condition in self._conditions.each
            for value in condition.values
            if value not in self._met[condition.column]
        ]

    def _values_of(self, column: str) -> str:
        seen = self._seen[column]
        listed = ", ".join(repr(value) for value, _ in seen.most_common(_LISTED))
        return f"Its values {'include' if len(seen) > _LISTED else 'are'}: {listed}."
