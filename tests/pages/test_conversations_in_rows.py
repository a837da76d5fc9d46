"""How a row shows a conversation, its tools, and the dataset's other columns."""

import json
import re

import pytest
from playwright.sync_api import expect

from evalfleet_collector.present import transcripts
from evalfleet_collector.present.turns import Gap, Turn, abridged_turns, turns_of
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.texts import unescaped
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.examples import Example
from pages.rows_views import both_views, fits_a_phone


def says(role, text):
    return {"role": role, "content": text}


def calls(*named, **arguments):
    """Takes each call as NAME or NAME#ID."""
    parts = (each.partition("#") for each in named)
    made = [{"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}} for name, _, id in parts]
    return {"role": "assistant", "tool_calls": made}


def result(text, id=None, **more):
    return {"role": "tool", "content": text, "tool_call_id": id, **more}


def test_a_long_recorded_conversation_shows_its_query_its_end_and_each_result_under_its_call(project, site, page):
    said = [says("system", "Be brief."), says("user", "Will it rain?")]
    for n in range(60):
        said += [calls("sky#a", "wind#b", city="北京"), result(f"wind {n}", "b"), result(json.dumps([f"晴 {n}"]), "a")]
    said.append(says("assistant", "Let me see. " * 500 + "No rain today."))
    assert project.run([{"id": "long", "said": said}], evaluators=["non_empty"]).code == 0
    for view in both_views(project, site, page):
        expect(view.rows.locator("[data-label=Query]")).to_have_text("Will it rain?")
        detail = view.open("long")
        expect(detail.locator(".assistant").last).to_contain_text("No rain today.")
        expect(detail.locator(".gap")).to_have_text("21 turns left out")
        assert [each.split() for each in detail.locator(".tool-call").all_inner_texts()[-2:]] == [
            ['sky({"city":', '"北京"})', "result", '["晴', '59"]'],
            ['wind({"city":', '"北京"})', "result", "wind", "59"],
        ]
        assert "\\u" not in detail.text_content()
        assert fits_a_phone(page)
    detail.get_by_role("link", name="Open this row in full").click()
    expect(page.locator(".tool-call .result")).to_have_count(120)

    brief, full = (" ".join(project.cli("rows", "trial", *more).stdout.split()) for more in ([], ["long"]))
    assert "query Will it rain?" in brief
    assert 'sky({"city": "北京"}) └ result ["晴 59"] tool call wind' in full
    assert "\\u" not in brief + full


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([calls("a#1", "b#2"), result("B", "2"), result("A", "1")], "a=A b=B"),
        ([calls("a#1", "b#1"), result("A", "1"), result("B", "1")], "a=A b=B"),
        ([calls("a#1"), calls("b#1"), result("B", "1")], "a= b=B"),
        ([calls("a#1"), calls("b#2"), result("A", "1"), result("B", "2")], "a=A b=B"),
        ([calls("a", "b"), result("A"), result("B")], "a=A b=B"),
        ([calls("a", "b"), result("B", name="b"), result("A", name="a")], "a=A b=B"),
        ([calls("a#1", "b#2"), result("B"), result("A", "1")], "a=A b=B"),
        ([calls("a#1"), result("X", "9")], "a= X"),
        ([calls("a#1"), result("A", "1"), result("X", "1")], "a=A X"),
        ([calls("a"), says("user", "U"), result("X")], "a= U X"),
    ],
)
def test_a_result_goes_under_its_own_call_or_stands_alone(messages, expected):
    shown = []
    for turn in turns_of(list(map(Message, messages))):
        shown += [f"{call.request.name}={call.result.text if call.result else ''}" for call in turn.calls] or [
            turn.text
        ]
    assert " ".join(shown) == expected


def test_the_scored_text_is_shown_though_calls_follow_it_or_the_messages_lack_it():
    silent = [Turn("assistant", "")] * 50
    shown = abridged_turns([*silent, Turn("assistant", "Scored."), *silent], 8)
    assert shown == [*silent[:2], Gap(48), Turn("assistant", "Scored."), Gap(44), *silent[:6]]
    answer = Answer(response="42", messages=[Message.of("assistant", "Thinking aloud.")])
    assert [turn.text for turn in transcripts.answered(ItemRow(0, 0, Example(id="a"), answer))][-1] == "42"


def test_a_list_shows_the_last_that_an_agent_said(project, client_for):
    steps = [{"role": "assistant", "content": f"Checking step {n}."} for n in range(30)]
    said = [{"role": "user", "content": "Where is it?"}, *steps, {"role": "assistant", "content": "It has shipped."}]
    project.run([{"said": said}], evaluators=["non_empty"])
    assert 'data-label="Answer">… It has shipped.<' in client_for().get("/experiments/trial/rows").text


def test_the_users_message_is_the_query_beside_a_column_that_was_left_over(project):
    said = [says("user", "Hello."), says("assistant", "Yes?"), says("user", "A refund?"), says("assistant", "No.")]
    project.run([{"id": "a", "topic": "billing", "said": said}], evaluators=["non_empty"])
    assert "query A refund?" in " ".join(project.cli("rows", "trial").stdout.split())


def test_only_the_escapes_of_json_are_undone():
    nested = json.dumps({"arguments": json.dumps({"city": "北京 🙂"})})
    assert json.loads(json.loads(unescaped(nested))["arguments"]) == {"city": "北京 🙂"}
    assert "北京 🙂" in unescaped(nested)
    assert unescaped('["\\u5317", "cut \\u4e') == '["北", "cut \\u4e'
    for text in ('Write "\\u5317" for it.', json.dumps(["C:\\u5317"]), '["\\u0000"]'):
        assert unescaped(text) == text


def test_texts_that_differ_only_by_their_escapes_are_told_apart(project, client_for):
    plain, escaped = '["é"]', '["\\u00e9"]'
    for id, said, reference in (("same", plain, plain), ("answer", escaped, plain), ("reference", plain, escaped)):
        rows = [{"id": "x", "query": "q", "said": said, "reference": reference}]
        project.run(rows, "--id", id, evaluators=["exact_match"])
        page = client_for().get(f"/experiments/{id}/rows/0").text
        for shown in (page, project.cli("rows", id).stdout, project.cli("rows", id, "x").stdout):
            assert "u00e9" not in shown
            assert re.findall(r"escapes in the (\w+)", shown) == ([] if id == "same" else [id])

    [compared] = project.cli("compare", "same", "answer", "--json").json["comparisons"]
    [worse] = compared["metrics"]["exact_match"]["regressions"]
    assert (worse["base_response"], worse["candidate_response"]) == (plain, escaped)
    assert escaped in project.cli("compare", "same", "answer").stdout


def test_json_in_the_terminal_has_letters_but_nothing_that_acts_on_it(project):
    said = "北京\x9b2J\u202e\u2028"
    project.run([{"query": "q", "said": said}], evaluators=["non_empty"])
    outcome = project.cli("rows", "trial", "--json")
    assert outcome.json["rows"][0]["response"] == said
    assert '"北京\\u009b2J\\u202e\\u2028"' in outcome.stdout


def test_no_column_is_hidden_by_its_value_and_no_score_is_rounded_across_its_threshold(project, site, page):
    project.write("checks.py", "def close(outputs):\n    return 0.4996\n")
    row = {"id": "3", "query": "q", "reference": "yes", "said": "no"}
    others = {"level": "3", "subject": "q", "expert": "yes", "rival": "no", "note": None}
    close = {"function": {"path": "checks:close", "metrics": {"close": {"threshold": 0.5}}}}
    project.run([row | others], evaluators=["exact_match", close])
    for view in both_views(project, site, page):
        detail = view.open("3")
        assert sorted(detail.locator("h3:text('Other columns') + dl dt").all_inner_texts()) == sorted(others)
        expect(view.rows.locator("summary .chip").last).to_have_text("✕ close 0.4996")
        expect(detail.locator(".score").last).to_contain_text("✕ 0.4996 passes at 0.5")
    assert "close is 0.4996" in project.cli("rows", "trial").stdout

    answer = Answer(response="yes", outputs={"answer": "yes", "is_sure": "yes"})
    assert transcripts.other_outputs(ItemRow(0, 0, Example(id="a"), answer)) == {"is_sure": "yes"}
