"""Conversations are lists of messages in the Chat Completions format."""

from typing import Any, TypeGuard

Message = dict[str, Any]


def is_conversation(value: object) -> TypeGuard[list[Message]]:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content)
    return "" if content is None else str(content)


def as_messages(query: str | list[Message] | None) -> list[Message]:
    if query is None:
        return []
    return [{"role": "user", "content": query}] if isinstance(query, str) else query


def last_user_text(messages: list[Message]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def assistant_text(messages: list[Message]) -> str:
    return " ".join(text for message in messages if message["role"] == "assistant" and (text := text_of(message)))
