"""Tools as a model is told of them."""

import itertools
import re
from typing import Any

from evalfleet_shared.conversation import Message
from evalfleet_shared.tool_use import ToolDefinition

_PYTHON_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_LONGEST_NAME = 64


def _json_schema(schema: Any) -> Any:
    """Datasets often write Python's names for types, which servers refuse."""
    if not isinstance(schema, dict):
        return schema
    fixed = dict(schema)
    if (kind := fixed.get("type")) == "any":
        del fixed["type"]
    elif isinstance(kind, str):
        fixed["type"] = _PYTHON_TYPES.get(kind, kind)
    if isinstance(properties := fixed.get("properties"), dict):
        fixed["properties"] = {name: _json_schema(inner) for name, inner in properties.items()}
    if "items" in fixed:
        fixed["items"] = _json_schema(fixed["items"])
    return fixed


class Offer:
    """Providers take only letters, digits, _ and - in a name, so `math.hypot` travels as `math_hypot`."""

    def __init__(self, definitions: list[ToolDefinition]) -> None:
        self._definitions = definitions
        self._sent_names: dict[str, str] = {}
        taken = {definition.name for definition in definitions}
        for name in (definition.name for definition in definitions):
            sent = stem = re.sub(r"[^-\w]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
            numbers = itertools.count(2)
            while sent != name and sent in taken:
                sent = f"{stem[: _LONGEST_NAME - 8]}_{next(numbers)}"
            taken.add(sent)
            self._sent_names[name] = sent
        self._own_names = {sent: name for name, sent in self._sent_names.items()}

    def added_to(self, params: dict[str, Any]) -> dict[str, Any]:
        functions = [
            {"name": self._sent_names[d.name], "description": d.description, "parameters": _json_schema(d.parameters)}
            for d in self._definitions
        ]
        tools = [{"type": "function", "function": function} for function in functions]
        return params | {"tools": [*(params.get("tools") or ()), *tools]}

    def as_sent(self, message: Message) -> Message:
        return _renamed(message, self._sent_names)

    def as_defined(self, message: Message) -> Message:
        return _renamed(message, self._own_names)


def _renamed(message: Message, names: dict[str, str]) -> Message:
    calls = [
        call | {"function": call["function"] | {"name": names.get(call["function"]["name"], call["function"]["name"])}}
        for call in message.get("tool_calls") or ()
    ]
    return message | {"tool_calls": calls} if calls else message
