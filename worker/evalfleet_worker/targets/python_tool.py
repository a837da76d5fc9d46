"""A user's function as a tool: its signature is the schema, and its docstring the description."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from evalfleet_shared.tool_use import ToolDefinition
from evalfleet_worker.calling.faults import Fault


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
            raise Fault(f"the parameters of the tool {path} cannot be described in JSON: {cause}") from None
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
