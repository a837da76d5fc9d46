"""Messages and their typed parts, and the parser that reads conversations in each known format."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, assert_never

from pydantic import RootModel

from evalfleet_shared.json_values import as_text, to_json_value

Json = dict[str, Any]

SPLITTERS = ("last_turn", "full", "per_turn")

_REASONING_FIELDS = ("reasoning_content", "reasoning")  # DeepSeek and older vLLM; vLLM, Ollama and OpenRouter
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Image:
    raw: Json


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Unknown:
    raw: object


@dataclass(frozen=True)
class ToolResult:
    call_id: object
    content: tuple[Text | Image | Unknown, ...]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments_text: str
    extras: Json  # some providers want their own fields back

    @classmethod
    def parse(cls, entry: object) -> "ToolCall":
        """Reads `{function: {name, arguments}}`, `{name, arguments}`, `{name, args}` or a bare name."""
        call: Json = entry if isinstance(entry, dict) else {"name": entry}
        function, extras = (call["function"], call) if isinstance(call.get("function"), dict) else (call, {})
        arguments = as_text(function.get("arguments", function.get("args")))
        return cls(as_text(call.get("call_id") or call.get("id")), as_text(function.get("name")), arguments, extras)

    @property
    def arguments(self) -> Json | None:
        """Returns a new copy of the arguments, or None if they are not a JSON object."""
        arguments = _json_in(self.arguments_text.strip() or "{}")
        return arguments if isinstance(arguments, dict) else None

    @property
    def function(self) -> Json:
        return {"name": self.name, "arguments": self.arguments_text}

    def to_dict(self) -> Json:
        return {**self.extras, "id": self.id, "type": "function", "function": self.function}


MessagePart = Text | Image | ToolCall | ToolResult | Reasoning | Unknown


class Message(RootModel[dict[Any, Any]], frozen=True):
    """Code reads `role` and `parts`. `root` is the Chat Completions form, which is stored and sent unchanged."""

    @classmethod
    def of(cls, role: str, text: str | None, calls: Sequence[ToolCall] = ()) -> "Message":
        return cls({"role": role, "content": text}).with_calls(calls)

    @property
    def role(self) -> str:
        return as_text(self.root.get("role"))

    @cached_property
    def parts(self) -> tuple[MessagePart, ...]:
        fields = self.root
        content = tuple(_content_parts(fields.get("content")))
        body = [ToolResult(fields.get("tool_call_id"), content)] if self.role == "tool" else content
        return (*self.reasoning, *body, *self.tool_calls)

    @property
    def text(self) -> str:
        content = self.root.get("content")
        return content if isinstance(content, str) else "".join(map(_text_of, self.parts))

    @property
    def reasoning(self) -> list[Reasoning]:
        return [Reasoning(as_text(self.root[name])) for name in _REASONING_FIELDS if self.root.get(name)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return parse_calls(self.root.get("tool_calls"))

    def with_text(self, text: str) -> "Message":
        return Message(self.root | {"content": text})

    def with_calls(self, calls: Sequence[ToolCall]) -> "Message":
        return Message(self.root | {"tool_calls": [call.to_dict() for call in calls]}) if calls else self


Query = str | list[Message]


def _content_parts(content: object) -> Iterator[Text | Image | Unknown]:
    if not isinstance(content, list):
        content = [] if content is None else [as_text(content)]
    for block in content:
        if not isinstance(block, dict):
            yield Text(str(block))
            continue
        if is_image := "image" in str(block.get("type")):
            yield Image(block)
        if "text" in block:
            yield Text(str(block["text"] or ""))
        elif not is_image:
            yield Unknown(block)


def _text_of(part: MessagePart) -> str:
    """Decides what a reader of text is shown: a check, a judge, or a person who reads a report."""
    match part:
        case Text():
            return part.text
        case ToolResult():
            return "".join(map(_text_of, part.content))
        case ToolCall():  # shown beside the text, from `tool_calls`
            return ""
        case Image() | Reasoning() | Unknown():  # not shown
            return ""
        case _:
            assert_never(part)


def parse_calls(calls: object) -> list[ToolCall]:
    return [ToolCall.parse(call) for call in calls] if isinstance(calls, list) else []


def _from_responses(entry: Json) -> Message | None:
    if entry.get("type") == "function_call":
        return Message.of("assistant", None, [ToolCall.parse(entry)])
    if entry.get("type") == "function_call_output":
        return Message({"role": "tool", "tool_call_id": entry.get("call_id"), "content": entry.get("output")})
    return None


def _from_chat(entry: Json) -> Message | None:
    if not (isinstance(entry.get("role"), str) and ("content" in entry or "tool_calls" in entry)):
        return None
    fields = dict(entry)
    calls = parse_calls(fields.pop("tool_calls", None))
    return Message(fields).with_calls(calls)


def _from_langchain(entry: Json) -> Message | None:
    role = _LANGCHAIN_ROLES.get(as_text(entry.get("type")))
    if role is None or "content" not in entry:
        return None
    kept = {key: entry[key] for key in ("tool_calls", "tool_call_id") if entry.get(key)}
    return _from_chat({"role": role, "content": entry["content"], **kept})


def _parse_message(entry: object) -> Message | None:
    if not isinstance(entry, dict):
        return None
    return _from_responses(entry) or _from_chat(entry) or _from_langchain(entry)


def conversation_in(value: object) -> list[Message] | None:
    """Parses a value as a conversation, or returns None. It may be JSON text, as in a CSV cell."""
    if isinstance(value, str) and value.lstrip().startswith("[") and '"role"' in value:
        value = _json_in(value)
    if not isinstance(value, list):
        return None
    entries = [entry for entry in value if not (isinstance(entry, dict) and entry.get("type") == "reasoning")]
    messages = [message for entry in entries if (message := _parse_message(entry))]
    return messages if messages and len(messages) == len(entries) else None


def parse_query(value: object) -> Query:
    return conversation_in(value) or as_text(value)


def _json_in(text: str) -> Any:
    try:
        return to_json_value(json.loads(text))
    except (ValueError, RecursionError):
        return None


def to_chat_format(query: Query | None) -> Any:
    """Returns messages as the dicts that are stored and sent, without copying them. Text and None stay as they are."""
    return [message.root for message in query] if isinstance(query, list) else query


def as_messages(query: Query | None) -> list[Message]:
    return [Message.of("user", query)] if isinstance(query, str) else query or []


def tool_calls_in(messages: list[Message]) -> list[ToolCall]:
    return [call for message in messages for call in message.tool_calls]


def last_user_text(query: Query | None) -> str:
    if isinstance(query, str):
        return query
    return next((message.text for message in reversed(query or ()) if message.role == "user"), "")


def assistant_text(messages: list[Message]) -> str:
    return " ".join(text for message in messages if message.role == "assistant" and (text := message.text))


def user_indexes(messages: list[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.role == "user"]


def query_and_response(messages: list[Message], splitter: str) -> tuple[list[Message], list[Message]]:
    """Returns the query and the response, cut after the first user message for `full`, else after the last."""
    indexes = user_indexes(messages)
    cut = indexes[0 if splitter == "full" else -1] + 1 if indexes else 0
    return messages[:cut], messages[cut:]


def full_conversation(query: Query | None, messages: list[Message]) -> list[Message]:
    """Returns the whole conversation, where `messages` is either all of it or only what followed the query."""
    user_texts = [message.text for message in messages if message.role == "user"]
    follows = not user_texts or (messages[0].role == "assistant" and last_user_text(query) not in user_texts)
    return [*as_messages(query), *messages] if follows else messages
