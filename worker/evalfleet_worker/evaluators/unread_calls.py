"""Keeps tool calls in a form that is not read from being taken for no call."""

import re
from collections.abc import Collection, Mapping

from evalfleet_shared.records.call_fields import ANY_ENTRY, holds_calls, may_name, tools_by_path
from evalfleet_shared.records.conversation import Message, tool_calls_in
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.authorship import own_calls

_CALL_MARKUP = re.compile(
    r"<tool_call>|<function(_calls?>|=)|\[TOOL_CALLS\]|<\|python_tag\|>|^Action Input:", re.MULTILINE
)
_OPENS_WITH_JSON = re.compile(r"\s*(```\w*\s*)?[\[{]")
_NAME_KEY = re.compile(r"""["'](name|tool|tool_name|function|action)["']\s*:""")
_ARGUMENTS_KEY = re.compile(
    r"""["'](arguments|args|kwargs|parameters|(tool_|action_)?input|input_parameters)["']\s*:"""
)
_GIVE_THEM = "Give them as `tool_calls`: [{name, arguments}]"


def check_no_call_is_unread(case: Case) -> None:
    """Raises StepError if an answer in which no call was found shows signs of one."""
    if "<tool_call>" in case.response:
        raise StepError("the answer has a <tool_call> as text. Have the server parse calls")
    row = case.example.inputs if case.example.recorded is not None else {}
    for fields in (_without_earlier_turns(case), row, *(message.root for message in case.messages)):
        _check_fields(fields)


def _without_earlier_turns(case: Case) -> Mapping[str, object]:
    """A conversation's outputs also list the calls of its earlier turns, which may have been read there."""
    if not case.answer.earlier_tools:
        return case.answer.outputs
    made = {call.name for call in own_calls(case)}
    read = {path for path, tools in tools_by_path(case.answer.outputs).items() if tools and made.issuperset(tools)}
    earlier = read.intersection(case.answer.earlier_tools)
    return {name: value for name, value in case.answer.outputs.items() if name not in earlier}


def check_every_call_is_read(case: Case, messages: list[Message], forbidden: Collection[str]) -> None:
    """Raises StepError for signs of a call in any turn, even beside calls that are read.

    A check that passes on the absence of a call needs this much.
    """
    replies = [message for message in messages if message.role == "assistant"]
    for reply in replies:
        if markup := _CALL_MARKUP.search(reply.text):
            raise StepError(f"a message has a call as text, after {markup[0]!r}. Have the server parse calls")
        _check_fields(reply.without("tool_calls").root)
    made = {call.name for call in own_calls(case)}
    # A call that is returned may run other tools, so beside one only those that are forbidden matter.
    for name in (call.name for call in case.answer.calls if call.kind == "tool" and call.name not in made):
        if not made or name in forbidden:
            raise StepError(f"the target's calls of {name} are only in its trace. {_GIVE_THEM}")
    _check_outputs(case, made, forbidden)
    if made:
        return
    check_no_call_is_unread(case)
    if any(message.role == "tool" for message in messages) and not tool_calls_in(case.conversation):
        raise StepError(f"the conversation has tools' results without their calls. {_GIVE_THEM}")
    for text in (reply.text for reply in replies):
        if _OPENS_WITH_JSON.match(text) and _NAME_KEY.search(text) and _ARGUMENTS_KEY.search(text):
            raise StepError(f"the answer's text looks like tool calls, which are not read there. {_GIVE_THEM}")


def _check_outputs(case: Case, made: set[str], forbidden: Collection[str]) -> None:
    """Where the target gave messages, a list may be the whole conversation, with the calls that came in the query."""
    in_conversation = {call.name for call in tool_calls_in(case.conversation)} if case.answer.messages else made
    for path, tools in tools_by_path(case.answer.outputs, case.answer.earlier_tools).items():
        unread = set(tools) - (in_conversation if ANY_ENTRY in path.split(".") else made)
        if any(may_name(text, forbidden) for text in unread) or (not made and (unread or not tools)):
            raise _not_read(path)


def _check_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if holds_calls(name, value):
            raise _not_read(name)


def _not_read(name: str) -> StepError:
    return StepError(f"the calls in {name!r} are not read. {_GIVE_THEM}")
