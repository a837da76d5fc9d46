"""What evaluators need beside the answer, typed by name."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.tools import ExpectedCall, ToolDefinition, tool_entries

ANY_CONTEXT = "*"  # under `contexts`: a function that returns several, by name
RETRIEVED = ("chunks", "grounding")  # an empty one is a retriever's result, and is not missing
_MAY_BE_EMPTY = (*RETRIEVED, "expected_tool_calls")


def is_empty(value: object) -> bool:
    """Returns whether it holds no text: it is blank, an empty list or the text of one, or made of such values."""
    if isinstance(value, dict):
        return is_empty(_content_of(value))
    if isinstance(value, list):
        return all(map(is_empty, value))
    return value is None or (isinstance(value, str) and not value.strip(" \t\r\n[]").strip())


def _content_of(record: dict[str, Any]) -> object:
    """Returns what a record says, without the metadata that LangChain and Chroma put beside their passages."""
    if "page_content" in record:
        return record["page_content"]
    documents = record.get("documents")
    if isinstance(documents, list) and ("ids" in record or documents == [[]]):
        return documents
    return list(record.values())


def as_texts(value: object) -> list[str]:
    """Returns a list's entries, or a single value, as texts, without the blank ones."""
    return [text for part in (value if isinstance(value, list) else [value]) if (text := as_text(part)).strip()]


def _passages(value: object) -> list[str]:
    return [] if is_empty(value) else as_texts(value)


def _joined(value: object) -> str:
    return "\n\n".join(_passages(value))


def _is_blank(name: str, value: object) -> bool:
    if isinstance(value, str) and name in BUILT_IN_CONTEXTS:
        return not value.strip() or (name == "keywords" and value.strip() == "[]")
    return value in (None, "")


Texts = Annotated[list[str], BeforeValidator(as_texts)]


class Contexts(BaseModel):
    """A context that is absent is None. Names of the user's own hold any JSON value."""

    model_config = ConfigDict(extra="allow")

    reference: Texts | None = None
    grounding: Annotated[str, BeforeValidator(_joined)] | None = None
    chunks: Annotated[list[str], BeforeValidator(_passages)] | None = None
    keywords: Texts | None = None
    tools: Annotated[list[ToolDefinition], BeforeValidator(tool_entries)] | None = None
    expected_tool_calls: Annotated[list[ExpectedCall], BeforeValidator(tool_entries)] | None = None

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Contexts":
        """Validates plain values, leaving blank ones out. Raises ValueError, naming the context."""
        try:
            return cls.model_validate({name: value for name, value in values.items() if not _is_blank(name, value)})
        except ValidationError as error:
            detail = error.errors()[0]
            where, why = ".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")
            raise ValueError(f"the context {detail['loc'][0]!r} is malformed ({where}: {why})") from None

    def to_dict(self) -> dict[str, Any]:
        """Returns the contexts that are present. An empty one counts where nothing was retrieved or is expected."""
        return {
            name: value
            for name, value in self.model_dump(exclude_none=True).items()
            if value not in ("", []) or name in _MAY_BE_EMPTY
        }

    def empty_retrievals(self, names: Iterable[str]) -> list[str]:
        """Returns those of the names under which a retrieval found nothing."""
        return [name for name in names if name in RETRIEVED and getattr(self, name) in ("", [])]


BUILT_IN_CONTEXTS = tuple(Contexts.model_fields)
HIDDEN_FROM_TARGET = ("reference", "keywords", "expected_tool_calls")


def has_ranking(evaluators: Iterable[object]) -> bool:
    """Only `ranking` gives `retrieved` and `relevant` a meaning. Without it, they are names of the user's own.

    An evaluator is given by its name, or by its entry in an experiment file.
    """
    return any(entry == "ranking" or (isinstance(entry, dict) and "ranking" in entry) for entry in evaluators)


def hidden_contexts(evaluators: Iterable[object]) -> tuple[str, ...]:
    """Returns the contexts that say what is right, which a target must not see."""
    return (*HIDDEN_FROM_TARGET, "relevant") if has_ranking(evaluators) else HIDDEN_FROM_TARGET


def retrieved_contexts(evaluators: Iterable[object]) -> tuple[str, ...]:
    """Returns the contexts that hold a retriever's result. The chunks stand in for the others."""
    return (*RETRIEVED, "retrieved") if has_ranking(evaluators) else RETRIEVED
