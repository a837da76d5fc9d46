"""Tools as a model is told of them."""

import inspect
import itertools
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.tools import ToolDefinition
from evalfleet_worker.errors import StepError


class PythonTool:
    def __init__(self, path: str, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            # Aliases, since a parameter may have a name that pydantic keeps for itself, such as `schema`.
            fields: dict[str, Any] = {
                f"field_{place}": (
                    Any if p.annotation is p.empty else p.annotation,
                    Field(... if p.default is p.empty else p.default, alias=p.name),
                )
                for place, p in enumerate(named)
            }
            self._arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise StepError(f"the parameters of the tool {path} cannot be described in JSON: {cause}") from None
        self._parameters = dict(zip(fields, named, strict=True))
        for described in (schema, *schema["properties"].values()):
            described.pop("title", None)
        self.definition = ToolDefinition(
            name=tool_name(path), description=inspect.getdoc(function) or "", parameters=schema
        )

    def bound(self, arguments: dict[str, Any] | None) -> Callable[[], Any]:
        """Raises ValueError, in words that let the model correct itself."""
        if arguments is None:
            raise ValueError("the arguments are not a JSON object")
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ValueError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())) from None
        values = [(parameter, getattr(checked, field)) for field, parameter in self._parameters.items()]
        by_place = [value for p, value in values if p.kind is p.POSITIONAL_ONLY]
        by_name = {p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY}
        return partial(self._function, *by_place, **by_name)


def tool_name(path: str) -> str:
    return path.partition(":")[2].rpartition(".")[2]


python_tool = lru_cache(maxsize=256)(PythonTool)


_PYTHON_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_MAX_NAME_LENGTH = 64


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
            sent = stem = re.sub(r"[^-\w]", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
            numbers = itertools.count(2)
            while sent != name and sent in taken:
                sent = f"{stem[: _MAX_NAME_LENGTH - 8]}_{next(numbers)}"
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
