"""Conversations: how they are read from a value in any known format, and how they are cut and joined."""

import re
from collections.abc import Iterable
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.formats.entries import malformed
from evalfleet_shared.records.formats.envelopes import MESSAGE_KEYS, SYSTEM_KEYS, literal_in, read_conversation
from evalfleet_shared.records.parts import (
    SCRIPTED,
    Attachment,
    Image,
    Json,
    Media,
    Message,
    MessagePart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    first_of,
    parse_calls,
)

__all__ = [
    "SPLITTERS",
    "Attachment",
    "Image",
    "Json",
    "Media",
    "Message",
    "MessagePart",
    "Query",
    "Reasoning",
    "Refusal",
    "Text",
    "ToolCall",
    "ToolResult",
    "Unknown",
    "answer_in",
    "as_messages",
    "assistant_text",
    "conversation_in",
    "full_conversation",
    "last_user_text",
    "listed_texts",
    "media_in",
    "parse_calls",
    "parse_query",
    "query_and_response",
    "reread",
    "scripted_turns",
    "to_chat_format",
    "tool_calls_in",
    "unknown_in",
    "user_indexes",
    "with_replies",
]

SPLITTERS = ("last_turn", "full", "per_turn")

Query = str | list[Message]

_BARE_WORD = re.compile(r"[-\w]*+|[-+$%./,:\d ]*+", re.ASCII)
_REQUEST_KEYS = {
    *MESSAGE_KEYS,
    *SYSTEM_KEYS,
    *("id", "model", "modelId", "tools", "tool_choice", "metadata", "response_format", "thinking", "options"),
    *("generationConfig", "generation_config", "inferenceConfig", "toolConfig", "tool_config"),
}


def conversation_in(value: object, speaker: str = "assistant") -> list[Message] | None:
    """Parses a value as a conversation, or returns None if it is data. It may be text, as in a CSV cell.

    What is not understood stays in the messages, where `Message.unknown` names it.
    """
    messages = read_conversation(value, speaker)
    return list(map(Message, messages)) if messages else None


def parse_query(value: object) -> Query:
    parsed = literal_in(value) if isinstance(value, str) else value
    if isinstance(parsed, dict) and not _is_only_messages(parsed):
        return as_text(value)
    return conversation_in(parsed, "user") or _script_in(parsed) or as_text(value)


def _is_only_messages(fields: Json) -> bool:
    """Returns whether an object is a request or a user's message, with no data that its messages would leave out."""
    if fields.keys().isdisjoint(MESSAGE_KEYS):
        return fields.get("role") == "user" and fields.keys() <= {"role", "content", "parts"}
    return not any(isinstance(inner, str | list | dict) for key, inner in fields.items() if key not in _REQUEST_KEYS)


def answer_in(value: object) -> list[Message] | None:
    """Parses an answer as a conversation. With no assistant in it, only a plain list of messages is not data."""
    messages = conversation_in(value)
    if not messages or any(message.role == "assistant" for message in messages):
        return messages
    entries = literal_in(value) if isinstance(value, str) else value
    if isinstance(entries, dict):
        is_record = isinstance(value, str) and entries.keys() - {*MESSAGE_KEYS, *SYSTEM_KEYS}
        if is_record or "role" in entries:
            return None
        entries = first_of(entries, MESSAGE_KEYS)
    is_plain = isinstance(entries, list) and any(isinstance(entry, dict) for entry in entries)
    return messages if is_plain or unknown_in(messages, any_role=True) else None


def listed_texts(value: object) -> list[str] | None:
    """Returns the texts of a value that is a list of texts, or that is such a list as text."""
    texts = literal_in(value) if isinstance(value, str) else value
    return texts if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts) else None


def _script_in(value: object) -> list[Message] | None:
    """Reads the user's turns from a list of texts, or of lists of messages. Several words or numbers are data."""
    if texts := listed_texts(value):
        if len(texts) > 1 and all(map(_BARE_WORD.fullmatch, texts)):
            return None
        return [Message({"role": "user", "content": text, SCRIPTED: True}) for text in texts if text.strip()]
    if not isinstance(value, list) or not all(isinstance(turn, list) for turn in value):
        return None
    turns = [conversation_in(turn, "user") for turn in value]
    if not any(turns):
        return None
    script = []
    for given, turn in zip(value, turns, strict=True):
        *before, last = turn or [Message(malformed(given, "a turn with no message"))]
        script += [*before, Message(last.root | {SCRIPTED: True})]
    return script


def scripted_turns(query: Query | None) -> list[list[Message]]:
    """Returns the messages of each turn, if the query is a list of turns that are each to be answered."""
    turns: list[list[Message]] = [[]]
    for message in query if isinstance(query, list) else ():
        turns[-1].append(message.without(SCRIPTED) if message.is_scripted else message)
        if message.is_scripted:
            turns.append([])
    return [turn for turn in turns if turn] if turns[1:] else []


def with_replies(turns: list[list[Message]], replies: list[str]) -> list[Message]:
    pairs = zip(turns, replies, strict=True)
    return [message for turn, reply in pairs for message in (*turn, Message.of("assistant", reply))]


def reread(messages: list[Message]) -> list[Message]:
    """Reads again messages that were stored with their format's own blocks."""
    if unknown_in(messages) or any(isinstance(part, Image) and not part.url for part in media_in(messages)):
        return conversation_in(to_chat_format(messages)) or messages
    return messages


def unknown_in(messages: Iterable[Message], any_role: bool = False) -> str | None:
    """Names the first thing in the messages that is not understood."""
    names = (message.unknown or (None if any_role else message.unknown_role) for message in messages)
    return next(filter(None, names), None)


def media_in(messages: Iterable[Message]) -> list[Media]:
    return [part for message in messages for part in message.media]


def to_chat_format(query: Query | None) -> Any:
    """Returns messages as the dicts that are stored, without copying them. Text and None stay as they are."""
    return [message.root for message in query] if isinstance(query, list) else query


def as_messages(query: Query | None) -> list[Message]:
    return [Message.of("user", query)] if isinstance(query, str) else query or []


def tool_calls_in(messages: list[Message]) -> list[ToolCall]:
    return [call for message in messages for call in message.tool_calls]


def last_user_text(query: Query | None) -> str:
    if isinstance(query, str):
        return query
    return next((message.text for message in reversed(query or ()) if message.role == "user"), "")


def assistant_text(messages: list[Message], with_commentary: bool = False) -> str:
    said = (m for m in messages if m.role == "assistant" and (with_commentary or not m.is_commentary))
    return " ".join(text for message in said if (text := message.text))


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
