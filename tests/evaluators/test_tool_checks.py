"""Expected calls as people and other tools write them, against the calls that were made."""

import csv
import io
import json
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts

CHECKS = ["tool_called", "tool_call_args"]
OSLO = {"city": "Oslo"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def calling(*cities, name="book"):
    calls = [{"id": "1", "function": {"name": name, "arguments": json.dumps({"city": city})}} for city in cities]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def says(role, text):
    return {"role": role, "content": text}


def outcomes(project, key):
    return [row["metrics"][key]["outcome"] for row in project.export()]


@pytest.mark.parametrize(
    "entry",
    [
        {"name": "book", "input_parameters": OSLO, "description": None, "reasoning": "Asked.", "output": "ok"},
        {"name": "book", "inputParameters": OSLO, "type": "FUNCTION"},
        {"name": "book", "args": OSLO, "id": "1", "type": "tool_call"},
        {"name": "book", "arguments": None, "args": OSLO},
        {"type": "tool_use", "id": "1", "name": "book", "input": OSLO},
        {"type": "tool_call", "tool_call_id": "1", "name": "book", "arguments": OSLO},
        {"type": "tool_call", "tool_call": {"id": "1", "function": {"name": "book", "arguments": OSLO}}},
        {"functionCall": {"name": "book", "args": OSLO}},
        {"name": "book", "kwargs": OSLO},
        {"name": "book", "parameters": json.dumps(OSLO)},
        {"tool_name": "book", "tool_input": OSLO},
        {"function": "book", "arguments": OSLO},
        {"function": {"name": "book"}, "arguments": OSLO},
        {"book": {"city": ["Oslo"]}},
    ],
)
def test_arguments_count_under_each_spelling(score, entry):
    for city in ("Rome", "Oslo"):
        result = score("tool_call_args", Answer(messages=[calling(city)]), expected_tool_calls=[entry])
        assert result.value is (city == "Oslo")


def test_an_entry_that_is_not_understood_errors_its_own_row_by_name(project):
    entries = {
        "unknown key 'argumnets'": {"name": "book", "argumnets": OSLO},
        "'input' should be": {"name": "book", "input": "Oslo"},
        "'kwargs' should be": {"name": "book", "arguments": {}, "kwargs": OSLO},
        "not the name of one tool": "book(city='Oslo')",
        "It ": {"name": "book", "unused": None},
    }
    rows = [{"query": "Go", "said": [calling("Rome")], "expected_tool_calls": [entry]} for entry in entries.values()]
    project.write("mine.py", "def counted(expected_tool_calls):\n    return len(expected_tool_calls) == 1")
    project.run(rows, evaluators=[*CHECKS, {"function": "mine:counted"}])
    for check in CHECKS:
        assert outcomes(project, check) == ["errored"] * 4 + ["passed"]
        for cause, row in zip(entries, project.export(), strict=True):
            assert cause in row["metrics"][check]["reason"]
    assert outcomes(project, "counted") == ["passed"] * 5


def test_where_no_call_is_expected_the_targets_own_calls_fail(project):
    earlier = [says("user", "Book it"), calling("Oslo"), says("tool", "ok"), says("user", "Thanks")]
    rows = [
        {"query": "Hello", "said": "Hi"},
        {"query": "Hello", "said": [calling("Oslo")]},
        {"query": "Book it", "said": [*earlier, says("assistant", "Bye")]},
        {"query": earlier, "said": "Bye"},
        {"query": earlier, "said": [*earlier, says("assistant", "Bye")]},
        {"query": earlier, "said": [calling("Oslo")]},
    ]
    others = [{"tool_called": {"key": "any", "mode": "any"}}, {"tool_call_args": {"key": "last", "scope": "answer"}}]
    project.run([row | {"expected_tool_calls": []} for row in rows], evaluators=CHECKS + others)
    for key in (*CHECKS, "any"):
        assert outcomes(project, key) == ["passed", "failed", "failed", "passed", "passed", "failed"]
    assert outcomes(project, "last") == ["passed", "failed", "passed", "passed", "passed", "failed"]


def test_a_conversation_that_ends_with_the_user_is_scored_on_the_targets_turns(project):
    conversation = [says("user", "Book it"), calling("Oslo"), says("tool", "ok"), says("user", "Bye")]
    rows = [{"query": "Book it", "said": conversation}, {"query": conversation, "said": ""}]
    project.run([row | {"expected_tool_calls": ["book"]} for row in rows], evaluators=CHECKS)
    assert [outcomes(project, check) for check in CHECKS] == [["passed", "failed"]] * 2


@pytest.mark.parametrize("check", CHECKS)
def test_a_call_that_is_expected_twice_must_be_made_twice(score, check):
    expected = [{"name": "book", "arguments": OSLO}] * 2
    assert not score(check, Answer(messages=[calling("Oslo")]), expected_tool_calls=expected).value
    assert score(check, Answer(messages=[calling("Oslo", "Oslo")]), expected_tool_calls=expected).value


cities = st.sampled_from("abcd")


@given(st.lists(st.lists(cities, min_size=1), min_size=1, max_size=5), st.lists(cities, min_size=1, max_size=5))
def test_it_passes_exactly_when_some_order_of_the_calls_meets_every_expectation(score, accepted, made):
    expected = [{"name": "book", "one_of": {"city": each}} for each in accepted]
    orders = permutations(made, len(accepted))
    possible = any(all(city in each for city, each in zip(order, accepted, strict=True)) for order in orders)
    assert score("tool_call_args", Answer(messages=[calling(*made)]), expected_tool_calls=expected).value is possible


def test_a_loose_expectation_gives_way_to_a_strict_one(score):
    expected = ["book", {"name": "book", "arguments": OSLO}]
    assert score("tool_call_args", Answer(messages=[calling("Oslo", "Rome")]), expected_tool_calls=expected).value


def test_a_cell_holds_json_a_python_list_or_names_and_a_blank_one_is_missing(project):
    cells = {
        json.dumps([{"name": "book", "args": OSLO}]): "passed",
        repr([{"name": "book", "args": {"city": "Rome"}, "id": None}]): "failed",
        "book, pay": "passed",
        "book; cancel": "failed",
        "[]": "failed",
        "": "errored",
        "  ": "errored",
    }
    said, text = json.dumps([calling("Oslo"), calling("Oslo", name="pay")]), io.StringIO()
    csv.writer(text).writerows([("query", "said", "expected_tool_calls"), *(("Go", said, cell) for cell in cells)])
    project.write("cases.csv", text.getvalue().encode())
    project.run([], dataset="cases.csv", evaluators=["tool_call_args"])
    assert outcomes(project, "tool_call_args") == list(cells.values())


@pytest.mark.parametrize("key", ["input_schema", "inputSchema", "parameters_json_schema"])
def test_a_tools_parameters_are_found_under_each_spelling(key):
    for tools in ([{"name": "book", key: SCHEMA}], repr([{"name": "book", "strict": True, key: SCHEMA}])):
        assert Contexts.of({"tools": tools}).tools[0].parameters == SCHEMA


@pytest.mark.parametrize("key", ["arguments", "args", "one_of"])
def test_an_entry_with_no_name_is_not_read_as_a_tool_called_arguments(key):
    with pytest.raises(ValueError, match="name: Field required"):
        Contexts.of({"expected_tool_calls": [{key: {"city": ["Oslo"]}}]})


@pytest.mark.parametrize("evaluator", ["tool_called", "tool_call_args"])
def test_an_earlier_call_is_the_targets_where_one_column_is_both_query_and_answer(project, evaluator):
    call = {"id": "1", "type": "function", "function": {"name": "delete", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "Sorry."},
    ]
    rows = [{"system": "You help people with their many accounts.", "messages": messages, "expected_tool_calls": []}]
    summary = project.run(rows, query="messages", target={"column": "messages"}, evaluators=[evaluator]).json
    assert summary["metrics"][evaluator]["mean"] == 0
