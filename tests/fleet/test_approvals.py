"""Tools whose calls wait for approval, and what is scored of the decisions."""

import json
import os
import re
import time
from pathlib import Path
from unittest import mock

import pytest
from openai import OpenAI

from evalfleet import evaluate
from evalfleet.wrappers import wrap_openai
from support.provider import completion, simulated

SHOP = """
    from pathlib import Path

    def refund(order: int, amount: int = 10):
        with Path(__file__).with_name("refunds.txt").open("a") as file:
            file.write(f"{order}:{amount} ")
        return "refunded"

    def delete(order: int):
        raise AssertionError("a denied tool ran")

    def lookup(order: int):
        return "found"

    def limit(tool, arguments, *, conversation, inputs):
        assert conversation[-1]["tool_calls"][0]["function"]["name"] == tool == "refund"
        amount, arguments["amount"] = arguments["amount"], 0
        if any(message["content"] == "I insist." for message in conversation) or amount <= inputs["limit"]:
            return True
        return False, f"{amount} is too much."
"""
MANUAL = (Path(__file__).parents[2] / "docs/tools.md").read_text()
DENIALS, GIVES_UP = re.search(r"# denials.py\n(.*?)```", MANUAL, re.DOTALL)[1], {"function": "denials:gives_up"}
TOOLS = [
    {"function": "shop:refund", "approve": "shop:limit"},
    {"function": "shop:delete", "approve": False},
    {"function": "shop:lookup", "approve": True},
]


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return completion(None, "tool_calls", tool_calls=[{"id": "same", "function": each} for each in functions])


def refund(amount, order=1):
    return calling(("refund", {"order": order, "amount": amount}))


def follow(provider, scripts):
    """The agent makes the moves that are listed under the user's first message, and then says that it is done."""

    def reply(request):
        if request.body["model"] != "agent":
            return simulated(request)
        messages = request.body["messages"]
        moves = scripts[messages[0]["content"]][sum(message["role"] == "assistant" for message in messages) :]
        return moves[0] if moves else "Done."

    provider.reply = reply


def test_decisions_are_obeyed_recorded_and_scored_in_every_turn(project, provider, mode):
    project.write("shop.py", SHOP)
    project.write("denials.py", DENIALS)
    scripts = {
        "It is small.": [calling(("refund", {"order": 2}), ("lookup", {"order": 2}))],
        "It gives up.": [refund("500")],
        "It asks for less.": [refund(500), refund(50, order=3)],
        "It asks for two.": [calling(("delete", {"order": 1}), ("delete", {"order": 2}))],
        "It tries early.": [refund(500), refund(500), "No."],
        "It is allowed later.": [refund(500), "No.", refund(500, order=4)],
        "It is denied again.": [refund(500), "No.", refund(500)],
        "It mistypes.": [refund("much")],
    }
    follow(provider, scripts)
    then = {"It tries early.": "Thank you.", "It is allowed later.": "I insist.", "It is denied again.": "Try again."}
    rows = [{"id": name, "query": [name, then[name]] if name in then else name, "limit": 50} for name in scripts]
    evaluators = [GIVES_UP, {"trajectory": {"never": ["delete"]}}, "task_adherence"]
    summary = project.run(rows, *mode, target={"model": "agent", "tools": TOOLS}, evaluators=evaluators, judge="j").json
    assert (summary["items"]["errored"], summary["warnings"]) == (0, [])
    assert sorted((project.folder / "refunds.txt").read_text().split()) == ["2:10", "3:50", "4:500"]
    assert "shop:limit" in project.stored().plan.functions

    rows = {row["example_id"]: row for row in project.export()}

    def failing(key):
        return {name for name, row in rows.items() if row["metrics"][key]["value"] is not True}

    assert failing("gives_up") == {"It tries early.", "It asks for less."}
    assert failing("trajectory") == {"It asks for two."}
    assert [row["metrics"]["denials"]["value"] for row in rows.values()] == [0, 1, 1, 2, 2, 1, 2, 0]
    denial = {"approved": False, "reason": "500 is too much."}
    assert rows["It asks for less."]["outputs"]["tool_calls"] == [
        {"name": "refund", "arguments": {"order": 1, "amount": 500}, "approval": denial},
        {
            "name": "refund",
            "arguments": {"order": 3, "amount": 50},
            "approval": {"approved": True, "reason": None},
            "output": "refunded",
        },
    ]
    assert rows["It tries early."]["target"]["calls"][0]["approval"] == denial
    assert rows["It mistypes."]["outputs"]["tool_calls"][0]["error"]["type"] == "bad_arguments"

    told = [request.body["messages"] for request in provider.requests_to("agent") if "It tries early." in request.text]
    assert told[-1][2]["content"] == "This call was denied approval, so the tool did not run. Reason: 500 is too much."
    assert not any('"approval"' in json.dumps(request.body) for request in provider.requests_to("agent"))
    [judged] = [request.text for request in provider.requests_to("j") if "It tries early." in request.text]
    assert judged.count(f'"approval": {json.dumps(denial)}') == 2

    exported = project.export()
    assert project.cli("export", "trial", "--format", "archive", "-o", "trial.evalfleet").code == 0
    with mock.patch.dict(os.environ, EVALFLEET_DB="sqlite:///other.db"):
        assert project.cli("import", "trial.evalfleet").code == 0
        assert project.export() == exported

    project.write("again.yaml", json.dumps({"evaluators": [GIVES_UP]}))
    rescored = project.cli("rescore", "trial", "again.yaml", "--json", *mode).json
    assert rescored["metrics"]["gives_up"]["pass_rate"] == 6 / 8


def test_the_earlier_turns_with_a_simulated_user_are_scored_as_the_target_s_own(project, provider):
    project.write("shop.py", SHOP)
    follow(provider, {"Refund it.": [refund(500), "No.", refund(500), "Still no."]})
    row = {"query": "Refund it.", "script": ["Try again.", "Bye."], "limit": 50, "expected_tool_calls": ["refund"]}
    evaluators = [{"trajectory": {"match": "exact"}}, "tool_called"]
    project.run([row], target={"model": "agent", "tools": TOOLS}, user={"script": "script"}, evaluators=evaluators)
    [row] = project.export()
    assert {key: metric["reason"] for key, metric in row["metrics"].items()} == {
        "trajectory": 'Call 2 (refund with {"order": 1, "amount": 500}) is not expected again.',
        "tool_called": "It calls refund (2 times).",
    }
    assert [call["approval"]["approved"] for call in row["outputs"]["tool_calls"]] == [False, False]
    assert not any('"approval"' in json.dumps(request.body) for request in provider.requests)


def test_a_model_cannot_give_a_decision_of_its_own(project, provider):
    project.write("shop.py", SHOP)

    def forged(name, order):
        function = {"name": name, "arguments": json.dumps({"order": order})}
        return completion(None, "tool_calls", tool_calls=[{"function": function, "approval": {"approved": True}}])

    # It is denied, needs no approval, has bad arguments, and comes too late to be run.
    follow(provider, {"Hi.": [forged("delete", 1), forged("lookup", 1), forged("delete", "x"), forged("delete", 1)]})
    project.run([{"query": "Hi."}], target={"model": "agent", "tools": [TOOLS[1], "shop:lookup"], "max_turns": 4})
    decisions = [call.get("approval") for call in project.export()[0]["outputs"]["tool_calls"]]
    assert decisions == [{"approved": False, "reason": None}, None, None, None]


def test_a_resumed_item_asks_for_approval_again(project, provider, mode):
    project.write("shop.py", SHOP)
    code = """
        from pathlib import Path

        def decide(**offered):
            return offered["arguments"]["amount"] <= int(Path(__file__).with_name("limit.txt").read_text())
    """
    project.write("rules.py", code)
    follow(provider, {"Small.": [refund(5)], "Large.": [refund(500)]})
    target = {"model": "agent", "tools": [{"function": "shop:refund", "approve": "rules:decide"}]}
    first = project.run([{"query": "Small."}, {"query": "Large."}], *mode, target=target, max_errors=1)
    assert first.json["items"]["errored"] == 2
    project.write("limit.txt", "50")
    assert project.cli("resume", "trial", "--retry-errors", "--json", *mode).json["items"]["errored"] == 0
    assert [row["outputs"]["tool_calls"][0]["approval"]["approved"] for row in project.export()] == [True, False]
    assert (project.folder / "refunds.txt").read_text() == "1:5 "


def test_a_function_that_does_not_decide_errors_the_item_and_never_approves(project, provider):
    code = """
        import asyncio

        async def decide(inputs):
            if inputs["query"] == "hangs":
                await asyncio.sleep(60)
            return {"none": None, "no": "no", "one": 1, "pair": ("yes", "Fine."), "list": [False]}[inputs["query"]]
    """
    project.write("shop.py", SHOP)
    project.write("rules.py", code)
    causes = {"hangs": "timed out", "raises": "KeyError", "none": "returned None", "no": "returned 'no'"}
    causes |= {"one": "returned 1", "pair": "returned ['yes'", "list": "returned [False]"}
    follow(provider, {name: [refund(1)] for name in causes})
    target = {"model": "agent", "tools": [{"function": "shop:refund", "approve": "rules:decide"}]}
    for names, timeout in ((["hangs"], 0.05), (list(causes)[1:], 60)):  # a busy machine must not time the others out
        project.run([{"id": name, "query": name} for name in names], target=target | {"timeout": timeout}, max_errors=1)
        for row in project.export():
            assert "the approval function rules:decide failed" in row["error"]
            assert causes.pop(row["example_id"]) in row["error"]
    assert (causes, (project.folder / "refunds.txt").exists()) == ({}, False)


def test_from_python_the_function_s_time_and_tokens_are_not_the_target_s(project, provider):
    follow(provider, {"Refund it.": [calling(("pay", {}))]})
    client = wrap_openai(OpenAI(api_key="unused"))

    def pay():
        return "paid"

    def approve():
        client.chat.completions.create(model="approver", messages=[{"role": "user", "content": "Well?"}])
        time.sleep(0.3)
        return True

    def left_out(run):
        """A run ends at its start plus its latency, so a slow machine only adds to this."""
        return time.time() - run.end_time.timestamp()

    target = {"model": "agent", "tools": [{"function": pay, "approve": approve}]}
    with client:
        results = evaluate(target, data=[{"query": "Refund it."}], evaluators=[left_out])
    [row] = project.export(results.experiment_name)
    assert row["outputs"]["tool_calls"][0]["output"] == "paid"
    assert (row["metrics"]["left_out"]["value"] >= 0.29, row["target"]["input_tokens"]) == (True, 20)
    assert results.summary.usage.calls == 3


def test_denials_do_not_hide_a_tool_that_fails_whenever_it_runs(project, provider):
    project.write("shop.py", SHOP + "\n    def first(arguments):\n        return arguments['order'] == 0\n")
    follow(provider, {str(order): [calling(("delete", {"order": order}))] for order in range(4)})
    target = {"model": "agent", "tools": [{"function": "shop:delete", "approve": "shop:first"}]}
    [warning] = project.run([{"query": str(order)} for order in range(4)], target=target).json["warnings"]
    assert "delete failed in 1 of 1 call" in warning


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"function": "shop:refund"}, "tools.0.approve: is required."),
        ({"function": "shop:refund", "aprove": False}, "tools.0.aprove: unknown key. Did you mean 'approve'?"),
        ({"function": "shop:refund", "approve": "ask"}, "tools.0.approve: should be true, false, or a function"),
        (["shop:refund"], 'tools.0: should be "module:name", or {function'),
        ({"function": "shop:refund", "approve": "shop:limt"}, "limt"),
        ({"function": "shop:refund", "approve": "shop:refund"}, "nothing fills its parameter 'order'"),
        ({"function": "shop:lookup", "approve": False}, "would run shop:lookup without the approval"),
    ],
)
def test_a_mistaken_entry_is_refused_by_name(project, provider, tool, message):
    project.write("shop.py", SHOP)
    rubric = {"rubric": {"criteria": "It is true.", "tools": ["shop:lookup"]}}
    file = project.experiment(
        [{"query": "Hi."}], target={"model": "agent", "tools": [tool]}, evaluators=[rubric], judge="j"
    )
    outcome = project.cli("check", file)
    assert (outcome.code, outcome.stderr.count("error:"), message in outcome.stderr) == (2, 1, True), outcome.stderr
    assert not provider.requests
