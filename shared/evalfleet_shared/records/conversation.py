"""Conversations are lists of messages in the Chat Completions format."""

import json
from typing import Any, NamedTuple, TypeGuard

from evalfleet_shared.json_values import as_text, to_json_value

Message = dict[str, Any]

SPLITTERS = ("last_turn", "full", "per_turn")

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any] | None  # None if they are not a JSON object


def is_conversation(value: object) -> TypeGuard[list[Message]]:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def conversation_in(value: object) -> list[Message] | None:
    """The conversation that a value is, if it is one. It may be JSON text, as in a CSV cell."""
    if isinstance(value, str) and value.lstrip().startswith("[") and '"role"' in value:
        value = _json_in(value)
    if not isinstance(value, list):
        return None
    entries = [entry for entry in value if not (isinstance(entry, dict) and entry.get("type") == "reasoning")]
    messages = [message for entry in entries if (message := _as_message(entry))]
    return messages if messages and len(messages) == len(entries) else None


def _as_message(entry: object) -> Message | None:
    """Also reads LangChain's messages, and the items of the Responses API."""
    if not isinstance(entry, dict):
        return None
    kind = as_text(entry.get("type"))
    if kind == "function_call":
        return {"role": "assistant", "content": None, "tool_calls": [chat_form_call(entry)]}
    if kind == "function_call_output":
        return {"role": "tool", "tool_call_id": entry.get("call_id"), "content": entry.get("output")}
    if isinstance(entry.get("role"), str) and ("content" in entry or "tool_calls" in entry):
        message = dict(entry)
    elif kind in _LANGCHAIN_ROLES and "content" in entry:
        kept = {key: entry[key] for key in ("tool_calls", "tool_call_id") if entry.get(key)}
        message = {"role": _LANGCHAIN_ROLES[kind], "content": entry["content"], **kept}
    else:
        return None
    if calls := calls_in_chat_form(message.pop("tool_calls", None)):
        message["tool_calls"] = calls
    return message


def chat_form_call(call: dict[str, Any]) -> dict[str, Any]:
    """From `{function: {name, arguments}}`, `{name, arguments}` or `{name, args}`."""
    wrapped = isinstance(call.get("function"), dict)
    inner = call["function"] if wrapped else call
    function = {"name": as_text(inner.get("name")), "arguments": as_text(inner.get("arguments", inner.get("args")))}
    extras = call if wrapped else {}  # some providers want their own fields back
    return {**extras, "id": as_text(call.get("call_id") or call.get("id")), "type": "function", "function": function}


def calls_in_chat_form(calls: object) -> list[dict[str, Any]]:
    entries = calls if isinstance(calls, list) else []
    return [chat_form_call(call if isinstance(call, dict) else {"name": call}) for call in entries]


def _json_in(text: str) -> Any:
    try:
        return to_json_value(json.loads(text))
    except (ValueError, RecursionError):
        return None


def tool_calls_in(messages: list[Message]) -> list[ToolCall]:
    found = []
    for message in messages:
        for call in calls_in_chat_form(message.get("tool_calls")):
            arguments = _json_in(call["function"]["arguments"].strip() or "{}")
            found.append(ToolCall(call["function"]["name"], arguments if isinstance(arguments, dict) else None))
    return found


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content)
    return as_text(content)


def as_messages(query: str | list[Message] | None) -> list[Message]:
    if query is None:
        return []
    return [{"role": "user", "content": query}] if isinstance(query, str) else query


def last_user_text(messages: list[Message]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def assistant_text(messages: list[Message]) -> str:
    return " ".join(text for message in messages if message["role"] == "assistant" and (text := text_of(message)))


def user_places(messages: list[Message]) -> list[int]:
    return [place for place, message in enumerate(messages) if message["role"] == "user"]


def halves(messages: list[Message], splitter: str) -> tuple[list[Message], list[Message]]:
    """The query and the response: cut after the first user message for `full`, else after the last."""
    places = user_places(messages)
    cut = places[0 if splitter == "full" else -1] + 1 if places else 0
    return messages[:cut], messages[cut:]


def continued(query: str | list[Message] | None, messages: list[Message]) -> list[Message]:
    """The whole conversation, where `messages` is either all of it or only what followed the query."""
    asked = as_messages(query)
    said = [text_of(messages[place]) for place in user_places(messages)]
    follows = not said or (messages[0]["role"] == "assistant" and last_user_text(asked) not in said)
    return [*asked, *messages] if follows else messages
