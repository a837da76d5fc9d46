"""The `latency`, `cost` and `tokens` evaluators give the target's own figure for each item, or an error."""

import time

import pytest
from openai import OpenAI

from evalfleet import evaluate
from evalfleet.wrappers import wrap_openai
from support.provider import completion, failure, simulated

MEASURES = ["latency", "cost", "tokens"]
PRICED = {"small": {"model": "small", "price": {"input": 1, "output": 2}}}
CALL = 20e-6  # what the provider's 10 tokens in and 5 out cost at that price
LIVE = {"target": {"model": "small"}, "models": PRICED}
TOOLS = """
import time

def look_up():
    time.sleep(0.2)
    return "found"
"""
HANGING = """
import asyncio
import os

async def answer(inputs):
    if inputs["query"] == os.environ.get("HANGS_ON"):
        await asyncio.Event().wait()
    return "Hello"
"""


def questions(count):
    return [{"id": f"q{n}", "query": f"question {n}"} for n in range(count)]


def scores(project, experiment="trial"):
    """Each example's value for each metric, or its error."""
    return {
        row["example_id"]: {
            key: metric["reason"] if metric["outcome"] == "errored" else metric["value"]
            for key, metric in row["metrics"].items()
        }
        for row in project.export(experiment)
    }


def verdicts(outcome):
    return [rule["verdict"] for rule in outcome.json["gate"]["rules"]]


def test_an_item_counts_its_turns_and_tools_and_no_judge(project, provider, mode):
    def reply(request):
        if request.body["model"] == "grader":
            return simulated(request)
        if request.body["messages"][-1]["content"] == "Look it up":
            call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
            return completion(tool_calls=[call])
        return "" if "Hush" in request.text else "Hello"

    provider.reply = reply
    project.write("tools.py", TOOLS)
    rows = [{"id": "turns", "turns": ["Hi", "Look it up"]}, {"id": "empty", "turns": ["Hush"]}]
    outcome = project.run(
        rows,
        *mode,
        target={"model": "small", "tools": ["tools:look_up"]},
        models=PRICED,
        judge="grader",
        evaluators=[*MEASURES, {"tokens": {"key": "written", "count": "output"}}, "coherence"],
        gate=[{"metric": "cost", "mean": 2 * CALL}, {"metric": "tokens", "min": 44}],
    )
    found = scores(project)
    assert found["turns"]["latency"] >= 0.2
    assert [[found[id][key] for key in ("cost", "tokens", "written")] for id in ("turns", "empty")] == [
        [pytest.approx(3 * CALL), 45, 15],
        [pytest.approx(CALL), 15, 5],
    ]
    assert not any(outcome.json["metrics"][key]["higher_is_better"] for key in MEASURES)
    assert (outcome.code, verdicts(outcome)) == (1, ["pass", "fail"])


def test_latency_counts_an_attempt_that_failed_and_no_wait_for_quota(project, provider):
    def reply(request):
        if len(provider.requests) == 1:
            time.sleep(0.3)
            return failure(500, "broken")
        return failure(429, "slow down", {"retry-after": 2}) if len(provider.requests) == 2 else "Hello"

    provider.reply, began = reply, time.monotonic()
    project.run(questions(1), **LIVE, evaluators=MEASURES)
    found = scores(project)["q0"]
    assert 0.3 <= found["latency"] <= time.monotonic() - began - 2
    assert (found["tokens"], len(provider.requests)) == (15, 3)


def test_a_pass_rate_gates_a_percentile(project, provider):
    provider.reply = lambda request: time.sleep(0.3 * (request.text == "question 0")) or "Hello"
    project.run(questions(20), **LIVE, evaluators=["latency"])
    *_, p95, slowest = sorted(each["latency"] for each in scores(project).values())
    assert p95 < slowest
    for threshold, code in ((p95, 0), (p95 * 0.999, 1)):
        gate = [{"metric": "latency", "pass_rate": 0.95}]
        file = project.experiment([], "again", evaluators=[{"latency": {"threshold": threshold}}], gate=gate)
        assert project.cli("rescore", "trial", file).code == code
    assert len(provider.requests) == 20


def test_a_timeout_cannot_hide_the_slowest_item(project, monkeypatch):
    project.write("app.py", HANGING)
    keys = {"target": {"function": "app:answer", "timeout": 1}, "evaluators": [{"latency": {"threshold": 50}}]}
    assert project.run(questions(20), **keys).code == 0
    monkeypatch.setenv("HANGS_ON", "question 3")
    rules = [{"mean": 50}, {"min": 50}, {"max_drop": 50}, {"pass_rate": 0.95}, {"pass_rate": 1}]
    outcome = project.run(questions(20), **keys, gate=[{"metric": "latency", **rule} for rule in rules])
    assert (outcome.code, outcome.json["items"]["errored"]) == (3, 1)
    assert verdicts(outcome) == [*["inconclusive"] * 3, "pass", "inconclusive"]
    assert all("1 that errored could have any value" in rule["message"] for rule in outcome.json["gate"]["rules"][:3])


def test_what_is_not_known_is_errored(project, provider):
    def reply(request):
        usage = {"no usage": None, "zeros": {"prompt_tokens": 0, "completion_tokens": 0}}
        return completion("Hello") | ({"usage": usage[request.text]} if request.text in usage else {})

    def target(inputs):
        def ask(client, model="small", text="Hi"):
            client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}])

        case = inputs["query"]
        if case != "no call":
            ask(wrapped, "unpriced" if case == "unpriced" else "small", "zeros" if case == "zeros" else "Hi")
        if case in ("no usage", "twice"):
            ask(wrapped, text=case)
        if case == "uncounted":
            ask(plain)
        return 1 / 0 if case == "raises" else "Hello"

    provider.reply = reply
    cases = ["twice", "unpriced", "no call", "no usage", "zeros", "uncounted", "raises"]
    with OpenAI(api_key="none") as plain, wrap_openai(OpenAI(api_key="none")) as wrapped:
        results = evaluate(target, data=[{"id": c, "query": c} for c in cases], evaluators=MEASURES, models=PRICED)
    found = scores(project, results.experiment_name)
    known = {case: [key for key in MEASURES if not isinstance(found[case][key], str)] for case in cases}
    assert known == {
        "twice": MEASURES,
        "unpriced": ["latency", "tokens"],
        **{case: ["latency"] for case in ("no call", "no usage", "zeros", "uncounted")},
        "raises": [],
    }
    assert (found["twice"]["cost"], found["twice"]["tokens"]) == (pytest.approx(2 * CALL), 30)
    assert "`price`" in next(error.hint for error in results.summary.errors if "price" in error.cause)


def test_a_reused_answer_keeps_its_cost_and_has_no_latency(project, provider):
    provider.reply = lambda _: "Hello"
    project.run(questions(1), **LIVE, evaluators=["tokens"])
    outcome = project.run(questions(2), "--reuse-answers", **LIVE, evaluators=MEASURES)
    assert (outcome.code, len(provider.requests)) == (3, 2)
    assert project.cli("rescore", "trial", "trial.yaml", "--id", "again").code == 3
    for experiment in (outcome.json["id"], "again"):
        found = scores(project, experiment)
        assert found["q0"] == {"latency": "the answer was reused, so it was not timed", "cost": CALL, "tokens": 15}
        assert found["q1"]["latency"] > 0


def test_a_figure_that_the_target_can_never_give_is_refused(project, provider):
    rows = [{"query": "Hi", "said": "Hello", "reference": "Hello"}]
    recorded = project.run(rows, evaluators=MEASURES)
    assert (recorded.code, recorded.stderr.count("can never be measured: the answers are recorded")) == (2, 3)
    assert project.run(rows, evaluators=["exact_match"]).code == 0
    rescored = project.cli("rescore", "trial", project.experiment(rows, "again", evaluators=["latency"]))
    assert (rescored.code, "can never be measured" in rescored.stderr) == (2, True)
    service = {"http": {"url": provider.url, "body": {"text": "{{ query }}"}}}
    served = project.run(rows, target=service, evaluators=MEASURES)
    assert (served.code, served.stderr.count("can never be measured"), provider.requests) == (2, 2, [])
    assert "evaluators.0" not in served.stderr


def test_a_missing_price_and_a_bar_in_milliseconds_are_warned_of_before_any_call(project, provider):
    def warned(threshold, mean, **keys):
        keys |= {"evaluators": ["cost", {"latency": {"threshold": threshold}}]}
        outcome = project.run(questions(1), "--detach", gate=[{"metric": "latency", "mean": mean}], **keys)
        return [word for word in ("no known price", "is in seconds") if word in " ".join(outcome.json["warnings"])]

    assert warned(2, 1, **LIVE) == []
    assert warned(2000, 1, target={"model": "small"}) == ["no known price", "is in seconds"]
    assert warned(2, 500, **LIVE) == ["is in seconds"]
    assert warned(2, 800, target={"model": "small", "timeout": 900}, models=PRICED) == []
    assert provider.requests == []
