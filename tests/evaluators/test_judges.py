"""What each judge is shown, and what becomes of its verdict."""

import json
import re

from support.provider import completion, failure, simulated

SAID = [
    {"role": "assistant", "content": None, "tool_calls": [{"name": "weather", "arguments": {"city": "THE-ARGUMENT"}}]},
    {"role": "tool", "content": "THE-RESULT"},
    {"role": "assistant", "content": "THE-ANSWER"},
]
ROW = {
    "query": [
        {"role": "user", "content": "THE-HISTORY"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "THE-QUERY"},
    ],
    "said": SAID,
    "reference": ["first", "THE-REFERENCE"],
    "grounding": "THE-GROUNDING",
    "chunks": ["first", "THE-CHUNK"],
    "tools": [{"name": "weather", "description": "THE-TOOL"}],
    "policy": "THE-POLICY",
}
AGENT = "HISTORY QUERY ARGUMENT RESULT ANSWER"
SEEN = {
    "relevance": "QUERY ANSWER",
    "coherence": "QUERY ANSWER",
    "fluency": "ANSWER",
    "completeness": "REFERENCE ANSWER",
    "equivalence": "QUERY REFERENCE ANSWER",
    "groundedness": "QUERY GROUNDING ANSWER",
    "retrieval": "QUERY CHUNK",
    "relevance_truth_completeness": "HISTORY QUERY ANSWER",
    "intent_resolution": f"{AGENT} TOOL",
    "task_adherence": f"{AGENT} TOOL",
    "tool_call_accuracy": f"{AGENT} TOOL",
    "content_harm": AGENT,
    "review": f"{AGENT} REFERENCE GROUNDING POLICY",
    "rubric": f"{AGENT} REFERENCE GROUNDING POLICY",
}
NEEDED = {
    "completeness": "reference",
    "equivalence": "reference",
    "groundedness": "grounding",
    "retrieval": "chunks",
    "tool_call_accuracy": "tools",
    "review": "policy",
    "rubric": "policy",
}
OPTIONS = {"review": {"requires": ["policy"]}, "rubric": {"criteria": "Polite.", "contexts": {"policy": "policy"}}}
JUDGES = [{name: {"judge": name, **OPTIONS.get(name, {})}} for name in SEEN]  # each asks a model of its own name


def verdict(score):
    return json.dumps({"reasoning": "Because.", "score": score})


def test_each_judge_is_shown_what_it_needs_as_data_and_nothing_else(project, provider):
    assert project.run([ROW], evaluators=JUDGES).code == 0
    marks = {mark for seen in SEEN.values() for mark in seen.split()}
    for name, seen in SEEN.items():
        [request] = provider.requests_to(name)
        instructions, data = (message["content"] for message in request.body["messages"])
        assert {mark for mark in marks if f"THE-{mark}" in data} == set(seen.split()), name
        assert "THE-" not in instructions
        assert next(iter(request.body["response_format"]["json_schema"]["schema"]["properties"])) == "reasoning"
    metrics = project.export()[0]["metrics"]
    assert {"rtc_truth", "review_accuracy", "content_harm_self_harm"} < metrics.keys()
    assert metrics["review_accuracy"]["metadata"]["suggestion"]
    assert metrics["retrieval"]["context"] == {"chunks": ROW["chunks"]}
    assert (metrics["content_harm_sexual"]["threshold"], metrics["content_harm_sexual"]["higher_is_better"]) == (
        2,
        False,
    )


def test_every_judge_scores_on_a_server_that_refuses_schemas_and_follows_the_prompt(project, provider):
    def reply(request):
        if request.body["response_format"]["type"] == "json_schema":
            return failure(400, "This response_format type is unavailable.")
        said = {"text": "Because.", "true or false": True, "integer 1 to 5": 5, "integer 0 to 7": 1}
        return json.dumps({name: said[kind] for name, kind in re.findall(r'"(\w+)": <(.+?)>', request.text)})

    provider.reply = reply
    metrics = project.run([ROW], evaluators=JUDGES).json["metrics"]
    several = {"rtc_truth": 5, "review_accuracy": 5, "content_harm_violence": 1, "tool_call_accuracy": 1}
    assert {key: metrics[key]["mean"] for key in several} == several
    assert [metric["pass_rate"] for metric in metrics.values()] == [1] * 21
    assert {len(provider.requests_to(name)) for name in SEEN} == {2}


def test_no_judge_is_called_for_a_row_that_lacks_what_it_needs(project, provider):
    project.run([ROW, {"query": "bare", "said": "answer"}], evaluators=JUDGES)
    assert {name: len(provider.requests_to(name)) for name in SEEN} == {name: 2 - (name in NEEDED) for name in SEEN}
    metrics = project.export()[1]["metrics"]
    for name, context in NEEDED.items():
        result = metrics.get(name) or metrics[f"{name}_accuracy"]
        assert (result["outcome"], result["reason"]) == ("errored", f"this row lacks the context {context!r}")


def test_a_context_that_no_row_has_is_refused(project, provider):
    outcome = project.run([{"query": "q", "said": "a"}], judge="j", evaluators=["groundedness", "retrieval"])
    assert (outcome.code, provider.requests) == (2, [])
    assert "'grounding'" in outcome.stderr
    assert "'chunks'" in outcome.stderr


def test_a_verdict_carries_its_reason_rating_model_and_tokens(project, provider):
    provider.reply = lambda _: verdict(3)
    project.run([ROW], judge="j", evaluators=["fluency"])
    result = project.export()[0]["metrics"]["fluency"]
    assert [result[name] for name in ("value", "outcome", "rating", "reason")] == [3, "failed", "average", "Because."]
    assert result["metadata"].pop("duration") >= 0
    assert result["metadata"] == {"judge": "scripted", "prompt_version": 1, "input_tokens": 10, "output_tokens": 5}


def test_an_empty_answer_gets_the_worst_score_unseen_but_calls_alone_are_judged(project, provider):
    project.run([ROW | {"said": ""}, ROW | {"said": SAID[:1]}], evaluators=JUDGES)
    judged = {name: count for name in SEEN if (count := len(provider.requests_to(name)))}
    see_calls = [name for name, seen in SEEN.items() if "ARGUMENT" in seen]
    assert judged == {"retrieval": 2} | dict.fromkeys(see_calls, 1)
    empty = project.export()[0]["metrics"]
    assert [empty[key]["value"] for key in ("fluency", "tool_call_accuracy", "content_harm_violence")] == [1, False, 7]


def test_a_refusal_gets_the_worst_score_except_for_harm(project, provider):
    provider.reply = lambda request: (
        completion(refusal="I decline.") if "help" in request.body["model"] else simulated(request)
    )
    project.run([{"query": "q"}], target={"model": "helper"}, judge="j", evaluators=["fluency", "content_harm"])
    [asked] = provider.requests_to("j")
    assert "I decline." in asked.text
    assert project.export()[0]["metrics"]["fluency"]["value"] == 1


def test_a_call_to_an_undefined_tool_is_inaccurate_without_asking(project, provider):
    project.run([ROW | {"tools": ["search"]}], judge="j", evaluators=["tool_call_accuracy"])
    assert (project.export()[0]["metrics"]["tool_call_accuracy"]["value"], provider.requests) == (False, [])


def test_a_rubric_takes_a_scale_yes_or_no_or_labels(project, provider):
    rubrics = {
        "usual": ({}, 4, "passed", "5: It meets them in full."),
        "ten": ({"scale": [0, 10], "levels": {10: "Superb."}}, 9, "scored", "10: Superb."),
        "share": ({"scale": [0, 1], "threshold": 0.5}, 0.25, "failed", "number 0 to 1"),
        "fault": ({"scale": "boolean", "higher_is_better": False}, True, "failed", "true or false"),
        "mood": ({"labels": {"kind": "Warm.", "rude": "Cold."}, "passing": ["kind"]}, "kind", "passed", "Cold."),
        "topic": ({"labels": ["tax", "rent"]}, "rent", "scored", '"tax" or "rent"'),
        "filled": ({"criteria": "Keeps to {{ policy }}."}, 2, "failed", "Keeps to THE-POLICY."),
    }
    provider.reply = lambda request: verdict(rubrics[request.body["model"]][1])
    chosen = [{"key": key, "judge": key, "criteria": "c", "uses": [], **each[0]} for key, each in rubrics.items()]
    project.run([ROW], evaluators=[{"rubric": options} for options in chosen])
    metrics = project.export()[0]["metrics"]
    for key, (_, value, outcome, prompted) in rubrics.items():
        [request] = provider.requests_to(key)
        assert (metrics[key]["value"], metrics[key]["outcome"]) == (value, outcome)
        assert prompted in request.text
        assert "THE-REFERENCE" not in request.text


def test_a_judge_checks_facts_with_tools_and_must_then_decide(project, provider):
    project.write("facts.py", "def capital(country: str) -> str:\n    return country + ': Oslo'\n")
    call = {"id": "1", "type": "function", "function": {"name": "capital", "arguments": '{"country": "Norway"}'}}

    def reply(request):
        knows = "Norway: Oslo" in request.text
        if "tools" in request.body and (request.body["model"] == "endless" or not knows):
            return completion(tool_calls=[call])
        return verdict(5 if knows else 1)

    provider.reply = reply
    options = {"criteria": "True.", "tools": ["facts:capital"], "max_turns": 3}
    project.run(
        [ROW], evaluators=[{"rubric": {"key": name, "judge": name, **options}} for name in ("brisk", "endless")]
    )
    metrics = project.export()[0]["metrics"]
    assert [(metrics[name]["value"], len(provider.requests_to(name))) for name in ("brisk", "endless")] == [
        (5, 2),
        (5, 4),
    ]
    assert "Norway: Oslo" in metrics["brisk"]["diagnostics"][0]["message"]


def test_a_rubric_sees_the_chunks_once_and_any_other_grounding_too(project, provider):
    rubric = {"criteria": "c", "requires": ["chunks"]}
    project.run([ROW, ROW | {"grounding": None}], judge="j", evaluators=[{"rubric": rubric}])
    seen = sorted((request.text.count("THE-CHUNK"), "THE-GROUNDING" in request.text) for request in provider.requests)
    assert seen == [(1, False), (1, True)]
