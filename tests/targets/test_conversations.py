"""Recorded answers, conversations and splitters."""

import json

import pytest

from evalfleet_shared.records.conversation import to_chat_format, tool_calls_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.case import Case
from evalfleet_worker.targets.registry import configured_target


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "book", "arguments": '{"city": "Oslo"}'}}]}
CHAT = [user("Plan a trip"), bot("Where to?"), user("Oslo"), CALL, {"role": "tool", "content": "ok"}, bot("Booked.")]
CODE = """
    def shown(query, response, conversation):
        return f"{query} | {response} | {len(conversation)}"

    def first_exchange(conversation):
        if len(conversation) < 3:
            return "nonsense"
        return conversation[:1], conversation[1:2]

    def agent(inputs):
        return {"messages": [*inputs["chat"], {"type": "ai", "content": f"heard {len(inputs['chat'])}"}]}
"""


def shown(project, rows, **keys):
    project.write("talk.py", CODE)
    outcome = project.run(rows, evaluators=[{"function": "talk:shown"}], **keys)
    assert outcome.code != 2, outcome.stderr
    metrics = {row["example_id"]: row["metrics"]["shown"] for row in project.export()}
    return {name: metric["value"] or metric["reason"] for name, metric in metrics.items()}


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("last_turn", {"a": "Oslo | Booked. | 6"}),
        ("full", {"a": "Plan a trip | Where to? Booked. | 6"}),
        ("per_turn", {"a#1": "Plan a trip | Where to? | 2", "a#2": "Oslo | Booked. | 6"}),
    ],
)
def test_a_recorded_conversation_is_split_as_asked(project, split, expected):
    assert shown(project, [{"id": "a", "said": CHAT}], split=split) == expected


def test_a_users_splitter_that_fails_errors_that_items_metrics_and_keeps_its_answer(project):
    rows = [{"id": "a", "said": CHAT}, {"id": "b", "said": CHAT[:2]}]
    found = shown(project, rows, split="talk:first_exchange")
    assert found["a"] == "Plan a trip | Where to? | 2"
    assert "should return two lists of messages" in found["b"]
    assert project.export()[1]["response"] == "Where to?"


def test_turn_by_turn_a_live_target_never_sees_a_later_turn(project):
    found = shown(project, [{"id": "a", "chat": CHAT}], split="per_turn", target={"function": "talk:agent"})
    assert found == {"a#1": "Plan a trip | heard 1 | 2", "a#2": "Oslo | heard 3 | 4"}


def test_a_missing_recorded_answer_is_an_error_and_a_blank_one_scores_worst(project):
    rows = [{"query": "q", "reference": "x", **said} for said in ({"said": ""}, {}, {"said": None}, {"said": 0})]
    project.run(rows, evaluators=["exact_match"])
    found = project.export()
    assert [row["metrics"]["exact_match"]["outcome"] for row in found] == ["failed", "errored", "errored", "failed"]
    assert found[1]["error"] == "this row has no recorded answer in 'said'"
    assert found[3]["response"] == "0"


def case_of(recorded, **target):
    spec = ExperimentSpec(name="n", dataset="d", target={"column": "said", **target})
    example = Example(id="a", query="Oslo", recorded=recorded)
    answer = configured_target(spec).known_answer(example)
    return Case(example, 0, answer, answer.response)


@pytest.mark.parametrize(
    "recorded",
    [
        CHAT,
        CHAT[3:],
        json.dumps(CHAT),
        {"messages": CHAT, "steps": 3},
        {"answer": "Booked.", "messages": CHAT[:-1]},
        {"answer": "<think>Hm.</think>Booked.", "tool_calls": [{"name": "book", "arguments": {"city": "Oslo"}}]},
        CALL | {"content": "Booked."},
        [
            {"type": "human", "content": "Oslo"},
            {"type": "ai", "content": "", "tool_calls": [{"name": "book", "args": {"city": "Oslo"}, "id": "1"}]},
            {"type": "ai", "content": [{"type": "text", "text": "<think>Hm.</think>Booked."}]},
        ],
        [
            {"type": "reasoning"},
            {"type": "function_call", "name": "book", "arguments": '{"city":"Oslo"}'},
            bot("Booked."),
        ],
    ],
)
def test_every_form_of_an_agents_answer_reads_alike(recorded):
    case = case_of(recorded)
    assert (case.query, case.response) == ("Oslo", "Booked.")
    assert [(call.name, call.arguments) for call in tool_calls_in(case.messages)] == [("book", {"city": "Oslo"})]
    assert "<think>" not in json.dumps([to_chat_format(case.messages), case.answer.outputs])


@pytest.mark.parametrize("recorded", [[{"name": "Ada", "role": "engineer"}], {"name": "Ada", "role": "engineer"}, []])
def test_data_that_merely_has_a_role_is_not_a_conversation(recorded):
    assert json.loads(case_of(recorded).response) == recorded


def test_a_path_to_the_answer_that_leads_nowhere_names_what_is_there():
    assert case_of([{"text": "Hi"}], response="0.text").response == "Hi"
    assert case_of({"text": "Hi"}, response="txt").answer.error == "the target's outputs have no 'txt', only: text"


@pytest.mark.parametrize(
    ("recorded", "empty"),
    [({"answer": " ", "passages": ["a"]}, True), (CHAT[:3], True), (CHAT[:4], False), ({"passages": ["a"]}, False)],
)
def test_an_answer_is_empty_when_it_has_neither_text_nor_a_tool_call(recorded, empty):
    assert case_of(recorded).answer.empty is empty
