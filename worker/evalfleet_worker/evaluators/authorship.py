"""Tells what the target added to a conversation from the turns that it was given and went on from."""

from evalfleet_shared.records.conversation import Message, ToolCall, as_messages, conversation_in, tool_calls_in
from evalfleet_worker.case import Case


def given_messages(case: Case) -> list[Message]:
    return as_messages(case.answer.query or case.example.query)


def _own_earlier_calls(case: Case) -> list[ToolCall]:
    """The target did not make the calls in a conversation that it was given and went on from."""
    calls, given = tool_calls_in(case.history), given_messages(case)
    if given == case.conversation:
        return calls
    given_calls = [(call.name, call.arguments) for call in tool_calls_in(given)]
    count = len(given_calls)
    return calls[count:] if [(call.name, call.arguments) for call in calls[:count]] == given_calls else calls


def own_calls(case: Case) -> list[ToolCall]:
    """Returns the calls that the target made in any turn."""
    earlier = tool_calls_in(case.history) if _is_all_recorded(case) else _own_earlier_calls(case)
    return earlier + tool_calls_in(case.messages)


def has_own_earlier_turn(case: Case) -> bool:
    """Returns whether the target said or did something before the last turn."""
    return _count_replies(case.history) > (0 if _is_all_recorded(case) else _count_replies(given_messages(case)))


def _is_all_recorded(case: Case) -> bool:
    """Returns whether the query is the recorded conversation itself, as when one column is named for both."""
    example = case.example
    is_whole = isinstance(example.query, list) and "turn" not in example.metadata
    return is_whole and conversation_in(example.recorded) == example.query


def _count_replies(messages: list[Message]) -> int:
    return sum(m.role == "assistant" and bool(m.text.strip() or m.tool_calls or m.media) for m in messages)
