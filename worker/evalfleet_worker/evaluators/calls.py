"""The tool calls in a conversation."""

import json
from typing import Any, NamedTuple

from evalfleet_shared.conversation import Message


class Call(NamedTuple):
    name: str
    arguments: Any  # as they came, if they are not JSON


def calls_in(messages: list[Message]) -> list[Call]:
    functions = [call.get("function", call) for message in messages for call in message.get("tool_calls") or ()]
    return [Call(str(function.get("name")), _parsed(function.get("arguments") or {})) for function in functions]


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments
