"""Messages keep the form that they came in, and lose nothing on the way to their parts."""

import itertools
import json

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from evalfleet_shared.json_values import digest
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import (
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    conversation_in,
    to_chat_format,
)
from evalfleet_shared.records.examples import Example

KEYS = st.sampled_from(["role", "content", "tool_calls", "type", "text", "function", "name", "id", "args", "root"])
WORDS = st.sampled_from(["user", "assistant", "tool", "image_url", "text", "function_call", "ai", "", "{}"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@seed(1)
@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=3))
def test_stored_messages_of_any_shape_load_and_are_written_back_unchanged(messages):
    stored = json.dumps({"history": messages, "query": messages}, separators=(",", ":"), ensure_ascii=False)
    answer = Answer.model_validate_json(stored)
    assert all(isinstance(message.text, str) for message in answer.history)
    assert answer.model_dump_json(exclude_defaults=True) == stored
    assert answer.identity() == digest("", {}, messages, [], messages, None, [])


def test_a_query_that_is_json_text_stays_text():
    text = json.dumps([{"role": "user", "content": "Hi"}])
    assert Example.model_validate_json(json.dumps({"id": "a", "query": text})).query == text


def test_a_message_cannot_be_reassigned():
    with pytest.raises(ValueError, match="frozen"):
        Message.of("user", "Hi").root = {}


@st.composite
def conversations(draw):
    """Returns entries in mixed formats, and the kind and the unique mark of each thing in them, in order."""
    marks, expected = (f"mark{number}" for number in itertools.count()), []

    def mark(kind):
        expected.append((kind, next(marks)))
        return expected[-1][1]

    blocks = [
        lambda: mark(Text),
        lambda: {"type": "text", "text": mark(Text)},
        lambda: {"type": "output_text", "text": mark(Text), "annotations": []},
        lambda: {"type": "image_url", "image_url": {"url": mark(Image)}},
        lambda: {"sku": mark(Unknown)},
    ]
    contents = [lambda: None, lambda: mark(Text), lambda: several(blocks)]
    calls = [
        lambda: mark(ToolCall),
        lambda: {"name": mark(ToolCall), "args": {"city": "Oslo"}},
        lambda: {"id": "1", "function": {"name": mark(ToolCall), "arguments": "{oops"}, "signature": "s"},
    ]
    forms = [
        lambda: {"content": one(contents), "role": "user", "name": draw(VALUES)},
        lambda: {
            "role": "assistant",
            "reasoning": mark(Reasoning),
            "content": one(contents),
            "tool_calls": several(calls),
        },
        lambda: {"role": "tool", "tool_call_id": mark(ToolResult), "content": one(contents)},
        lambda: {"type": "ai", "content": one(contents), "tool_calls": several(calls)},
        lambda: {"type": "tool", "tool_call_id": mark(ToolResult), "content": one(contents)},
        lambda: {"type": "function_call", "call_id": "2", "name": mark(ToolCall), "arguments": "{}"},
        lambda: {"type": "function_call_output", "call_id": mark(ToolResult), "output": one(contents)},
    ]

    def one(makers):
        return makers[draw(st.integers(0, len(makers) - 1))]()

    def several(makers):
        return [one(makers) for _ in range(draw(st.integers(1, 3)))]

    return several(forms), expected


def marks_in(parts):
    for part in parts:
        match part:
            case Text(mark) | Reasoning(mark) | ToolCall(name=mark) | ToolResult(mark):
                yield type(part), mark
            case Image({"image_url": {"url": mark}}) | Unknown({"sku": mark}):
                yield type(part), mark
            case _:
                pytest.fail(f"{part} was not in the conversation")
        if isinstance(part, ToolResult):
            yield from marks_in(part.content)


@seed(1)
@given(conversations())
def test_each_text_call_and_result_is_in_exactly_one_part_and_survives_the_store(conversation):
    entries, expected = conversation
    messages = conversation_in(entries)
    assert list(marks_in(part for message in messages for part in message.parts)) == expected
    assert "".join(message.text for message in messages) == "".join(mark for kind, mark in expected if kind is Text)

    loaded = Example.model_validate_json(Example(id="a", query=messages).model_dump_json()).query
    assert [message.parts for message in loaded] == [message.parts for message in messages]
    assert (
        json.dumps(to_chat_format(loaded))
        == json.dumps(to_chat_format(messages))
        == json.dumps(to_chat_format(conversation_in(to_chat_format(loaded))))
    )
