"""A record's packed form is read back as the very record, whatever a user's values look like."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from evalfleet_shared.fleet.messages import Batch, Report, Task
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.packing import LONG
from evalfleet_shared.records.pairwise import Pair

BODIES = ["a" * LONG, 'é "b"\n\\\0😀' * LONG, json.dumps(["c" * LONG])]
ends = st.sampled_from(["", "", "{", "[", '"', "x"])
texts = st.builds(lambda head, body, tail: head + [*BODIES, ""][body] + tail, ends, st.integers(0, 3), ends)
markers = st.just([[[1, 0], [0], 0, LONG, 0]])
keys = st.sampled_from(["repeats", "response", "outputs", "output", "0", ""])
values = st.recursive(
    texts | markers | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(keys, values, max_size=4)


@st.composite
def answers(draw):
    outputs = draw(objects)
    return Answer(
        response=as_text([draw(texts), outputs, *outputs.values()][draw(st.integers(0, len(outputs) + 1))]),
        outputs=outputs,
        messages=[Message.of("assistant", text) for text in draw(st.lists(texts, max_size=2))],
        reasoning=draw(st.none() | texts),
        calls=[ChildCall(name="call", inputs=inputs) for inputs in draw(st.lists(objects, max_size=2))],
    )


@settings(max_examples=300)
@given(answers(), objects, values)
def test_a_packed_record_is_read_back_whole(answer, inputs, recorded):
    example = Example(id="1", inputs=inputs, recorded=recorded, pair=Pair(answers=[[answer], [answer]]))
    records = [answer, example, Task(item=0, example=example, answer=answer), Report(item=0, answer=answer)]
    whole = answer.model_dump_json(), example.model_dump_json()
    for record in records:
        packed = record.packed_json() if record in records[:2] else record.model_dump_json(exclude_defaults=True)
        assert repr(type(record).model_validate_json(packed)) == repr(record)
    assert (answer.model_dump_json(), example.model_dump_json()) == whole
    assert json.loads(example.packed_json()).get("inputs", {}) == inputs


def test_an_object_of_many_small_values_is_written_once():
    outputs = {"output": [{"row": index} for index in range(5000)]}
    answer = Answer(response=as_text(outputs["output"]), outputs=outputs)
    assert answer.packed_json().count("4999") == 1
    assert Answer.model_validate_json(answer.packed_json()) == answer


def test_a_report_of_the_release_is_read_whole():
    answer = {"response": BODIES[0], "outputs": {"output": BODIES[0], "repeats": [[[0], [0], 0, 1, 0]]}}
    [report] = Batch.model_validate_json(json.dumps({"id": "1", "reports": [{"item": 0, "answer": answer}]})).reports
    assert report.answer.model_dump(exclude_defaults=True) == answer
