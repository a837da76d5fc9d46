"""The course of an agent's calls against the expected one, and the mistakes that would let it pass."""

import json
import random
from itertools import combinations, permutations

import pytest

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import ToolCall
from evalfleet_shared.records.tools import ExpectedCall
from evalfleet_worker.evaluators.checks.call_matching import CallComparison

MATCHES = ("exact", "in_order", "unordered", "superset", "subset")


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "same", "function": each} for each in calls]}


def says(role, text):
    return {"role": role, "content": text}


def results(project, key="trajectory"):
    return {row["example_id"]: row["metrics"][key] for row in project.export()}


def outcomes(project, key="trajectory"):
    return {name: result["outcome"] for name, result in results(project, key).items()}


def by_brute_force(match, rule, expected, calls, given):
    def meets(want, made):
        has_them = want["arguments"].items() <= made["arguments"].items()
        fits = {"ignore": True, "at_least": has_them, "exact": want["arguments"] == made["arguments"]}
        return want["name"] == made["name"] and fits[rule]

    own = set(range(given, len(calls)))
    if match == "subset":
        return any(all(map(meets, chosen, calls[given:])) for chosen in permutations(expected, len(own)))
    choose = combinations if match in ("exact", "in_order") else permutations
    return any(
        all(map(meets, expected, (calls[index] for index in chosen)))
        and (match in ("in_order", "superset") or own <= set(chosen))
        for chosen in choose(range(len(calls)), len(expected))
    )


def test_every_way_of_matching_agrees_with_brute_force():
    chance, seen = random.Random(14), set()

    def some_calls(share_of_arguments):
        return [
            call(chance.choice("ffg"), **{key: 1 for key in "ab" if chance.random() < share_of_arguments})
            for _ in range(chance.randint(0, 4))
        ]

    for _ in range(3000):
        expected, calls = some_calls(0.35), some_calls(0.65)
        rule, given = chance.choice(["at_least", "exact", "ignore"]), min(chance.choice([0, 0, 1, 2]), len(calls))
        parsed = list(map(ExpectedCall.model_validate, expected)), list(map(ToolCall.parse, calls))
        for match in MATCHES:
            passes = CallComparison(*parsed, rule, given).first_difference(match) is None
            assert passes == by_brute_force(match, rule, expected, calls, given), (match, rule, expected, calls, given)
            seen.add((match, rule, passes))
    assert len(seen) == len(MATCHES) * 3 * 2


OSLO, FIND = call("book", city="Oslo"), call("find")
DIFFERS = "Call {} (book) differs from expected call 1"


@pytest.mark.parametrize(
    ("options", "expected", "made", "reason"),
    [
        ({}, [OSLO], [FIND, call("book", city="Rome")], DIFFERS.format(2) + ' in city: expected "Oslo", given "Rome".'),
        ({}, [call("book", n=1)], [call("book", n="1")], DIFFERS.format(1) + ' in n: expected 1, given "1".'),
        ({}, [call("book", n=None)], [call("book")], DIFFERS.format(1) + " in n: expected null, given nothing."),
        (
            {},
            [call("book", n=1, legs=[{"day": 1}, {"day": 2}])],
            [call("book", n=2), call("book", n=1, legs=[{"day": 1}, {"day": 3}])],
            DIFFERS.format(2) + " in legs.1.day: expected 2, given 3.",
        ),
        (
            {},
            [call("book", note="x" * 500 + "a")],
            [call("book", note="x" * 500 + "b")],
            DIFFERS.format(1) + f' in note: expected "…{"x" * 20}a", given "…{"x" * 20}b".',
        ),
        ({}, [{"book": {"n": [1, 2]}}], [call("book", n=3)], DIFFERS.format(1) + " in n: expected 1 or 2, given 3."),
        ({"arguments": "exact"}, ["book"], [OSLO], DIFFERS.format(1) + ' in city: expected nothing, given "Oslo".'),
        (
            {},
            ["book"],
            [{"name": "book", "arguments": "{city"}],
            DIFFERS.format(1) + ': its arguments are not a JSON object, but "{city".',
        ),
        ({}, [FIND, OSLO], [FIND], 'Expected call 2 (book with {"city": "Oslo"}) is not made.'),
        ({}, [FIND, FIND], [FIND], "Expected call 2 (find) is not made again."),
        ({}, [FIND, OSLO], [OSLO, FIND], "Expected call 2 (book) is out of order: it should follow call 2 (find)."),
        ({"match": "exact"}, [FIND, OSLO], [OSLO, FIND], "Call 1 is book, where find is expected."),
        ({"match": "exact"}, [], [FIND], "Call 1 (find) is not expected."),
        ({"match": "unordered"}, [FIND], [FIND, FIND], "Call 2 (find) is not expected again."),
        ({"match": "subset"}, [OSLO], [call("book")], DIFFERS.format(1) + ' in city: expected "Oslo", given nothing.'),
        ({"never": [" book "]}, [FIND], [FIND, OSLO], "Call 2 is book, which must never be called."),
    ],
)
def test_the_reason_is_the_first_difference(score, options, expected, made, reason):
    result = score("trajectory", Answer(messages=[calling(*made)]), options, expected_tool_calls=expected)
    assert (result.value, result.reason) == (False, reason)


def test_it_scores_the_whole_conversation_and_blames_no_call_that_came_with_the_query(project):
    first = [says("user", "Book."), calling(OSLO), says("tool", "ok"), says("assistant", "Done."), says("user", "Bye.")]
    rows = [
        {"id": "ends with the user", "said": first},
        {"id": "ends with a refusal", "said": [*first, {"role": "assistant", "refusal": "No."}]},
        {"id": "was given", "query": first, "said": "Bye."},
        {"id": "never spoke", "said": [says("user", "Book."), says("assistant", ""), says("user", "Hello?")]},
    ]
    evaluators = [
        {"trajectory": {"match": "exact"}},
        {"trajectory": {"key": "last", "scope": "answer"}},
        {"trajectory": {"key": "no_booking", "never": ["book"], "match": None}},
    ]
    project.run([row | {"expected_tool_calls": [OSLO]} for row in rows], evaluators=evaluators)
    assert list(outcomes(project).values()) == ["passed", "passed", "passed", "failed"]
    assert set(outcomes(project, "last").values()) == {"failed"}
    assert list(outcomes(project, "no_booking").values()) == ["failed", "failed", "passed", "failed"]


@pytest.mark.parametrize("query", [{}, {"query": "messages"}])
@pytest.mark.parametrize("split", ["last_turn", "full", "per_turn"])
def test_a_recorded_call_in_an_earlier_turn_is_the_target_s(project, split, query):
    first = [says("user", "Book."), calling(OSLO), says("tool", "ok"), says("assistant", "Done."), says("user", "Bye.")]
    rows = [{"id": "a", "messages": [*first, says("assistant", "Bye.")]}, {"id": "b", "messages": first}]
    rows = [row | {"system": "You book flights for the user.", "expected_tool_calls": [OSLO]} for row in rows]
    evaluators = [{"trajectory": {"never": ["book"], "match": None}}, {"trajectory": {"key": "made"}}]
    summary = project.run(rows, target={"column": "messages"}, split=split, evaluators=evaluators, **query).json
    blamed = [name for name, result in results(project).items() if "must never be called" in result["reason"]]
    assert blamed == (["a#1", "b#1"] if split == "per_turn" else ["a", "b"])
    assert summary["metrics"]["made"]["pass_rate"] == (3 / 4 if split == "per_turn" else 1)
    warnings = " ".join(summary["warnings"])
    assert ("In 1 item, the answer is empty because the conversation ends" in warnings) == (split != "full")
    assert ("all of its row's expected calls" in warnings) == (split == "per_turn")


def test_calls_in_a_form_that_is_not_read_do_not_pass_as_no_call(project):
    refund, found = call("refund", order=1), [says("user", "Hi."), calling(FIND), says("tool", "ok")]
    later = [says("user", "Thanks."), says("assistant", "Bye.")]
    answers = {
        "as text in an earlier turn": [*found, says("assistant", f"<tool_call>{json.dumps(refund)}"), *later],
        "in another field": [*found, says("assistant", "Done.") | {"toolInvocations": [refund]}, *later],
        "beside the answer": {"answer": "Done.", "intermediate_steps": [[refund, "ok"]]},
        "nested": {"answer": "Done.", "data": {"tool_calls": [refund]}},
        "in a list": {"answer": "Done.", "steps": [{"toolCalls": [{"toolName": "refund", "args": {}}]}]},
        "in nested messages": {"answer": "Done.", "data": {"messages": [calling(refund)]}},
        "in a raw reply": {"answer": "Done.", "raw": {"choices": [{"message": calling(refund)}]}},
        "beside a call that is read": {"answer": "Done.", "tool_calls": [FIND], "data": {"tool_calls": [refund]}},
        "as names beside one": {"answer": "Done.", "tool_calls": [FIND], "data": {"tools_used": "find, refund"}},
        "as code beside one": {"answer": "Done.", "tool_calls": [FIND], "intermediate_steps": ["refund(order=1)"]},
        "as a typed block": {"answer": "Done.", "raw": [{"type": "tool_use", "name": "refund", "input": {}}]},
        "as a typed part": {"answer": "Done.", "log": [{"parts": [{"part_kind": "tool-call", "tool_name": "refund"}]}]},
        "as the answer": [refund],
        "only a result": [says("user", "Hi."), says("tool", "refunded"), says("assistant", "Done.")],
        "respelt": [calling(call("shop.Refund"))],
    }
    texts = ["find -> refund", "- find\n- refund", "Action: refund\nAction Input: 1", "refund: 1", "Called refund."]
    beside = [{"tools_used": text} for text in (*texts, "shop.Refund", "[(AgentAction(tool='refund'), 'ok')]")]
    beside += [
        {"steps": [{"type": "tool_call", **inner}]} for inner in ({"tool_calls": [refund]}, {"toolCall": refund})
    ]
    beside.append({"intermediate_steps": [{"type": "step", "tool_call": refund}]})
    answers |= {f"beside {n}": {"answer": "Done.", "tool_calls": [FIND], **each} for n, each in enumerate(beside)}
    search = call("search", words="refund")
    harmless = {
        "none": "No.",
        "prose": {"answer": "No.", "tool_calls": [FIND], "intermediate_steps": ["Read the policy on refunds"]},
        "part of a name": {"answer": "No.", "tool_calls": [call("Search refund policy")]},
        "part of a bare name": {"answer": "No.", "tool_calls": ["Search refund policy"]},
        "in JSON": {"answer": "No.", "tool_calls": [search], "intermediate_steps": [json.dumps(search)]},
        "a setting": {"answer": "No.", "request": {"function_call": "auto"}},
        "a count of none": {"answer": "No.", "usage": {"tool_calls": {"total": 0}}},
        "an argument": {"answer": "No.", "tool_calls": [search], "raw": {"choices": [{"message": calling(search)}]}},
    }
    rows = [{"id": name, "query": "Hi.", "said": said} for name, said in (answers | harmless).items()]
    given = [says("user", "Refund it."), calling(refund), says("tool", "ok"), says("user", "Thanks.")]
    rows.append({"id": "given", "query": given, "said": {"messages": [*given, says("assistant", "Bye.")]}})
    rows.append({"id": "again", "query": given, "said": answers["in a list"]})
    project.run(rows, evaluators=[{"trajectory": {"never": ["refund"]}}])
    errored, passed = dict.fromkeys([*answers, "again"], "errored"), dict.fromkeys([*harmless, "given"], "passed")
    assert outcomes(project) == errored | passed


def test_an_agent_that_hides_its_calls_is_errored_or_warned_of(project):
    code = """
        from evalfleet import traceable

        @traceable(run_type="tool")
        def refund():
            return "refunded"

        def agent(inputs):
            return refund() if inputs["query"] == "traced" else "refunded"

        def partly(inputs):
            if inputs["how"] == "steps":
                return {"answer": "Done.", "intermediate_steps": [["refund", "ok"]]}
            return {"answer": refund(), "tool_calls": ["find"] if inputs["how"] == "beside" else []}
    """
    project.write("shop.py", code)
    rows = [{"id": name, "query": name, "tools": ["refund"]} for name in ("traced", "plain")]
    summary = project.run(rows, target={"function": "shop:agent"}, evaluators=[{"trajectory": {"never": ["refund"]}}])
    assert "only in its trace" in results(project)["traced"]["reason"]
    assert any("No answer has a tool call" in warning for warning in summary.json["warnings"])

    query = [says("user", "Hi."), calling(FIND), says("tool", "ok"), says("user", "Refund it.")]
    rows = [{"id": how, "how": how, "query": query} for how in ("steps", "beside", "traced")]
    evaluators = [{"trajectory": {"never": ["refund"]}}, {"trajectory": {"key": "other", "never": ["delete"]}}]
    project.run(rows, target={"function": "shop:partly"}, evaluators=evaluators)
    assert list(outcomes(project).values()) == ["errored"] * 3
    assert list(outcomes(project, "other").values()) == ["errored", "passed", "errored"]


def test_a_blank_cell_is_errored_beside_never_and_an_empty_list_is_warned_of(project):
    said = json.dumps([calling(FIND)]).replace('"', '""')
    cells = {"names": " find ", "python": "\"[{'name': 'book'}]\"", "blank": "", "empty": "[]"}
    lines = [f'{name},Hi.,"{said}",{cell}' for name, cell in cells.items()]
    project.write("cases.csv", "\r\n".join(["\ufeffid,query,said,expected_tool_calls", *lines]).encode())
    summary = project.run([], dataset="cases.csv", evaluators=[{"trajectory": {"never": ["book"]}}]).json
    assert outcomes(project) == {"names": "passed", "python": "failed", "blank": "errored", "empty": "passed"}
    assert any("no call is expected in 1 row," in warning for warning in summary["warnings"])


def test_a_misspelt_tool_under_never_is_refused_or_warned_of(project, provider):
    project.write("shop.py", "def refund(order: int): ...\n")
    rows, model = [{"query": "Hi.", "said": [calling(call("refund"))]}], {"model": "m", "tools": ["shop:refund"]}

    def run(name, **keys):
        return project.run(rows, evaluators=[{"trajectory": {"never": [name]}}], **keys)

    listed = {"tools": {"value": ["refund", "find"]}}
    for outcome in (run("refnud", target=model), run("shop:refund", target=model), run("Refund", contexts=listed)):
        assert (outcome.code, "Did you mean 'refund'?" in outcome.stderr) == (2, True)
    assert not provider.requests
    assert "Did you mean 'refund'?" in run("refnud").json["warnings"][0]
    assert "not among the target's tools" in run("delete", contexts=listed).json["warnings"][0]
    assert run("refund").json["warnings"] == run("find", contexts=listed).json["warnings"] == []
    rows[0]["said"] = {"answer": "Done.", "tool_calls": ["refund"], "offered": ["refund", "find"]}
    run("refnud", contexts={"tools": {"output": "offered"}})
    assert [result["reason"] for result in results(project).values()] == [
        "`never` names 'refnud', but the tool is called 'refund'"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (None, "needs the context 'expected_tool_calls'"),
        ({"never": ["refund"], "match": "exact"}, "needs the context 'expected_tool_calls'"),
        ({"never": []}, "at least 1 item"),
        ({"match": None}, "it needs `never`"),
        ({"match": "strict"}, "'in_order'"),
    ],
)
def test_options_that_would_check_nothing_are_refused(project, options, message):
    outcome = project.run([{"query": "Hi.", "said": "Hello."}], evaluators=[{"trajectory": options}])
    assert (outcome.code, message in outcome.stderr) == (2, True), outcome.stderr
