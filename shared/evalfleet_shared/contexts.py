"""What evaluators need beside the answer, typed by name."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from evalfleet_shared.plain import as_text


def _texts(value: object) -> list[str]:
    return [text for part in (value if isinstance(value, list) else [value]) if (text := as_text(part)).strip()]


def _joined(value: object) -> str:
    return "\n\n".join(_texts(value))


def _objects(value: object) -> list[Any]:
    """Also takes a cell of JSON, one object, bare names, and OpenAI's `{type, function}` wrapping."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        value = json.loads(value)
    entries = [{"name": e} if isinstance(e, str) else e for e in (value if isinstance(value, list) else [value])]
    return [entry.get("function", entry) if isinstance(entry, dict) else entry for entry in entries]


def _parsed(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


class ToolDefinition(BaseModel):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    returns: dict[str, Any] | None = None


class ExpectedCall(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any] | None, BeforeValidator(_parsed)] = None


Texts = Annotated[list[str], BeforeValidator(_texts)]


class Contexts(BaseModel):
    """A context that is absent is None. Names of the user's own hold any JSON value."""

    model_config = ConfigDict(extra="allow")

    reference: Texts | None = None
    grounding: Annotated[str, BeforeValidator(_joined)] | None = None
    chunks: Texts | None = None
    keywords: Texts | None = None
    tools: Annotated[list[ToolDefinition], BeforeValidator(_objects)] | None = None
    expected_tool_calls: Annotated[list[ExpectedCall], BeforeValidator(_objects)] | None = None

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Contexts":
        """Types plain values, leaving blank ones out. Raises ValueError, naming the context."""
        try:
            return cls.model_validate({name: value for name, value in values.items() if value not in (None, "")})
        except ValidationError as error:
            finding = error.errors()[0]
            where = ".".join(map(str, finding["loc"]))
            raise ValueError(f"the context {finding['loc'][0]!r} is malformed ({where}: {finding['msg']})") from None

    def plain(self) -> dict[str, Any]:
        """The contexts that are present. An empty list is one only where it says that no call is expected."""
        return {
            name: value
            for name, value in self.model_dump(exclude_none=True).items()
            if value not in ("", []) or name == "expected_tool_calls"
        }


BUILT_IN_CONTEXTS = tuple(Contexts.model_fields)
HIDDEN_FROM_TARGET = ("reference", "keywords", "expected_tool_calls")
