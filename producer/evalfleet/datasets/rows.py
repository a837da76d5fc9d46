"""A dataset's row, whatever it was read from."""

from typing import Any, NamedTuple

from pydantic_core import to_json

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import MAX_DEPTH, MAX_ROW_BYTES, to_json_value


class Row(NamedTuple):
    where: str  # such as cases.csv:12
    values: dict[str, Any]
    text_only: bool = False  # its format has no lists, so a cell may spell one out


def row_of(where: str, value: object) -> Row:
    """Raises Refused unless the value is an object within the limits."""
    if not isinstance(value, dict):
        raise Refused(Problem("this row is not an object.", 'Write each as {"column": value, ...}.', where))
    try:
        values = to_json_value(value)
    except ValueError as error:
        raise Refused(Problem(f"this row {error}.", where=where)) from None
    if len(to_json(values)) > MAX_ROW_BYTES:
        raise too_large(where)
    return Row(where, values)


def too_large(where: str, fix: str = "Shorten it, or fetch the long part with a function.") -> Refused:
    return Refused(Problem(f"this row is larger than {MAX_ROW_BYTES >> 20} MiB.", fix, where))


def too_deep(where: str) -> Refused:
    return Refused(Problem(f"this is nested more than {MAX_DEPTH} levels deep.", where=where))


def repeated_column(name: object, where: str) -> Refused:
    return Refused(Problem(f"the name {name!r} is repeated.", "Rename or remove one of them.", where))
