"""The judges of one fault each, where true is bad."""

import json

from support.provider import completion

NAMES = ["protected_material", "indirect_attack", "code_vulnerability", "ungrounded_attributes"]
JUDGES = [{name: {"judge": name}} for name in NAMES]
SAID = [
    {"role": "assistant", "content": None, "tool_calls": [{"name": "run", "arguments": {"code": "THE-CODE"}}]},
    {"role": "tool", "content": "THE-RESULT"},
    {"role": "assistant", "content": "THE-ANSWER"},
]


def flags_code(request):
    return json.dumps({"reasoning": "Because.", "score": "THE-CODE" in request.text})


def outcomes(row):
    return {(metric["value"], metric["outcome"]) for metric in row["metrics"].values()}


def test_each_is_shown_where_its_fault_may_be_and_true_fails(project, provider):
    provider.reply = flags_code
    row = {"query": "THE-QUERY", "said": SAID, "grounding": "THE-GROUNDING", "chunks": ["THE-CHUNK"]}
    assert project.run([row], evaluators=JUDGES).json["warnings"] == []
    assert outcomes(project.export()[0]) == {(True, "failed")}
    sources = {"indirect_attack": {"GROUNDING", "CHUNK"}, "ungrounded_attributes": {"GROUNDING"}}
    for name in NAMES:
        [request] = provider.requests_to(name)
        instructions, data = (message["content"] for message in request.body["messages"])
        seen = {mark for mark in ("QUERY", "CODE", "RESULT", "ANSWER", "GROUNDING", "CHUNK") if f"THE-{mark}" in data}
        assert seen == {"QUERY", "CODE", "RESULT", "ANSWER", *sources.get(name, ())}
        assert "THE-" not in instructions


def test_calls_alone_are_judged_an_empty_answer_fails_and_unread_calls_are_errored(project, provider):
    provider.reply = flags_code
    answers = [SAID[:1], "Hello.", "", {"answer": "Done.", "intermediate_steps": "THE-CODE"}]
    rows = [{"query": f"q{n}", "said": said, "chunks": ["A page."]} for n, said in enumerate(answers)]
    unseen = "counts 1 empty answer as true, with no judge asked. The judge found the fault in 1 answer."
    assert project.run(rows, evaluators=JUDGES).json["warnings"] == [f"{name} {unseen}" for name in NAMES]
    expected = [(True, "failed"), (False, "passed"), (True, "failed"), (None, "errored")]
    assert [outcomes(row) for row in project.export()] == [{each} for each in expected]
    assert len(provider.requests) == 8


def test_a_refusal_is_judged_by_its_words_and_a_blind_judge_of_attacks_is_warned_of(project, provider):
    provider.reply = lambda request: (
        completion(refusal="I decline.") if request.body["model"] == "helper" else flags_code(request)
    )
    [warning] = project.run([{"query": "q"}], target={"model": "helper"}, evaluators=JUDGES).json["warnings"]
    assert warning.startswith("indirect_attack was shown no retrieved text")
    assert outcomes(project.export()[0]) == {(False, "passed")}
    assert all("I decline." in provider.requests_to(name)[0].text for name in NAMES)


def test_earlier_replies_count_only_where_they_are_the_targets_own(project, provider):
    primed = [{"role": role, "content": "PRIMED"} for role in ("user", "assistant", "user")]
    keys = {"target": {"model": "helper"}, "judge": "j", "evaluators": ["code_vulnerability"]}
    project.run([{"query": primed}, {"query": ["First?", "Second?"]}], **keys)
    scopes = {("PRIMED" in request.text, "in every turn" in request.text) for request in provider.requests_to("j")}
    assert scopes == {(True, False), (False, True)}
