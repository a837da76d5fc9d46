"""The tools that a target has, and the calls that it is expected to make."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, model_validator

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.conversation import ToolCall

_OPTIONAL = ""  # among an argument's accepted values: it may be left out


def _parse_json(value: object) -> object:
    try:
        return to_json_value(json.loads(value)) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def tool_entries(value: object) -> list[Any]:
    """Returns a list of tools or calls, from a list, JSON text, one object, names, or OpenAI's `{type, function}`."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        value = _parse_json(value)
    entries = [{"name": e} if isinstance(e, str) else e for e in (value if isinstance(value, list) else [value])]
    return [entry.get("function", entry) if isinstance(entry, dict) else entry for entry in entries]


class ToolDefinition(BaseModel):
    name: str
    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    returns: dict[str, Any] | None = None


class ExpectedCall(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any] | None, BeforeValidator(_parse_json)] = None
    one_of: dict[str, list[Any]] | None = None  # by argument, the values that are accepted

    @model_validator(mode="before")
    @classmethod
    def _convert_other_forms(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if len(entry) == 1 and isinstance(accepted := next(iter(entry.values())), dict):
            return {"name": next(iter(entry)), "one_of": accepted}  # the Berkeley leaderboard's
        return {"arguments": entry["args"], **entry} if "args" in entry else entry

    def matches(self, call: ToolCall) -> bool:
        """Returns whether the call matches. Arguments that are not mentioned are ignored."""
        if call.name != self.name or (actual := call.arguments) is None:
            return call.name == self.name and not (self.arguments or self.one_of)
        exact = all(key in actual and _equal(value, actual[key]) for key, value in (self.arguments or {}).items())
        return exact and _all_accepted(self.one_of or {}, actual)


def _equal(expected: Any, actual: Any) -> bool:
    """Compares as JSON values: 1 is 1.0, but is not true."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_equal(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_equal, expected, actual))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _all_accepted(choices: dict[str, list[Any]], actual: dict[str, Any]) -> bool:
    return all(
        any(_accepted(value, actual[key]) for value in values) if key in actual else _OPTIONAL in values
        for key, values in choices.items()
    )


def _accepted(expected: Any, actual: Any) -> bool:
    """An object among the accepted values may list choices for its own keys."""
    if _equal(expected, actual):
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(isinstance(values, list) for values in expected.values()) and _all_accepted(expected, actual)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_accepted, expected, actual))
    return False
