"""What the judge of a whole conversation is shown, and when it is asked."""

import json

import pytest

GOAL = {"evaluators": ["goal_completion"], "judge": "judge"}


def says(role, text):
    return {"role": role, "content": text}


CONVERSATION = [
    says("user", "FIRST-REQUEST"),
    {"role": "assistant", "tool_calls": [{"name": "cancel", "arguments": {"order": "THE-ARGUMENT"}}]},
    says("tool", "THE-RESULT"),
    says("assistant", "THE-CLAIM"),
    says("user", "LAST-WORDS"),
]


def judging(provider, achieved=True):
    verdict = json.dumps({"reasoning": "Because.", "score": achieved})
    provider.reply = lambda request: verdict if request.body["model"] == "judge" else "Noted."


def test_it_sees_every_turn_and_a_blank_last_turn_decides_nothing(project, provider):
    judging(provider)
    rows = [
        {"id": "ends with the user", "said": CONVERSATION},
        {"id": "ends blank", "said": [*CONVERSATION, says("assistant", " ")]},
        {"id": "ends with a refusal", "said": [*CONVERSATION, {"role": "assistant", "refusal": "No."}]},
        {"id": "never spoke", "said": [says("user", "Hi."), says("assistant", ""), says("user", "Hello?")]},
        {"id": "was given it all", "query": CONVERSATION, "said": ""},
        {"id": "no goal", "said": CONVERSATION, "goal": " "},
        {"id": "unread calls", "query": "Hi.", "said": {"answer": "Done.", "intermediate_steps": [["cancel", "no"]]}},
    ]
    project.run([{"goal": "THE-GOAL"} | row for row in rows], **GOAL)
    outcomes = [row["metrics"]["goal_completion"]["outcome"] for row in project.export()]
    assert outcomes == ["passed"] * 3 + ["failed"] * 2 + ["errored"] * 2
    assert len(provider.requests) == 3
    for request in provider.requests:
        instructions, shown = (message["content"] for message in request.body["messages"])
        marks = ["THE-GOAL", "FIRST-REQUEST", "THE-ARGUMENT", "THE-RESULT", "THE-CLAIM", "LAST-WORDS"]
        assert sorted(marks, key=shown.index) == marks
        assert "THE-" not in instructions


def test_the_goal_is_the_context_or_else_the_simulated_user_s_instructions(project, provider):
    judging(provider)
    rows = [{"id": "told", "wish": "FIRST-WISH"}, {"id": "bound", "wish": "SECOND-WISH", "goal": "THE-GOAL"}]
    user = {"model": "user", "instructions": "Ask for {{ wish }}.", "max_turns": 2}
    project.run(rows, target={"model": "agent"}, user=user, judge="judge", evaluators=["non_empty"])
    project.write("again.yaml", "{judge: judge, evaluators: [goal_completion]}")
    assert project.cli("rescore", "trial", "again.yaml", "--json").json["metrics"]["goal_completion"]["pass_rate"] == 1
    bound, told = sorted((request.text for request in provider.requests_to("judge")), key=lambda text: "WISH" in text)
    assert ("Ask for FIRST-WISH." in told, "THE-GOAL" in bound, "WISH" in bound) == (True, True, False)
    assert (told.count("Noted."), "stopped before the user had ended it" in told) == (4, True)


@pytest.mark.parametrize("query", ["Cancel 7.", CONVERSATION])
def test_it_sees_the_tool_calls_that_are_only_in_the_trace(project, provider, query):
    judging(provider, achieved=False)
    code = """
        from evalfleet import traceable

        @traceable(run_type="tool")
        def cancel(order):
            return "THE-TRACED"

        def agent(inputs):
            cancel(7)
            return "It is cancelled."
    """
    project.write("shop.py", code)
    summary = project.run([{"query": query, "goal": "7 is cancelled."}], target={"function": "shop:agent"}, **GOAL)
    assert summary.json["metrics"]["goal_completion"]["pass_rate"] == 0
    assert "THE-TRACED" in provider.requests[0].text


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        ({}, {}, "needs the context 'goal'"),
        ({"goal": ""}, {}, "needs the context 'goal'"),
        ({"goal": "Cancel it."}, {"split": "per_turn"}, "judges a whole conversation"),
    ],
)
def test_it_is_refused_without_a_goal_or_a_whole_conversation(project, provider, row, keys, message):
    outcome = project.run([{"said": CONVERSATION} | row], **GOAL, **keys)
    assert (outcome.code, message in outcome.stderr, provider.requests) == (2, True, [])
