"""The texts of an item that a search covers: what its row shows, without system prompts and the names of fields."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic_core import to_json

from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.texts import unescaped
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message, as_messages, conversation_in, reread
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import SYSTEM_KEYS, literal_in
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.parts import SYSTEM_ROLES

Texts = Iterator[tuple[str, str | None]]  # each after the name of the place that shows it

_SYSTEM_FIELDS = {*SYSTEM_KEYS, "system_prompt", "system_message"}
_PLACES = {"user": "query", "tool": "tool result"}


def searched_texts(row: ItemRow) -> dict[str, str]:
    """Returns each distinct text with its place, the most prominent first."""
    is_pair = row.example.pair is not None
    answer = of_answer(row.answer) if row.answer and not is_pair else ()
    scores = (text for metric in row.metrics.values() for text in of_score(metric, is_pair))
    places: dict[str, str] = {}
    for place, text in chain(_asked(row.example), answer, of_example(row.example, row.repetition), scores):
        if text:
            places.setdefault(unescaped(text), place)
    return places


def of_example(example: Example, repetition: int) -> Texts:
    yield from _asked(example)
    for answers in example.pair.answers if example.pair else ():
        yield from _replied(answers[repetition])
    yield from _named(example.contexts)
    yield from _named(example.columns)


def of_answer(answer: Answer) -> Texts:
    yield from _replied(answer)
    yield from _said([*as_messages(answer.query), *answer.history])
    yield "reasoning", answer.reasoning
    yield "self-assessment", answer.self_assessment
    yield "instructions", answer.simulation.instructions if answer.simulation else None
    yield from _named(answer.outputs)
    for call in (*answer.calls, *(answer.own_calls or ())):
        yield "trace", call.error
        if call.kind != "llm":  # a model's call repeats the system prompt, under a name that depends on the API
            yield from (("trace", text) for text in (call.name, *_values([call.inputs, call.outputs])))


def of_score(metric: MetricResult, is_pair: bool) -> Texts:
    """A pair's label says whether the two orders agree, and is not shown as a score."""
    label = metric.value if isinstance(metric.value, str) and not is_pair else None
    claims = (text for claim in metric.claims or () for text in (claim.text, claim.reason))
    notes = (note.message for note in metric.diagnostics)
    yield from ((metric.key, text) for text in (label, metric.reason, *claims, *notes))
    yield from _named(metric.context)


def _asked(example: Example) -> Texts:
    yield "id", example.id
    yield from [("query", example.query)] if isinstance(example.query, str) else _said(example.query or [])


def _replied(answer: Answer) -> Texts:
    yield "answer", answer.response
    yield "error", answer.error
    yield "refusal", answer.refusal
    yield from _said([*answer.history, *answer.messages] if answer.simulation else answer.messages)


def _said(messages: list[Message]) -> Texts:
    for message in reread(messages):
        if message.role not in SYSTEM_ROLES:
            yield _PLACES.get(message.role, "conversation"), message.text
            yield from (("reasoning", part.text) for part in message.reasoning)
            for call in message.tool_calls:
                yield "tool call", f"{call.name}({unescaped(call.arguments_text)})"


def _named(fields: dict[str, Any]) -> Texts:
    return ((name, text) for name, value in fields.items() if name not in _SYSTEM_FIELDS for text in _values(value))


def _values(value: Any) -> Iterable[str | None]:
    """Returns what a value says, without its keys, and of a conversation only what was said."""
    if not _is_record(value) and (messages := conversation_in(value)):
        parsed = literal_in(value) if isinstance(value, str) else None  # it may have fields beside its messages
        return _values(parsed) if _is_record(parsed) else (text for _, text in _said(messages))
    if isinstance(value, dict):
        return (text for _, text in _named(value))
    if isinstance(value, list):
        return chain.from_iterable(map(_values, value))
    return [value if isinstance(value, str | None) else to_json(value).decode()]


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and "role" not in value
