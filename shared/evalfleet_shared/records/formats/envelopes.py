"""Finds a conversation in what holds it: a table's cell, a request, or a provider's whole reply."""

import re
from typing import Any

from evalfleet_shared.json_values import as_text, parse_literal
from evalfleet_shared.records.formats.blocks import is_block
from evalfleet_shared.records.formats.entries import from_chat, malformed, read_entries
from evalfleet_shared.records.parts import SYSTEM_ROLES, Json, first_of

MESSAGE_KEYS = ("messages", "contents", "conversations")
SYSTEM_KEYS = ("system", "system_instruction", "systemInstruction")

_OPENING = re.compile(r"""\s*+(?:\[\s*+){0,2}+[{(]?\s*+["']""")
_HINT = re.compile(r"""["'](?:role|from|type|parts|choices|user|human|assistant|ai)["']""")
_FIRST_KEY = re.compile(r"""\s*+\[\s*+\{\s*+["'](?:role|from|content|parts)["']""")
_SPEAKER = re.compile(r"""["'](?:role|from)["']\s*+:\s*+["'](?:user|human|assistant|gpt|system|model)["']""")
_BODY = re.compile(r"""["'](?:content|value|parts)["']\s*+:""")
_PRINTED_OBJECTS = ("[HumanMessage(", "[AIMessage(", "[SystemMessage(")  # LangChain's
_INSTRUCTION = re.compile(
    r"(?:you|be|act|answer|respond|reply|speak|talk|write|translate|think|use|keep|do|don't|always|never|only)\b",
    re.IGNORECASE,
)
_MAX_NAME_WORDS = 4
_REPLY_KEYS = ("model", "done", "finish_reason")
_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS")


def literal_in(text: str) -> Any:
    """Returns the list or object of texts that a cell holds, or else the text."""
    try:
        return parse_literal(text) if _OPENING.match(text) else text
    except ValueError:
        return text


def read_conversation(value: object, speaker: str) -> list[Json] | None:
    """Returns the messages in the stored form, or None if the value is data. Bare content is the speaker's."""
    if isinstance(value, str):
        if not value.lstrip().startswith(("[", "{")):
            return None
        if isinstance(parsed := literal_in(value) if _HINT.search(value) else value, str):
            is_broken = _was_messages(value)
            return [malformed(value, "text that is neither whole JSON nor a Python literal")] if is_broken else None
        value = parsed
    if isinstance(value, dict):
        is_message = "role" in value or value.keys().isdisjoint(("from", "parts"))  # alone, those are records' keys
        return (read_entries([value]) if is_message else None) or _from_request(value) or _from_reply(value)
    if not isinstance(value, list) or not value:
        return None
    if all(map(is_block, value)):
        return from_chat({"role": speaker, "content": value})
    return read_entries(value) or (read_entries(value[0]) if len(value) == 1 and isinstance(value[0], list) else None)


def _was_messages(text: str) -> bool:
    """Returns whether a text that cannot be parsed is plainly a conversation, such as one that a spreadsheet cut."""
    return text.startswith(_PRINTED_OBJECTS) or bool(
        _FIRST_KEY.match(text) and _SPEAKER.search(text) and _BODY.search(text)
    )


def _from_request(fields: Json) -> list[Json] | None:
    for key in MESSAGE_KEYS:
        entries = fields.get(key)
        is_content = isinstance(entries, list) and all(map(is_block, entries))
        if isinstance(entries, list | str) and not is_content and (messages := read_conversation(entries, "user")):
            has_system = any(message["role"] in SYSTEM_ROLES for message in messages)
            return messages if has_system else [*system_in(fields), *messages]
    return None


def system_in(fields: Json) -> list[Json]:
    """Returns the system message that Anthropic, Gemini, Bedrock and ShareGPT keep beside the others."""
    system = first_of(fields, SYSTEM_KEYS)
    if isinstance(system, str):
        system = literal_in(system) if system.startswith("[{") else system
    if isinstance(system, dict):
        system = system.get("parts")
    if not system or not isinstance(system, str | list) or (isinstance(system, str) and _is_name(system.strip())):
        return []
    return from_chat({"role": "system", "content": system}) or []


def _is_name(system: str) -> bool:
    """Returns whether it names the system under test, as "Claude 3 Opus" does, and instructs nobody."""
    words = len(system.split())
    is_sentence = words > _MAX_NAME_WORDS or (words > 1 and (system[-1] in ".!?" or _INSTRUCTION.match(system)))
    return system.isascii() and not is_sentence


def _from_reply(reply: Json) -> list[Json] | None:
    match reply:
        case {"choices": [{"message": {"role": _} | {"content": _}}, _, *_]} | {
            "candidates": [{"content": {"parts": _}}, _, *_]
        }:
            return [malformed(reply, "a reply with several choices")]
        case _ if _is_filtered(reply):
            return [malformed(reply, "a reply that a content filter blocked")]
        case {"choices": [{"message": dict(message)}]}:  # Chat Completions
            return from_chat({"role": "assistant", **message})
        case {"choices": [{"text": str(text), "finish_reason": _}]}:  # Completions
            return [{"role": "assistant", "content": text}]
        case {"candidates": [{"content": {"parts": _} | {"role": "model"} as content}]}:  # Gemini
            return from_chat({"role": "assistant", "content": content.get("parts")})
        case {"choices": [], "object": "chat.completion"} | {
            "candidates": [{"finishReason": _} | {"finish_reason": _}]
        }:
            return [malformed(reply, "a reply with no message")]
        case {"object": "response", "output": list(items)}:  # Responses
            return read_entries(items) or [malformed(item) for item in items]
        case {"output": {"message": {"role": "assistant"} as message}}:  # Bedrock
            return read_entries([message])
        case {"message": {"role": "assistant"} as message, **rest} if not rest or rest.keys() & _REPLY_KEYS:
            return read_entries([message])  # Ollama and Cohere; with other keys beside it, a record
    return None


def _is_filtered(reply: Json) -> bool:
    match reply:
        case {"choices": [{"finish_reason": str(reason)}]} | {"incomplete_details": {"reason": str(reason)}}:
            return reason.partition(":")[0] == "content_filter"  # Gemini adds its cause
        case {"promptFeedback": {"blockReason": str()}}:
            return True
    return False


def is_cut_off(reply: object) -> bool:
    """Returns whether a provider's whole reply says that it reached the token limit."""
    match reply:
        case {"incomplete_details": {"reason": "max_output_tokens"}}:
            return True
        case {"choices": [dict(fields)]} | {"candidates": [dict(fields)]} | dict(fields):
            keys = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
            return as_text(first_of(fields, keys)) in _CUT_OFF
    return False
