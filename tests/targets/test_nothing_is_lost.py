"""Whatever goes into a conversation comes out, to its parts, a judge, a reader and a model, or the item is errored."""

import itertools
import json
import re
from contextlib import suppress
from types import SimpleNamespace

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from evalfleet_collector.present import transcripts
from evalfleet_collector.present.documents.rows import turn_lines
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Reasoning, conversation_in, parse_query, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import MESSAGE_KEYS
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.case import Case, understood
from evalfleet_worker.contexts.splitting import split
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges import material
from evalfleet_worker.llm import responses
from evalfleet_worker.llm.sendable import sendable
from evalfleet_worker.targets.registry import configured_target

TARGET = configured_target(ExperimentSpec(name="n", dataset="d", target={"column": "said"}))


class Writer:
    """Writes conversations in which each thing has a mark of its own: `said1x`, `thought2x` or `odd3x`."""

    def __init__(self, draw):
        self.draw, self.numbers = draw, itertools.count()

    def mark(self, kind="said"):
        return f"{kind}{next(self.numbers)}x"

    def spoken(self, speaker_key, text_key, **roles):
        """The text ends in the role that its speaker's name stands for."""
        name = self.pick(*roles)
        return {speaker_key: name, text_key: f"{self.mark()} as {roles[name]}"}

    def one(self, *makers):
        return makers[self.draw(st.integers(0, len(makers) - 1))]()

    def some(self, *makers):
        return [self.one(*makers) for _ in range(self.draw(st.integers(1, 3)))]

    def pick(self, *values):
        return self.draw(st.sampled_from(values))

    def text(self, kind="text"):
        return {"type": kind, "text": self.mark()}

    def url(self):
        return f"https://example.com/{self.mark()}"

    def arguments(self):
        return {"city": self.mark()}

    def data(self):
        return self.one(
            self.mark,
            self.arguments,
            lambda: self.some(self.mark, self.arguments, self.text, lambda: self.text() | self.arguments()),
        )

    def blocks(self, *makers):
        blocks = self.some(*makers)
        if self.draw(st.integers(0, 24)) == 7:
            blocks.append(
                self.one(lambda: {"type": "hologram", "text": self.mark("odd")}, lambda: {"a": self.mark("odd")})
            )
        return blocks

    def turn(self, key, assistant, asking, answering):
        if self.draw(st.booleans()):
            return {"role": "user", key: self.blocks(*asking)}
        return {"role": assistant, key: self.blocks(*answering)}

    def function(self):
        return {"name": self.mark(), "arguments": json.dumps(self.arguments())}

    def chat(self):
        def call():
            return {"id": "1", "function": self.function()}

        def image():
            return {"type": "image_url", "image_url": {"url": self.url()}}

        return self.one(
            lambda: self.spoken(
                "role", "content", Human="user", developer="developer", AI="assistant", bot="assistant"
            ),
            lambda: self.turn("content", "assistant", (self.text, self.mark, image), (self.text, image)),
            lambda: {"role": "assistant", "reasoning": self.mark("thought"), "tool_calls": self.some(call, self.mark)},
            lambda: {"role": "assistant", "content": self.mark(), "tool_calls": self.pick(dict, json.dumps)(call())},
            lambda: {"role": "assistant", "content": None, "function_call": self.function()},
            lambda: {"role": self.pick("tool", "function"), "content": self.data()},
            lambda: {"role": "user", "content": self.one(self.mark, self.text), "images": [self.url()]},
            lambda: self.spoken("role", self.pick("text", "message"), user="user", chatbot="assistant"),
        )

    def responses(self):
        return self.one(
            lambda: {"type": "message", "role": "assistant", "content": self.blocks(lambda: self.text("output_text"))},
            lambda: {"role": "user", "content": self.blocks(lambda: {"type": "input_image", "image_url": self.url()})},
            lambda: {"type": "reasoning", "summary": [{"type": "summary_text", "text": self.mark("thought")}]},
            lambda: {"type": "function_call", "call_id": "1", **self.function()},
            lambda: {"type": "custom_tool_call", "call_id": "1", "name": self.mark(), "input": self.mark()},
            lambda: {"type": "function_call_output", "call_id": "1", "output": self.data()},
            lambda: {"type": "file_search_call", "id": "1", "queries": [self.mark()], "results": [self.arguments()]},
            lambda: {"type": "computer_call", "call_id": "1", "action": self.arguments()},
            lambda: {
                "type": "computer_call_output",
                "output": {"type": "computer_screenshot", "image_url": self.url()},
            },
            lambda: {"type": "image_generation_call", "id": "1", "result": self.url()},
        )

    def anthropic(self):
        def image():
            return {"type": "image", "source": {"type": "url", "url": self.url()}}

        def result(kind="tool_result"):
            return {
                "type": kind,
                "tool_use_id": "1",
                "content": self.one(self.data, lambda: self.some(self.text, image)),
            }

        def document():
            return {"type": "document", "title": self.mark(), "source": {"type": "text", "data": self.mark()}}

        answering = (
            self.text,
            lambda: {"type": "thinking", "thinking": self.mark("thought")},
            lambda: {"type": self.pick("tool_use", "server_tool_use"), "name": self.mark(), "input": self.arguments()},
            lambda: result("web_search_tool_result"),
        )
        return self.turn("content", "assistant", (self.text, image, document, result), answering)

    def gemini(self):
        asking = (
            lambda: {"text": self.mark()},
            lambda: {"fileData": {"mimeType": "image/png", "fileUri": self.url()}},
            lambda: {self.pick("functionResponse", "function_response"): {"name": "f", "response": self.arguments()}},
        )
        answering = (
            lambda: {"text": self.mark(), "thought_signature": "s", "inline_data": None},
            lambda: {"text": self.mark("thought"), "thought": True},
            lambda: {self.pick("functionCall", "function_call"): {"name": self.mark(), "args": self.arguments()}},
            lambda: {"executableCode": {"code": self.mark()}},
            lambda: {"codeExecutionResult": {"output": self.mark()}},
        )
        return self.turn("parts", "model", asking, answering)

    def bedrock(self):
        def text():
            return {"text": self.mark()}

        answering = (
            text,
            lambda: {"reasoningContent": {"reasoningText": {"text": self.mark("thought")}}},
            lambda: {"toolUse": {"toolUseId": "1", "name": self.mark(), "input": self.arguments()}},
        )
        asking = (
            text,
            lambda: {"guardContent": {"text": text()}},
            lambda: {"image": {"format": "png", "source": {"url": self.url()}}},
            lambda: {"toolResult": {"content": self.some(text, lambda: {"json": self.arguments()})}},
        )
        return self.turn("content", "assistant", asking, answering)

    def azure(self):
        calls = (
            lambda: {"type": "tool_call", "tool_call_id": "1", "name": self.mark(), "arguments": self.arguments()},
            lambda: {"type": "tool_call", "tool_call": {"id": "1", "function": self.function()}},
        )
        return self.one(
            lambda: {"role": "assistant", "content": self.blocks(self.text, *calls)},
            lambda: {"role": "tool", "content": self.some(lambda: {"type": "tool_result", "tool_result": self.data()})},
        )

    def opentelemetry(self):
        def text():
            return {"type": "text", "content": self.mark()}

        answering = (
            text,
            lambda: {"type": "reasoning", "content": self.mark("thought")},
            lambda: {"type": "tool_call", "name": self.mark(), "arguments": self.arguments()},
        )
        asking = (
            text,
            lambda: {"type": "uri", "modality": "image", "uri": self.url()},
            lambda: {"type": "tool_call_response", "response": self.data()},
        )
        return self.turn("parts", "assistant", asking, answering)

    def sharegpt(self):
        return self.one(
            lambda: self.spoken("from", "value", human="user", gpt="assistant", system="system", observation="tool"),
            lambda: {
                "from": "function_call",
                "value": json.dumps(self.one(self.function, lambda: self.some(self.function))),
            },
        )

    def langchain(self):
        def fields():
            return {"content": self.mark(), "tool_calls": [{"name": self.mark(), "args": self.arguments()}]}

        return self.one(
            lambda: list(self.spoken("role", "text", human="user", ai="assistant").values()),
            lambda: {"type": "ai", **fields()},
            lambda: {"type": "ai", "data": fields() | {"invalid_tool_calls": [self.function()]}},
            lambda: {"lc": 1, "id": ["langchain", "ToolMessage"], "kwargs": {"content": self.data()}},
        )

    def broken(self):
        odd = self.mark("odd")
        return self.pick({"role": "doctor", "content": odd}, {"role": "user", "txt": odd}, odd)


@st.composite
def conversations(draw):
    writer = Writer(draw)
    names = ["chat", "responses", "anthropic", "gemini", "bedrock", "azure", "opentelemetry", "sharegpt", "langchain"]
    formats = [getattr(writer, name) for name in names]
    entries = [{"role": "user", "content": writer.mark()}, *writer.some(*formats), *writer.some(*formats)]
    if draw(st.integers(0, 9)) == 7:
        entries.append(writer.broken())
    system = f"Be {writer.mark()}."
    request = {writer.pick(*MESSAGE_KEYS): entries}
    if not re.search("'(system|developer)'", repr(entries)):
        request |= writer.pick({}, {"system": system}, {"systemInstruction": {"parts": [{"text": system}]}})
    return writer.pick(lambda value: value, json.dumps, repr)(writer.pick(entries, request))


def marks(value, kind="said"):
    return sorted(re.findall(rf"{kind}\d+x", str(value)))


@seed(1)
@settings(max_examples=300)
@given(conversations())
def test_every_text_call_and_result_comes_out_or_the_item_is_errored(written):
    example = Example(id="a", recorded=written)
    answer = Answer.model_validate_json(TARGET.known_answer(example).model_dump_json())
    assert bool(answer.error) == bool(marks(written, "odd"))
    if answer.error:
        return
    case, row = Case(example, 0, answer, answer.response), SimpleNamespace(example=example, answer=answer)
    parts = [part for message in case.conversation for part in message.parts]
    assert set(marks(parts)) == set(marks(written))
    assert all(set(re.findall(r"x as (\w+)", message.text)) <= {message.role} for message in case.conversation)
    assert marks([part for part in parts if isinstance(part, Reasoning)], "thought") == marks(written, "thought")

    judged = to_chat_format(material.judge_messages("", material.select(case, ("conversation", "actions"))))
    assert set(marks(judged)) == set(marks(written))
    assert not marks(judged, "thought")

    turns = [*transcripts.asked(row), *transcripts.answered(row)]
    read = [*(line.text for line in turn_lines(turns)), answer.reasoning]
    assert (marks(read), marks(read, "thought")) == (marks(written), marks(written, "thought"))


@seed(1)
@settings(max_examples=150)
@given(conversations())
def test_a_model_is_sent_all_of_a_query_and_reading_it_again_changes_nothing(written):
    query = parse_query(written)
    if marks(written, "odd"):
        assert marks(list(map(transcripts.Turn.of, query)), "odd") == marks(written, "odd")
        return
    assert conversation_in(to_chat_format(query)) == query
    assert marks(to_chat_format(sendable(query, "chat"))) == marks(written)
    assert marks(responses.request_of(sendable(query, "responses"), {})) == marks(written)


KEYS = "role content parts from value type text data source tool_calls function_call messages choices message system"
WORDS = "user assistant tool model function_call tool_result tool_use image reasoning text ai file [ {}"
ANYTHING = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(WORDS.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=10,
)


@seed(1)
@settings(max_examples=150)
@given(ANYTHING, st.sampled_from(["user", "assistant", "tool"]))
def test_no_value_crashes_the_parser(anything, role):
    for value in (anything, [{"role": role, "content": "Hi"}, anything], [{"role": role, "content": [anything]}]):
        assert isinstance(TARGET.known_answer(Example(id="a", recorded=value)), Answer)
        if isinstance(query := parse_query(value), list):
            with suppress(StepError):
                assert sendable(understood(query, "the query"), "chat")


def test_messages_that_were_stored_with_their_formats_own_blocks_are_shown_and_scored_whole():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "weather", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "sleet"}]}
    history = [{"role": "user", "content": "Weather?"}, call, result]
    answer = Answer(response="Wet.", history=history, messages=[{"role": "assistant", "content": "Wet."}])
    example = Example(id="a")
    shown = transcripts.asked(SimpleNamespace(example=example, answer=answer))
    assert [(line.label, line.text) for line in turn_lines(shown[1:])] == [
        ("tool call", "weather({})"),
        ("└ result", "sleet"),
    ]
    case = split(Case(example, 0, answer, answer.response), "last_turn")
    assert (case.query, case.response, len(case.messages)) == ("Weather?", "Wet.", 3)
