"""Checks of what a conversation has besides its text: tool calls and images."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, assert_never

from pydantic import Field

from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.conversation import (
    Attachment,
    Image,
    Message,
    MessagePart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    tool_calls_in,
)
from evalfleet_shared.records.tools import ExpectedCall, match_calls
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.authorship import given_messages, own_calls
from evalfleet_worker.evaluators.base import Check
from evalfleet_worker.evaluators.unread_calls import check_no_call_is_unread

ANY_TOOL = "*"


class CallCheck(Check):
    version = 3
    sees_tool_calls = True

    scope: Literal["conversation", "answer"] = "conversation"
    """Where calls count: anywhere in the conversation, or only after the query."""

    def calls(self, case: Case) -> list[ToolCall]:
        calls = tool_calls_in(case.messages if self.scope == "answer" else case.conversation)
        if not calls:
            check_no_call_is_unread(case)
        return calls

    def is_blank(self, case: Case) -> bool:
        """A conversation that ends with the user's goodbye still has the target's earlier turns to score."""
        if not super().is_blank(case):
            return False
        if self.scope == "answer" or case.answer.refusal or self.extract:
            return True
        return _assistant_turns(case.history) <= _assistant_turns(given_messages(case))

    def check_no_call(self, case: Case) -> tuple[bool, str]:
        calls = tool_calls_in(case.messages) if self.scope == "answer" else own_calls(case)
        if calls:
            return False, shorten(f"No call is expected, and it calls {listed_names(call.name for call in calls)}.")
        check_no_call_is_unread(case)
        return True, "No call is expected, and it makes none."


def _assistant_turns(messages: list[Message]) -> int:
    return sum(message.role == "assistant" for message in messages)


def expected_calls(case: Case) -> list[ExpectedCall]:
    expected = case.contexts.expected_tool_calls or []
    for problem in filter(None, (call.problem for call in expected)):
        raise StepError(problem)
    return expected


def listed_names(names: Iterable[str]) -> str:
    counts = sorted(Counter(names).items())
    return ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in counts)


class ToolCalled(CallCheck):
    """The expected tools were called, with any arguments."""

    name = "tool_called"

    names: Annotated[list[str], Field(min_length=1)] | None = None
    """The tools to expect in every item; "*" is any tool. Default: those of the row's expected_tool_calls."""
    mode: Literal["all", "any"] = "all"
    """Whether all of them must be called, or one is enough."""

    def needs(self) -> tuple[str, ...]:
        return () if self.names else ("expected_tool_calls",)

    async def check(self, case: Case) -> tuple[bool, str]:
        expected = Counter(self.names or [call.name for call in expected_calls(case)])
        if not expected:
            return self.check_no_call(case)
        called = Counter(call.name for call in self.calls(case))
        missing = expected - called - Counter({ANY_TOOL: called.total()})
        reason = f"It calls {listed_names(called.elements()) or 'no tool'}"
        if not missing or (self.mode == "any" and missing != expected):
            return True, shorten(f"{reason}.")
        return False, shorten(f"{reason}; missing: {listed_names(missing.elements())}.")


class ToolCallArgs(CallCheck):
    """Each expected call was made, with at least the expected arguments."""

    name = "tool_call_args"
    requires_contexts = ("expected_tool_calls",)

    async def check(self, case: Case) -> tuple[bool, str]:
        if not (expected := expected_calls(case)):
            return self.check_no_call(case)
        calls = self.calls(case)
        met = match_calls(expected, calls)
        for unmet in (each for index, each in enumerate(expected) if index not in met):
            return False, _why_unmet(unmet, [call for call in calls if call.name == unmet.name])
        return True, "It makes every expected call."


def _why_unmet(expected: ExpectedCall, calls: list[ToolCall]) -> str:
    if not calls:
        return f"It does not call {expected.name}."
    required = (expected.arguments or {}) | (expected.one_of or {})
    if any(map(expected.matches, calls)):
        arguments = f" with {shorten(as_text(required))}" if required else ""
        return f"It calls {expected.name}{arguments} fewer times than expected."
    actual = " and ".join(as_text(call.arguments) or "arguments that are not JSON" for call in calls)
    return f"It calls {expected.name} with {shorten(actual)}, not with {shorten(as_text(required))}."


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
        case Text() | ToolCall() | Reasoning() | Attachment() | Refusal() | Unknown():
            return False
        case _:
            assert_never(part)
