"""A model target with tools."""

import json
import sys

import pytest

from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Message, ToolCall
from evalfleet_shared.records.tools import ToolDefinition
from evalfleet_worker.llm.tools import Toolset
from support.provider import completion

TOOLS = '''
    import asyncio
    from datetime import date

    tries = []

    def weekday(day: date, schema: str = "%A"):
        """Names a date's day."""
        return day.strftime(schema)

    async def fetch(url):
        tries.append(url)
        if url == "slow":
            await asyncio.sleep(60)
        raise ConnectionError("no route")
'''
AGENT = {"model": "agent", "tools": ["tools:weekday", "tools:fetch"], "max_turns": 3, "timeout": 0.3}


def calling(name, arguments, **message):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return completion(None, "tool_calls", tool_calls=[call], **message)


def test_tools_run_in_a_bounded_loop_and_each_failure_is_recorded_by_kind(project, provider):
    project.write("tools.py", TOOLS)
    first_moves = {
        "works": calling("weekday", {"day": "2024-02-29"}, reasoning_content="Look it up."),
        "raises": calling("fetch", {"url": "x"}),
        "hangs": calling("fetch", {"url": "slow"}),
        "invents": calling("rm", {}),
        "mistypes": calling("weekday", {"day": "soon"}),
        "garbles": calling("weekday", '{"day": '),
        "loops": calling("weekday", {"day": "2024-03-01"}),
    }

    def reply(request):
        first, *rest = request.body["messages"]
        return rest[-1]["content"] if rest and first["content"] != "loops" else first_moves[first["content"]]

    provider.reply = reply
    outcome = project.run([{"id": name, "query": name} for name in first_moves], target=AGENT)
    assert outcome.json["items"]["errored"] == 0
    assert outcome.json["usage"]["calls"] == 2 * 6 + 3
    rows = {row["example_id"]: row for row in project.export()}
    assert rows["works"]["outputs"] == {
        "output": "Thursday",
        "tool_calls": [{"name": "weekday", "arguments": {"day": "2024-02-29"}, "output": "Thursday"}],
    }
    assert (rows["works"]["target"]["input_tokens"], rows["works"]["target"]["reasoning"]) == (20, "Look it up.")
    errors = {name: row["outputs"]["tool_calls"][0].get("error") for name, row in rows.items()}
    assert errors["raises"] == {"type": "tool_failed", "message": "ConnectionError('no route')"}
    assert json.loads(rows["raises"]["response"]) == {"error": errors["raises"]}
    assert errors["hangs"] == {"type": "tool_failed", "message": "timed out after 0.3 s"}
    assert errors["invents"]["type"] == "unknown_tool"
    assert errors["mistypes"]["type"] == errors["garbles"]["type"] == "bad_arguments"
    assert sorted(sys.modules["tools"].tries) == ["slow", "x"]
    assert (rows["loops"]["target"]["truncated"], len(rows["loops"]["target"]["calls"])) == (True, 2)

    garbled = [request.body for request in provider.requests if request.text.startswith("garbles")][1]
    assert garbled["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert rows["garbles"]["target"]["messages"][0]["tool_calls"][0]["function"]["arguments"] == '{"day": '

    works = [request.body for request in provider.requests if request.text.startswith("works")]
    assert works[1]["messages"][1]["reasoning_content"] == "Look it up."
    assert works[0]["tools"][0]["function"] == {
        "name": "weekday",
        "description": "Names a date's day.",
        "parameters": {
            "type": "object",
            "properties": {"day": {"type": "string", "format": "date"}, "schema": {"type": "string", "default": "%A"}},
            "required": ["day"],
            "additionalProperties": False,
        },
    }


def test_the_loop_speaks_the_responses_api(project, provider):
    project.write("tools.py", TOOLS)
    call = {"type": "function_call", "call_id": "c1", "name": "weekday", "arguments": '{"day": "2024-02-29"}'}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]}
    done = {"type": "message", "content": [{"type": "output_text", "text": "A Thursday."}]}
    provider.reply = lambda request: {"output": [done] if request.body["input"][1:] else [thought, call | {"id": "f"}]}
    project.run([{"query": "Day?"}], models={"agent": {"model": "agent", "api": "responses"}}, target=AGENT)
    first, second = (request.body for request in provider.requests)
    assert [(tool["name"], tool["strict"]) for tool in first["tools"]] == [("weekday", False), ("fetch", False)]
    assert second["input"][1:] == [call, {"type": "function_call_output", "call_id": "c1", "output": "Thursday"}]
    [row] = project.export()
    assert (row["response"], row["target"]["reasoning"]) == ("A Thursday.", "Look it up.")


def test_tools_that_are_only_described_are_offered_and_their_calls_recorded(project, provider):
    tool = {"name": "geo.area", "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}}}
    provider.reply = lambda request: calling("geo_area", {"type": float(request.text)})
    expected = [{"geo.area": {"type": [1, 2], "unit": ["m", ""]}}]
    project.run(
        [{"query": query, "tools": [tool], "expected_tool_calls": expected} for query in ("2", "3")],
        target={"model": "agent"},
        evaluators=["tool_called", "tool_call_args"],
    )
    assert len(provider.requests) == 2
    sent = provider.requests[0].body["tools"][0]["function"]
    assert (sent["name"], sent["parameters"]) == (
        "geo_area",
        {"type": "object", "properties": {"type": {"type": "number"}}},
    )
    scores = [
        (row["metrics"]["tool_called"]["value"], row["metrics"]["tool_call_args"]["value"]) for row in project.export()
    ]
    assert scores == [(True, True), (True, False)]


def test_names_that_would_collide_once_sent_stay_apart():
    names = ["a.b", "a_b", "a b", "x" * 70, "x" * 71, "x" * 72]
    toolset = Toolset([ToolDefinition(name=name) for name in names])
    sent = [tool["function"]["name"] for tool in toolset.add_to({})["tools"]]
    assert (len(set(sent)), sent[1], max(map(len, sent))) == (6, "a_b", 64)
    back = toolset.as_defined(Message({"tool_calls": [{"function": {"name": name}} for name in sent]}))
    assert [call.name for call in back.tool_calls] == names


@pytest.mark.parametrize(
    ("expected", "arguments", "met"),
    [
        ("f", None, True),
        ("g", {}, False),
        ({"name": "f", "arguments": {"n": 1}}, {"n": 1.0, "extra": 2}, True),
        ({"name": "f", "arguments": {"n": 1}}, {"n": True}, False),
        ({"name": "f", "arguments": {"n": None}}, {}, False),
        ({"name": "f", "args": {"n": 1}}, {"n": 2}, False),
        ('[{"function": {"name": "f", "arguments": "{\\"n\\": 1}"}}]', None, False),
        ({"name": "f", "one_of": {"n": [1, 2]}}, {}, False),
        ({"f": {"where": [{"city": ["Oslo", "OSL"], "zip": [""]}]}}, {"where": {"city": "OSL"}}, True),
        ({"f": {"where": [[{"city": ["Oslo"]}]]}}, {"where": [{"city": "Rome"}]}, False),
    ],
)
def test_an_expected_call_is_met_by_the_arguments_that_it_names(expected, arguments, met):
    [call] = Contexts.of({"expected_tool_calls": expected}).expected_tool_calls
    assert call.matches(ToolCall.parse({"name": "f", "arguments": arguments if arguments is not None else "{"})) is met
