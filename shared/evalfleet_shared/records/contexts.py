"""What evaluators need beside the answer, typed by name."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.tools import ExpectedCall, ToolDefinition, tool_entries

ANY_CONTEXT = "*"  # under `contexts`: a function that returns several, by name


def _texts(value: object) -> list[str]:
    return [text for part in (value if isinstance(value, list) else [value]) if (text := as_text(part)).strip()]


def _joined(value: object) -> str:
    return "\n\n".join(_texts(value))


Texts = Annotated[list[str], BeforeValidator(_texts)]


class Contexts(BaseModel):
    """A context that is absent is None. Names of the user's own hold any JSON value."""

    model_config = ConfigDict(extra="allow")

    reference: Texts | None = None
    grounding: Annotated[str, BeforeValidator(_joined)] | None = None
    chunks: Texts | None = None
    keywords: Texts | None = None
    tools: Annotated[list[ToolDefinition], BeforeValidator(tool_entries)] | None = None
    expected_tool_calls: Annotated[list[ExpectedCall], BeforeValidator(tool_entries)] | None = None

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Contexts":
        """Validates plain values, leaving blank ones out. Raises ValueError, naming the context."""
        try:
            return cls.model_validate({name: value for name, value in values.items() if value not in (None, "")})
        except ValidationError as error:
            detail = error.errors()[0]
            where, why = ".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")
            raise ValueError(f"the context {detail['loc'][0]!r} is malformed ({where}: {why})") from None

    def to_dict(self) -> dict[str, Any]:
        """Returns the contexts that are present. An empty list counts only where it means that no call is expected."""
        return {
            name: value
            for name, value in self.model_dump(exclude_none=True).items()
            if value not in ("", []) or name == "expected_tool_calls"
        }


BUILT_IN_CONTEXTS = tuple(Contexts.model_fields)
HIDDEN_FROM_TARGET = ("reference", "keywords", "expected_tool_calls")
