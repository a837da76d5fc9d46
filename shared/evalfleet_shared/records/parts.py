"""A message and its typed parts, which are read from the message's stored form."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, assert_never

from pydantic import RootModel

from evalfleet_shared.json_values import as_text, shorten, to_json_value

Json = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")

# The stored form is that of Chat Completions, with three more fields, which no model is sent.
THINKING = "thinking"  # the reasoning that another format holds in parts or items
IS_ERROR = "is_error"  # the tool failed
SCRIPTED = "scripted"  # this message ends one of a list of turns, each of which is to be answered
APPROVAL = "approval"  # on a tool call, and likewise not sent: the decision on it, as {approved, reason}

COMMENTARY = "commentary"  # the `phase` of what a model says on its way to the answer, in the Responses API

_REASONING_FIELDS = ("reasoning_content", "reasoning", THINKING)  # DeepSeek and older vLLM; vLLM, Ollama and OpenRouter
_NAME_KEYS = ("name", "tool_name", "tool", "function")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "kwargs", "input_parameters", "tool_input")
_TEXT_TYPES = ("text", "input_text", "output_text")
_TEXT_KEYS = {"type", "text", "annotations", "citations", "cache_control", "logprobs", "id", "index"}
_ATTACHMENT_KINDS = {"audio": "audio", "video": "video", "file": "file", "document": "file"}
_UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Image:
    raw: Json

    @property
    def url(self) -> str | None:
        """Returns the image's data or its address on the web, or None if it has neither."""
        source = self.raw.get("image_url")
        url = source.get("url") if isinstance(source, dict) else source
        return url if isinstance(url, str) and url.startswith(("data:", "https://", "http://")) else None

    @property
    def chat_block(self) -> Json:
        source = self.raw.get("image_url")
        detail = (source if isinstance(source, dict) else self.raw).get("detail")
        return {"type": "image_url", "image_url": {"url": self.url, **({"detail": detail} if detail else {})}}


@dataclass(frozen=True)
class Attachment:
    kind: str  # audio, video or file
    raw: Json


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Refusal:
    text: str


@dataclass(frozen=True)
class Unknown:
    raw: object

    @property
    def name(self) -> str:
        if not isinstance(self.raw, dict) or not (kind := self.raw.get("type")):
            return f"a part {shape_of(without_nulls(self.raw) if isinstance(self.raw, dict) else self.raw)}"
        return as_text(self.raw.get("what")) if kind == _UNREADABLE else f"a part of type {_quoted(kind)}"


Media = Image | Attachment
Content = Text | Image | Attachment | Refusal | Unknown


@dataclass(frozen=True)
class ToolResult:
    call_id: object
    content: tuple[Content, ...]
    is_error: bool = False


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments_text: str
    extras: Json  # some providers want their own fields back

    @classmethod
    def parse(cls, entry: object) -> "ToolCall":
        """Reads `{function: {name, arguments}}`, `{name, arguments}` in its usual spellings, or a bare name."""
        call: Json = entry if isinstance(entry, dict) else {"name": entry if isinstance(entry, str) else None}
        extras = call if isinstance(call.get("function"), dict) else {}
        function = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
        name, arguments = first_of(function, _NAME_KEYS), first_of(function, _ARGUMENT_KEYS)
        call_id = call.get("call_id") or call.get("id") or call.get("tool_call_id")
        return cls(as_text(call_id), as_text(name), as_text(arguments), extras)

    @property
    def arguments(self) -> Json | None:
        """Returns a new copy of the arguments, or None if they are not a JSON object."""
        try:
            arguments = to_json_value(json.loads(self.arguments_text.strip() or "{}"))
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None

    @property
    def approved(self) -> bool | None:
        """Returns the decision on the call, or None if it did not wait for one."""
        approval = self.extras.get(APPROVAL)
        return (
            approved if isinstance(approval, dict) and isinstance(approved := approval.get("approved"), bool) else None
        )

    @property
    def approval_fields(self) -> Json:
        """Returns the decision under its key, to put beside the call's name wherever that is shown."""
        return {} if self.approved is None else {APPROVAL: self.extras[APPROVAL]}

    def with_approval(self, approval: Json | None) -> "ToolCall":
        extras = {key: value for key, value in self.extras.items() if key != APPROVAL}
        return replace(self, extras=extras | {APPROVAL: approval} if approval else extras)

    @property
    def function(self) -> Json:
        return {"name": self.name, "arguments": self.arguments_text}

    def to_dict(self) -> Json:
        return {**self.extras, "id": self.id, "type": "function", "function": self.function}


MessagePart = Content | ToolCall | ToolResult | Reasoning


class Message(RootModel[dict[Any, Any]], frozen=True):
    """Code reads `role` and `parts`. `root` is the form that is stored, and it can be of any shape."""

    @classmethod
    def of(cls, role: str, text: str | None, calls: Sequence[ToolCall] = ()) -> "Message":
        return cls({"role": role, "content": text}).with_calls(calls)

    @property
    def role(self) -> str:
        return as_text(self.root.get("role"))

    @cached_property
    def content(self) -> tuple[Content, ...]:
        """Returns what was said, or what a tool returned."""
        fields, body = self.root, self.root.get("content")
        parts = list(_result_parts(body) if self.role == "tool" else map(read_block, blocks_in(body)))
        if refusal := fields.get("refusal"):
            parts.append(Refusal(as_text(refusal)))
        if call := fields.get("function_call"):  # `formats` converts it, so this one was stored unread
            parts.append(Unknown(unreadable("a function_call", call)))
        return tuple(parts)

    @property
    def parts(self) -> tuple[MessagePart, ...]:
        result = ToolResult(self.root.get("tool_call_id"), self.content, self.is_error)
        return (*self.reasoning, *([result] if self.role == "tool" else self.content), *self.tool_calls)

    @property
    def text(self) -> str:
        content = self.root.get("content")
        return content if isinstance(content, str) else "".join(p.text for p in self.content if isinstance(p, Text))

    @property
    def refusal(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Refusal))

    @property
    def media(self) -> list[Media]:
        return [part for part in self.content if isinstance(part, Media)]

    @property
    def reasoning(self) -> list[Reasoning]:
        return [Reasoning(as_text(self.root[name])) for name in _REASONING_FIELDS if self.root.get(name)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return parse_calls(self.root.get("tool_calls"))

    @property
    def is_error(self) -> bool:
        return bool(self.root.get(IS_ERROR))

    @property
    def is_commentary(self) -> bool:
        return self.root.get("phase") == COMMENTARY

    @property
    def is_scripted(self) -> bool:
        return self.root.get(SCRIPTED) is True

    @property
    def unknown(self) -> str | None:
        """Names the first part or call in the message that is not understood."""
        if part := next((part for part in self.content if isinstance(part, Unknown)), None):
            return part.name
        return None if all(call.name for call in self.tool_calls) else "a tool call with no name"

    @property
    def unknown_role(self) -> str | None:
        return None if self.role in ROLES else f"a message with the role {_quoted(self.role)}"

    @property
    def readable_text(self) -> str:
        """Returns the content as a person is shown it, with a note in brackets for each part that is not text."""
        is_text = all(isinstance(part, Text) for part in self.content)
        return self.text if is_text else "".join(map(_readable, self.content)).strip("\n")

    def with_text(self, text: str, media: Iterable[Media] = ()) -> "Message":
        """Returns the message with this text in place of its own. Its images and attachments stay."""
        blocks = [part.raw for part in (*self.media, *media)]
        return Message(self.root | {"content": [text_block(text), *blocks] if blocks else text})

    def with_text_around(self, before: str = "", after: str = "") -> "Message":
        """Returns the message with more text at its ends, and every part in its place."""
        if not isinstance(content := self.root.get("content"), list):
            return self.with_text(f"{before}{self.text}{after}")
        first, last = ([text_block(text)] if text else [] for text in (before, after))
        return Message(self.root | {"content": [*first, *content, *last]})

    def with_calls(self, calls: Sequence[ToolCall]) -> "Message":
        return Message(self.root | {"tool_calls": [call.to_dict() for call in calls]}) if calls else self

    def without(self, *fields: str) -> "Message":
        return Message({name: value for name, value in self.root.items() if name not in fields})


def first_of(fields: Json, keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def without_nulls(fields: Json) -> Json:
    """SDKs' dumps and Parquet's structs give every possible key, with null for those that are absent."""
    return {key: value for key, value in fields.items() if value is not None}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def unreadable(what: str, value: object) -> Json:
    """Returns a block that keeps what could not be read, so that it errors its item and can still be shown."""
    return {"type": _UNREADABLE, "what": what, "value": value}


def shape_of(value: object) -> str:
    if isinstance(value, dict):
        return f"with the keys {shorten(', '.join(map(str, value)), 80) or '(none)'}"
    return f"that is {'a text' if isinstance(value, str) else 'a list' if isinstance(value, list) else as_text(value)}"


def _quoted(name: object) -> str:
    return repr(shorten(as_text(name), 60))


def parse_calls(calls: object) -> list[ToolCall]:
    return [ToolCall.parse(call) for call in calls] if isinstance(calls, list) else []


def blocks_in(content: object) -> list[Any]:
    return content if isinstance(content, list) else [] if content is None else [as_text(content)]


def read_block(block: object) -> Content:
    """Reads a block of Chat Completions or the Responses API. `formats` converts other formats' blocks to these."""
    if not isinstance(block, dict):
        return Text(block) if isinstance(block, str) else Unknown(block)
    kind, text = as_text(block.get("type")), block.get("text")
    if isinstance(text, str | None) and (kind in _TEXT_TYPES or without_nulls(block).keys() == {"text"}):
        return Text(text or "") if "text" in block else Unknown(block)
    if kind == "refusal" and isinstance(block.get("refusal"), str):
        return Refusal(block["refusal"])
    stem = kind.removeprefix("input_").removeprefix("output_").removesuffix("_url")
    if stem in ("image", "image_file"):
        return Image(block)
    return Attachment(_ATTACHMENT_KINDS[stem], block) if stem in _ATTACHMENT_KINDS else Unknown(block)


def is_plain_block(block: object) -> bool:
    """Tells a block from a record of data that happens to have a `type` or a `text`."""
    if not isinstance(block, dict):
        return False
    match block:
        case {"type": "text" | "input_text" | "output_text", "text": str()}:
            return without_nulls(block).keys() <= _TEXT_KEYS
        case {"type": "image_url" | "input_image" | "input_audio" | "input_file"}:
            return True
        case {"type": "image", "source": dict()} | {"type": "file", "file": {"file_data": _} | {"file_id": _}}:
            return True
    return False


def _result_parts(content: object) -> Iterator[Content]:
    """A tool may return any JSON, so whatever is not plainly a block is shown as JSON."""
    if isinstance(content, list) and any(map(is_plain_block, content)):
        yield from (read_block(block) if is_plain_block(block) else Text(as_text(block)) for block in content)
    elif content is not None:
        yield Text(as_text(content))


def _readable(part: Content) -> str:
    match part:
        case Text():
            return part.text
        case Image():
            source = part.url and shorten(part.url.partition(";")[0] if part.url[0] == "d" else part.url, 200)
            source = as_text(part.raw.get("name")) or source  # a file's, which is added where people are shown it
            note = f"image: {source.removeprefix('data:')}" if source else "image"
        case Attachment():
            note = part.kind
        case Refusal():
            note = f"refusal: {part.text}"
        case Unknown():
            note = f"not understood: {as_text(part.raw)}"
        case _:
            assert_never(part)
    return f"\n[{note}]\n"
