"""Ordinary mistakes with an agent and a simulated user are named, and right code is not warned of."""

import pytest

ROWS = [{"id": "a", "turns": ["hello", "search", "book"], "expected_tool_calls": [{"name": " search "}, "book"]}]
SCRIPT = {"user": {"script": "turns"}}
APP = """
CALLS = {}

def session(query, conversation_id):
    calls = CALLS.setdefault(conversation_id, [])
    calls += [] if query == "hello" else [{"name": query, "arguments": {}}]
    return {"answer": "ok", "tool_calls": list(calls)}

def turn(query: str, conversation_id: str):
    return {"answer": "ok", "tool_calls": [] if query == "hello" else [{"name": query, "arguments": {}}]}

def typed(conversation: list[dict]):
    return "ok"

def latest(query):
    return "ok"

def renamed(messages):
    return f"You said {messages}"
"""


def test_calls_that_are_reported_again_on_each_turn_are_warned_of(project, mode):
    project.write("app.py", APP)
    keys = SCRIPT | {"evaluators": [{"trajectory": {"match": "exact"}}]}
    summary = project.run(ROWS, *mode, target={"function": "app:session"}, **keys).json
    [warning] = summary["warnings"]
    assert warning.startswith("In 1 of 1 conversations, each turn's tool calls begin with all those of the turn before")
    summary = project.run(ROWS, *mode, target={"function": "app:turn"}, **keys).json
    assert (summary["warnings"], summary["metrics"]["trajectory"]["mean"]) == ([], 1)
    assert project.export()[0]["metrics"]["trajectory"]["reason"].endswith("It calls search, book.")


@pytest.mark.parametrize(
    ("function", "expected"),
    [("typed", None), ("latest", "is given only the latest message"), ("renamed", "value. Take `conversation`, or")],
)
def test_a_target_is_warned_of_only_if_it_cannot_follow_the_conversation(project, function, expected):
    project.write("app.py", APP)
    rows = [{"turns": ["one thing", "another thing"]}]
    warnings = project.run(rows, target={"function": f"app:{function}"}, **SCRIPT).json["warnings"]
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("row", "target", "expected"),
    [
        ({"expected_tool_calls": [{"role": "user", "content": "hello"}]}, {"model": "m"}, "List only the calls"),
        ({"photo": "a.png"}, {"model": "m", "images": "{{ photo }}"}, "Write only the column's name."),
        ({}, {"model": "m", "prompt": "{{ query }} {{ sessionId }}"}, "only: query, conversation, conversation_id."),
    ],
)
def test_a_refusal_gives_a_fix_that_works(project, provider, row, target, expected):
    result = project.run([ROWS[0] | row], target=target, evaluators=["trajectory"], **SCRIPT)
    assert result.code == 2 and expected in result.stderr


@pytest.mark.parametrize("other", ["Malm\u00f6.", "Malmo\u0308"])
def test_clusters_that_read_alike_are_warned_of(project, other):
    rows = [{"query": "Where?", "answer": "Here.", "city": city} for city in ("Malm\u00f6", "Malm\u00f6", other)]
    warnings = project.run(rows, target={"column": "answer"}, cluster="city").json["warnings"]
    assert any("They are separate clusters." in warning for warning in warnings)
