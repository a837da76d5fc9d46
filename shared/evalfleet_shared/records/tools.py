"""The tools that a target has, and the calls that it is expected to make."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, model_validator

from evalfleet_shared.json_values import parse_literal, shorten
from evalfleet_shared.records.conversation import ToolCall
from evalfleet_shared.records.matching import maximum_matching

ABSENT = object()  # in a Difference, the value of an argument that is not there
_OPTIONAL = ""  # among an argument's accepted values: it may be left out
_SEPARATOR = re.compile(r"[,;|\n]")
_BRACKET = re.compile(r"[(\[{]")

_WRAPPERS = ("tool_call", "function", "function_call", "functionCall")  # Azure; OpenAI; Gemini
_NAME_KEYS = ("function", "tool", "tool_name")
_ARGUMENT_KEYS = (
    "args",  # LangChain, Ragas and Gemini
    "input",  # Anthropic
    "input_parameters",  # DeepEval
    "inputParameters",
    "kwargs",  # tau-bench
    "parameters",
    "tool_input",  # Vertex AI, and LangChain's agents
)
_NEVER_NAMES = {"arguments", "one_of", *_ARGUMENT_KEYS} - {"input"}  # browser agents have a tool of that name
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
# These say nothing about which calls meet an expectation.
_IGNORED_KEYS = frozenset(
    {"id", "call_id", "tool_call_id", "type", "index", "turn", "status", "caller", "toolset_name"}
    | {"description", "reasoning", "comment", "log", "output", "result", "tool_result"}
)


def _parse_text(value: object) -> object:
    return parse_literal(value) if isinstance(value, str) else value


def tool_entries(value: object) -> list[Any]:
    """Returns a list of tools or calls, from a list, one object, the text of either, or a text that lists names."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        value = parse_literal(value)
    elif isinstance(value, str) and not _BRACKET.search(value):
        value = [name.strip() for name in _SEPARATOR.split(value) if name.strip()] or value
    entries = value if isinstance(value, list) else [value]
    return [{"name": entry} if isinstance(entry, str) else _unwrapped(entry) for entry in entries]


def _unwrapped(entry: Any) -> Any:
    """The keys beside a wrapper are kept, since the arguments may be among them."""
    if not isinstance(entry, dict):
        return entry
    for key in _WRAPPERS:
        inner = entry.get(key)
        # A tool in the Berkeley leaderboard's form may have a wrapper's name, but its `name` is then a list.
        if isinstance(inner, dict) and (key == "function" or isinstance(inner.get("name", inner.get("id")), str)):
            entry = {name: value for name, value in entry.items() if name != key} | inner
    if "name" not in entry and (keys := [key for key in _NAME_KEYS if isinstance(entry.get(key), str)]):
        return {"name" if name == keys[0] else name: value for name, value in entry.items()}
    return entry


class ToolDefinition(BaseModel):
    name: str
    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    parameters: Annotated[dict[str, Any], BeforeValidator(_parse_text)] = {"type": "object", "properties": {}}
    returns: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _find_parameters(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or entry.get("parameters") is not None:
            return entry
        schemas = [entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None]
        return entry | {"parameters": schemas[0]} if schemas else entry


class Difference(NamedTuple):
    """An argument of a call that is not as expected."""

    path: str
    accepted: list[Any]
    given: Any

    def innermost(self) -> "Difference":
        """Returns the first part that differs, within objects or within lists of one length."""
        match self.accepted, self.given:
            case [dict() as expected], dict() as given:
                pairs = {key: (expected.get(key, ABSENT), given.get(key, ABSENT)) for key in expected | given}
            case [list() as expected], list() as given if len(expected) == len(given):
                pairs = dict(enumerate(zip(expected, given, strict=True)))
            case _:
                return self
        key = next(key for key, pair in pairs.items() if not _equal(*pair))
        return Difference(f"{self.path}.{key}", [pairs[key][0]], pairs[key][1]).innermost()


class ExpectedCall(BaseModel):
    """A key that is not understood is kept, so that a check can error by its name."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, StringConstraints(strip_whitespace=True)]
    arguments: Annotated[dict[str, Any] | None, BeforeValidator(_parse_text)] = None
    one_of: dict[str, list[Any]] | None = None  # by argument, the values that are accepted

    @model_validator(mode="before")
    @classmethod
    def _convert_other_forms(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if "name" not in entry and not entry.keys().isdisjoint(("role", "tool_calls")) and len(entry) > 1:
            raise ValueError("this is a message. List only the calls of a reference conversation, as {name, arguments}")
        is_keyed_by_name = len(entry) == 1 and entry.keys().isdisjoint(_NEVER_NAMES)
        if is_keyed_by_name and isinstance(accepted := next(iter(entry.values())), dict):
            are_choices = all(isinstance(values, list) for values in accepted.values())  # the Berkeley leaderboard's
            return {"name": next(iter(entry)), "one_of" if are_choices else "arguments": accepted}
        fields = {key: value for key, value in entry.items() if key not in _IGNORED_KEYS and value is not None}
        for key in (key for key in _ARGUMENT_KEYS if key in fields):
            with suppress(ValueError):
                arguments = _parse_text(fields[key])
                if isinstance(arguments, dict) and fields.setdefault("arguments", arguments) == arguments:
                    del fields[key]
        return fields

    @property
    def problem(self) -> str | None:
        """Says why no call can be checked against it, if none can."""
        if not self.name.strip() or _BRACKET.search(self.name) or _SEPARATOR.search(self.name):
            return "an expected call's name is not the name of one tool. Write each call as {name, arguments}"
        if key := next(iter(self.model_extra or ()), None):
            if key in _ARGUMENT_KEYS:
                return f"an expected call's {key!r} should be its one object of arguments"
            return f"an expected call has the unknown key {shorten(key, 60)!r}. Its arguments go under 'arguments'"
        return None

    def accepts(self, actual: dict[str, Any] | None) -> bool:
        """Returns whether a call's arguments will do. Those that are not mentioned are ignored."""
        return not (self.arguments or self.one_of) if actual is None else not any(self.differences(actual))

    def differences(self, actual: dict[str, Any], exact: bool = False) -> Iterator["Difference"]:
        """Yields one for each argument that will not do. If `exact`, neither will one that is not mentioned."""
        arguments, one_of = self.arguments or {}, self.one_of or {}
        for key, value in arguments.items():
            if not _equal(value, actual.get(key, ABSENT)):
                yield Difference(key, [value], actual.get(key, ABSENT))
        for key, values in one_of.items():
            if not _all_accepted({key: values}, actual):
                yield Difference(key, values, actual.get(key, ABSENT))
        for key in actual if exact else ():
            if key not in arguments and key not in one_of:
                yield Difference(key, [ABSENT], actual[key])

    def matches(self, call: ToolCall) -> bool:
        return call.name == self.name and self.accepts(call.arguments)


def match_calls(expected: Sequence[ExpectedCall], calls: Sequence[ToolCall]) -> dict[int, int]:
    """Meets as many expected calls as possible, each with a call of its own. Returns the calls' indexes by theirs."""
    by_name = defaultdict(list)
    for index, call in enumerate(calls):
        by_name[call.name].append((index, call.arguments))
    return maximum_matching(
        [[index for index, arguments in by_name[each.name] if each.accepts(arguments)] for each in expected]
    )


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
