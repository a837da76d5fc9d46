"""Checks of what a conversation has besides its text: tool calls and images."""

from typing import Annotated, Literal, assert_never

from pydantic import Field

from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.conversation import (
    Image,
    MessagePart,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    tool_calls_in,
)
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import Check

ANY_TOOL = "*"


class _CallCheck(Check):
    sees_tool_calls = True

    scope: Literal["conversation", "answer"] = "conversation"
    """Where calls count: anywhere in the conversation, or only after the query."""

    def calls(self, case: Case) -> list[ToolCall]:
        return tool_calls_in(case.messages if self.scope == "answer" else case.conversation)


class ToolCalled(_CallCheck):
    """The expected tools were called, with any arguments."""

    name = "tool_called"

    names: Annotated[list[str], Field(min_length=1)] | None = None
    """The tools to expect in every item; "*" is any tool. Default: those of the row's expected_tool_calls."""
    mode: Literal["all", "any"] = "all"
    """Whether all of them must be called, or one is enough."""

    def needs(self) -> tuple[str, ...]:
        return () if self.names else ("expected_tool_calls",)

    async def check(self, case: Case) -> tuple[bool, str]:
        expected = set(self.names or [call.name for call in case.contexts.expected_tool_calls or ()])
        called = {call.name for call in self.calls(case)}
        missing = expected - called - ({ANY_TOOL} if called else set())
        reason = f"It calls {', '.join(sorted(called)) or 'no tool'}"
        if not missing or (self.mode == "any" and missing != expected):
            return True, shorten(f"{reason}.")
        return False, shorten(f"{reason}; missing: {', '.join(sorted(missing))}.")


class ToolCallArgs(_CallCheck):
    """Each expected call was made, with at least the expected arguments."""

    name = "tool_call_args"
    requires_contexts = ("expected_tool_calls",)

    async def check(self, case: Case) -> tuple[bool, str]:
        calls = self.calls(case)
        for expected in case.contexts.expected_tool_calls or ():
            candidates = [call for call in calls if call.name == expected.name]
            if not candidates:
                return False, f"It does not call {expected.name}."
            if not any(map(expected.matches, candidates)):
                actual = " and ".join(as_text(call.arguments) or "arguments that are not JSON" for call in candidates)
                required = as_text((expected.arguments or {}) | (expected.one_of or {}))
                return False, f"It calls {expected.name} with {shorten(actual)}, not with {shorten(required)}."
        return True, "It makes every expected call."


class HasImage(Check):
    """Some message of the conversation carries an image."""

    name = "has_image"
    scores_blank_answers = True  # an image may be all of the answer

    async def check(self, case: Case) -> tuple[bool, str]:
        if any(_has_image(part) for message in case.conversation for part in message.parts):
            return True, "A message carries an image."
        return False, "No message carries an image."


def _has_image(part: MessagePart) -> bool:
    match part:
        case Image():
            return True
        case ToolResult():
            return any(map(_has_image, part.content))
        case Text() | ToolCall() | Reasoning() | Unknown():
            return False
        case _:
            assert_never(part)
