"""The per-turn splitter, which makes an example of each user message in a row's conversation."""

from evalfleet_shared.records.conversation import continued, conversation_in, user_places
from evalfleet_shared.records.examples import Example


def split_turns(example: Example, is_recorded: bool) -> list[Example]:
    """A recorded turn ends just before the next user message. A live target is asked each turn afresh."""
    recorded = example.recorded
    if not is_recorded:
        whole = conversation_in(example.query)
    elif messages := conversation_in(recorded.get("messages") if isinstance(recorded, dict) else recorded):
        whole = continued(example.query, messages)
    elif isinstance(recorded, str) and isinstance(example.query, list):
        whole = [*example.query, {"role": "assistant", "content": recorded}]
    else:
        whole = None
    if whole is None:
        return [example]

    places, turns = user_places(whole), []
    holders = [name for name, value in example.inputs.items() if example.query == (conversation_in(value) or [])]
    for number, (place, end) in enumerate(zip(places, [*places[1:], len(whole)], strict=False), start=1):
        query = whole[: place + 1]
        changes = {
            "id": f"{example.id}#{number}",
            "query": query,
            "inputs": example.inputs | dict.fromkeys(holders, query),  # so that a target cannot see later turns
            "metadata": example.metadata | {"turn": number},
            "recorded": whole[:end] if is_recorded else None,
        }
        turns.append(example.model_copy(update=changes))
    return turns
