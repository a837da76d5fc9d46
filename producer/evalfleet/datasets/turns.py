"""The per-turn splitter, which makes an example of each user message in a row's conversation."""

from collections.abc import Collection
from typing import Any

from evalfleet_shared.records.conversation import (
    Message,
    Query,
    conversation_in,
    full_conversation,
    last_user_text,
    listed_texts,
    parse_query,
    scripted_turns,
    to_chat_format,
    unknown_in,
    user_indexes,
    with_replies,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import MESSAGE_KEYS
from evalfleet_shared.records.parts import SCRIPTED


def split_turns(example: Example, is_recorded: bool, lists: Collection[str]) -> list[Example]:
    """A recorded turn ends just before the next user message. A live target is asked each turn afresh.

    A row that cannot be split stays one example, so that it is scored or errored, and never lost.
    `lists` is the columns that are declared as lists.
    """
    conversation = _recorded(example) if is_recorded else example.query
    if not isinstance(conversation, list) or unknown_in(conversation) or not (starts := user_indexes(conversation)):
        return [example]
    is_listed = len(starts) == len(scripted_turns(example.query))
    turns = []
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(conversation)], strict=True), start=1):
        query = conversation[: start + 1]
        changes = {
            "id": f"{example.id}#{number}",
            "query": query,
            "inputs": {name: _up_to(value, example, query) for name, value in example.inputs.items()},
            "metadata": example.metadata | {"turn": number},
            "recorded": to_chat_format(conversation[:end]) if is_recorded else None,
        }
        turn = example.for_turn(number - 1) if is_listed else example
        turns.append(turn.model_copy(update=changes | {"outputs": _still_lists(turn.outputs, lists)}))
    return turns


def up_to_turn(query: Query | None, number: int) -> Query | None:
    """Returns the conversation as far as this user message, counting from 1. A shorter one stays as it is."""
    if isinstance(query, list) and len(starts := user_indexes(query)) >= number:
        return query[: starts[number - 1] + 1]
    return query


def holds_turns(value: Any, query: Query | None) -> bool:
    """Returns whether an input of a turn is one that was cut to end with it."""
    if isinstance(value, dict):
        return any(holds_turns(inner, query) for inner in value.values())
    return isinstance(value, list) and last_user_text(parse_query(value)) == last_user_text(query)


def _still_lists(columns: dict[str, Any], lists: Collection[str]) -> dict[str, Any]:
    """A turn's own entry stays in a list, or else a rescore would split it again at the separator."""
    return {name: [cell] if name in lists and isinstance(cell, str) else cell for name, cell in columns.items()}


def _recorded(example: Example) -> list[Message] | None:
    recorded = example.recorded
    if messages := conversation_in(recorded):
        return full_conversation(example.query, messages)
    if turns := scripted_turns(example.query):
        replies = listed_texts(recorded)
        return with_replies(turns, replies) if replies and len(replies) == len(turns) else None
    if isinstance(recorded, str) and isinstance(example.query, list):
        return [*example.query, Message.of("assistant", recorded)]
    return None


def _up_to(value: Any, example: Example, query: list[Message]) -> Any:
    """Hides later turns from a target, in an input that is the query or that holds it."""
    if not isinstance(example.query, list):
        return value
    if parse_query(value) != example.query:
        if isinstance(value, dict):
            return {key: _up_to(inner, example, query) for key, inner in value.items()}
        return value
    if listed_texts(value):
        return [message.text for message in query if message.role == "user"]
    so_far = to_chat_format([message.without(SCRIPTED) for message in query])
    return value | dict.fromkeys(value.keys() & MESSAGE_KEYS, so_far) if isinstance(value, dict) else so_far
