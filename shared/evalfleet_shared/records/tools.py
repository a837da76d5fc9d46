"""The tools that a target has, and the calls that it is expected to make."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, model_validator

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.conversation import ToolCall

_OPTIONAL = ""  # among an argument's accepted values: it may be left out


def _parsed(value: object) -> object:
    try:
        return to_json_value(json.loads(value)) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def tool_entries(value: object) -> list[Any]:
    """Also takes a cell of JSON, one object, bare names, and OpenAI's `{type, function}` wrapping."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        value = _parsed(value)
    entries = [{"name": e} if isinstance(e, str) else e for e in (value if isinstance(value, list) else [value])]
    return [entry.get("function", entry) if isinstance(entry, dict) else entry for entry in entries]


class ToolDefinition(BaseModel):
    name: str
    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    returns: dict[str, Any] | None = None


class ExpectedCall(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any] | None, BeforeValidator(_parsed)] = None
    one_of: dict[str, list[Any]] | None = None  # by argument, the values that are accepted

    @model_validator(mode="before")
    @classmethod
    def _in_other_forms(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if len(entry) == 1 and isinstance(accepted := next(iter(entry.values())), dict):
            return {"name": next(iter(entry)), "one_of": accepted}  # the Berkeley leaderboard's
        return {"arguments": entry["args"], **entry} if "args" in entry else entry

    def met_by(self, call: ToolCall) -> bool:
        """Arguments that are not mentioned do not matter."""
        if call.name != self.name or call.arguments is None:
            return call.name == self.name and not (self.arguments or self.one_of)
        given = call.arguments
        exact = all(key in given and _equal(value, given[key]) for key, value in (self.arguments or {}).items())
        return exact and _all_accepted(self.one_of or {}, given)


def _equal(wanted: Any, given: Any) -> bool:
    """As JSON values: 1 is 1.0, but is not true."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(_equal(wanted[key], given[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(_equal, wanted, given))
    return isinstance(wanted, bool) == isinstance(given, bool) and bool(wanted == given)


def _all_accepted(choices: dict[str, list[Any]], given: dict[str, Any]) -> bool:
    return all(
        any(_accepted(value, given[key]) for value in values) if key in given else _OPTIONAL in values
        for key, values in choices.items()
    )


def _accepted(wanted: Any, given: Any) -> bool:
    """An object among the accepted values may list choices for its own keys."""
    if _equal(wanted, given):
        return True
    if isinstance(wanted, dict) and isinstance(given, dict):
        return all(isinstance(values, list) for values in wanted.values()) and _all_accepted(wanted, given)
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(_accepted, wanted, given))
    return False
