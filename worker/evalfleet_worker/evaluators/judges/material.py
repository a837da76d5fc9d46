"""The parts of an item, as a judge is shown them."""

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import Message, calls_in_chat_form, text_of, tool_calls_in
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.judges.fencing import Part


def query(case: Case) -> list[Part]:
    return [("query", text)] if (text := case.query).strip() else []


def response(case: Case) -> list[Part]:
    return [("response", case.response)]


def context(case: Case, name: str) -> list[Part]:
    value = case.contexts.plain().get(name)
    if name in ("reference", "chunks"):
        texts: list[str] = value or []
        stem = name.removesuffix("s")
        return [(f"{stem}_{number}" if len(texts) > 1 else stem, text) for number, text in enumerate(texts, 1)]
    return [] if value is None else [(name, as_text(value))]


def conversation(case: Case) -> list[Part]:
    """The query, and whatever came before it."""
    history = case.history
    if history and history[-1]["role"] == "user":
        return transcript("earlier_conversation", history[:-1]) + query(case)
    return transcript("earlier_conversation", history)


def actions(case: Case) -> list[Part]:
    """The response, and any turns, tool calls and results that led to it."""
    steps = case.messages
    if len(steps) == 1 and not tool_calls_in(steps):
        return response(case)
    if text_of(steps[-1]) == case.response and not tool_calls_in(steps[-1:]):
        steps = steps[:-1]
    return transcript("steps", steps) + response(case)


def transcript(name: str, messages: list[Message]) -> list[Part]:
    """One message to a line, as JSON, so that no text can pose as another speaker."""
    return [(name, "\n".join(as_text(_essence(message)) for message in messages))] if messages else []


def _essence(message: Message) -> Message:
    """Without call ids, which differ between equal answers."""
    calls = [call["function"] for call in calls_in_chat_form(message.get("tool_calls"))]
    told = {"role": message["role"], "name": message.get("name"), "content": text_of(message), "tool_calls": calls}
    return {name: value for name, value in told.items() if value}
