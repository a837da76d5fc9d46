"""The per-turn splitter, which makes an example of each user message in a row's conversation."""

from evalfleet_shared.records.conversation import (
    Message,
    conversation_in,
    full_conversation,
    to_chat_format,
    user_indexes,
)
from evalfleet_shared.records.examples import Example


def split_turns(example: Example, is_recorded: bool) -> list[Example]:
    """A recorded turn ends just before the next user message. A live target is asked each turn afresh."""
    recorded = example.recorded
    if not is_recorded:
        conversation = conversation_in(to_chat_format(example.query))
    elif messages := conversation_in(recorded.get("messages") if isinstance(recorded, dict) else recorded):
        conversation = full_conversation(example.query, messages)
    elif isinstance(recorded, str) and isinstance(example.query, list):
        conversation = [*example.query, Message.of("assistant", recorded)]
    else:
        conversation = None
    if conversation is None:
        return [example]

    starts, turns = user_indexes(conversation), []
    query_inputs = [name for name, value in example.inputs.items() if example.query == (conversation_in(value) or [])]
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(conversation)], strict=False), start=1):
        query = conversation[: start + 1]
        changes = {
            "id": f"{example.id}#{number}",
            "query": query,
            "inputs": example.inputs
            | dict.fromkeys(query_inputs, to_chat_format(query)),  # hides later turns from a target
            "metadata": example.metadata | {"turn": number},
            "recorded": to_chat_format(conversation[:end]) if is_recorded else None,
        }
        turns.append(example.model_copy(update=changes))
    return turns
