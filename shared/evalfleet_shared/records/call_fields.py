"""Finds the fields that hold tool calls by their names, whether or not their form is one that is read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evalfleet_shared.records.contexts import is_empty

_NAMES_CALLS = re.compile(
    r"(actual.?)?(tool.?(calls?|invocations)|tools.?(called|used)|function.?calls?|intermediate.?steps)", re.IGNORECASE
)
_SAYS_NONE = ("0", "0.0", "false", "none", "null", "{}")  # as a table's cell spells it


def call_fields(fields: Mapping[str, Any], nested: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields the dotted path and the value of each that is not empty."""
    for name, value in fields.items():
        if _NAMES_CALLS.fullmatch(str(name).rpartition(".")[2] if nested else str(name)):
            if not (is_empty(value) or str(value).strip().lower() in _SAYS_NONE):
                yield name, value
        elif nested and isinstance(value, dict):
            yield from ((f"{name}.{path}", inner) for path, inner in call_fields(value, nested))
