"""The JSON object that a judge is asked for, and the check of what it filled in."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
YES_OR_NO: Schema = {"type": "boolean"}

_MAX_LISTED = 11
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Unusable(Exception):
    """A reply holds no verdict. The message is the same for the same cause."""


def whole_number(low: int, high: int) -> Schema:
    """More servers take a list of values than a minimum and a maximum."""
    if high - low < _MAX_LISTED:
        return {"type": "integer", "enum": list(range(low, high + 1))}
    return {"type": "integer", "minimum": low, "maximum": high}


def number(low: float, high: float) -> Schema:
    return {"type": "number", "minimum": low, "maximum": high}


def label(choices: Collection[str]) -> Schema:
    return {"type": "string", "enum": list(choices)}


class Form:
    """Build it once. Its fields are asked for in order, so put the reasoning first.

    A verdict stands without its free text, and without the fields that are `optional`. The others are its scores.
    """

    def __init__(self, fields: Mapping[str, Schema], optional: Collection[str] = ()) -> None:
        self._fields = dict(fields)
        self.names = list(fields)
        self.scores = [name for name, field in fields.items() if field != TEXT and name not in optional]
        self.schema = {
            "type": "object",
            "properties": self._fields,
            "required": self.names,
            "additionalProperties": False,
        }
        # Said in words too, since some servers refuse a schema and others silently ignore it.
        outline = ", ".join(f'"{name}": <{_in_words(field)}>' for name, field in fields.items())
        self.instruction = f"Reply with one JSON object only: {{{outline}}}"

    def checked(self, filled: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that are sound. Raises Unusable unless every score is."""
        if any(filled.get(name) is None for name in self.scores):
            raise Unusable("the judge's reply lacks a score")
        values = {name: _value(filled.get(name), field) for name, field in self._fields.items()}
        if any(values[name] is None for name in self.scores):
            raise Unusable("the judge's score is off the scale")
        return {name: value for name, value in values.items() if value is not None}


def _ends(field: Schema) -> tuple[float, float]:
    return (min(field["enum"]), max(field["enum"])) if "enum" in field else (field["minimum"], field["maximum"])


def _in_words(field: Schema) -> str:
    if field["type"] == "boolean":
        return "true or false"
    if field["type"] == "string":
        return " or ".join(json.dumps(choice, ensure_ascii=False) for choice in field.get("enum", ())) or "text"
    return "{} {:g} to {:g}".format(field["type"], *_ends(field))


def _value(given: object, field: Schema) -> Any:
    """None unless it is on the field's scale. Without a schema to hold them, judges write "4" for 4."""
    if not isinstance(given, str | int | float):
        return None
    word = str(given).strip()
    if field["type"] == "boolean":
        return _TRUTHS.get(word.lower())
    if field == TEXT:
        return word or None
    if field["type"] == "string":
        alike = [choice for choice in field["enum"] if choice.casefold() == word.casefold()]
        return word if word in alike else next(iter(alike), None)
    low, high = _ends(field)
    with suppress(ValueError):
        if low <= (value := float(word)) <= high:
            return int(value) if value.is_integer() else value
    return None
