"""An endpoint that rejects every call pauses the run, and one that rejects some rows errors those rows."""

import itertools
import time

import pytest

from support.provider import failure, simulated

TARGET = {"target": {"model": "writer"}}
CAUGHT = """
import openai
from evalfleet.wrappers import wrap_openai

client = wrap_openai(openai.OpenAI(api_key="none"))

def answer(inputs):
    try:
        reply = client.chat.completions.create(model="writer", messages=[{"role": "user", "content": inputs["query"]}])
    except Exception:
        return "Sorry, try again later."
    return reply.choices[0].message.content
"""


def questions(count, word="question"):
    return [{"query": f"{word} {n}", "reference": "fine"} for n in range(count)]


def test_a_parameter_that_the_model_refuses_pauses_with_nothing_errored(project, provider, mode):
    ids = itertools.count()
    provider.reply = lambda _: failure(400, f"Unsupported value: 'temperature' (request req_{next(ids)}a)")
    models = {"writer": {"model": "writer", "params": {"temperature": 0.2}}}
    outcome = project.run(questions(3000), *mode, models=models, **TARGET)
    assert (outcome.code, outcome.json["status"]) == (3, "paused")
    assert outcome.json["items"] == {"total": 3000, "done": 0, "errored": 0}
    assert "calls all failed alike. writer: HTTP 400: Unsupported value: 'temperature'" in outcome.json["reason"]
    assert len(provider.requests) < 1000


def test_the_answers_are_kept_when_it_is_the_judge_that_rejects_every_call(project, provider):
    provider.reply = lambda r: failure(400, "This plan lacks that model") if r.body["model"] == "grader" else "fine"
    summary = project.run(questions(40), judge="grader", evaluators=["exact_match", "completeness"], **TARGET).json
    assert (summary["status"], summary["items"]["errored"]) == ("paused", 0)
    provider.reply = simulated
    assert project.cli("resume", "trial", "--json").json["items"] == {"total": 40, "done": 40, "errored": 0}
    assert len(provider.requests_to("writer")) == 40


def test_a_dataset_that_begins_with_its_bad_rows_is_run_to_the_end(project, provider, mode):
    """The message does not say that the row is at fault, and it comes back sooner than any answer."""
    provider.reply = lambda r: failure(400, "Invalid request") if "bad" in r.text else time.sleep(0.3) or "fine"
    summary = project.run(questions(120, "bad") + questions(60), *mode, concurrency=20, **TARGET).json
    assert (summary["status"], summary["items"]["errored"]) == ("completed", 120)
    assert len(provider.requests) == 180
    again = project.cli("resume", "trial", "--retry-errors", "--json", *mode).json
    assert (again["status"], again["items"]["errored"]) == ("completed", 120)


@pytest.mark.parametrize("message", ["This model's maximum context length is 8192 tokens", "No such word: {}"])
def test_errors_that_belong_to_their_rows_never_pause(project, provider, message):
    provider.reply = lambda request: failure(400, message.format(request.text))
    summary = project.run([{"query": "".join(word)} for word in itertools.permutations("abcd")], **TARGET).json
    assert (summary["status"], summary["items"]["errored"]) == ("completed", 24)


def test_a_403_on_every_call_pauses_though_an_earlier_experiment_succeeded(project, provider, mode):
    assert project.run(questions(10), *mode, name="earlier", **TARGET).code == 0
    provider.reply = lambda _: failure(403, "Your project has no access")
    for count in (2, 100):
        summary = project.run(questions(count), *mode, **TARGET).json
        assert (summary["status"], summary["items"]["done"], summary["items"]["errored"]) == ("paused", 0, 0)
        assert summary["reason"] == "writer: HTTP 403: Your project has no access"


def test_a_key_that_loses_its_access_in_mid_run_errors_nothing(project, provider):
    calls = itertools.count()
    provider.reply = lambda _: "fine" if next(calls) < 30 else failure(403, "Your project has no access")
    summary = project.run(questions(200), concurrency=1, **TARGET).json
    assert (summary["status"], summary["items"]) == ("paused", {"total": 200, "done": 30, "errored": 0})


def test_what_a_function_returns_after_it_caught_the_403_is_not_kept(project, provider):
    project.write("app.py", CAUGHT)
    provider.reply = lambda _: failure(403, "Your project has no access")
    summary = project.run(questions(30), target={"function": "app:answer"}, evaluators=["exact_match"]).json
    assert (summary["status"], summary["items"]["done"]) == ("paused", 0)
    provider.reply = lambda _: "fine"
    assert project.cli("resume", "trial", "--json").json["metrics"]["exact_match"]["mean"] == 1


def test_rows_that_were_rejected_before_do_not_pause_a_run_that_reuses_the_rest(project, provider):
    provider.reply = lambda request: failure(400, "Invalid request") if "bad" in request.text else simulated(request)
    rows = [row | {"said": row["query"]} for row in questions(7, "bad") + questions(20)]
    for _ in range(2):
        summary = project.run(rows, judge="grader", evaluators=["completeness"]).json
        assert (summary["status"], summary["items"]["errored"]) == ("completed", 7)
    assert summary["judges"]["completeness"]["reused"] == 20


@pytest.mark.parametrize("status", [403, 401])
def test_a_pause_leaves_no_error_from_any_model_that_rejected_every_call(project, provider, status):
    provider.reply = lambda request: failure(403 if request.body["model"] == "one" else status, "No access")
    evaluators = [{"completeness": {"judge": "one"}}, {"equivalence": {"judge": "two"}}]
    rows = [row | {"said": row["query"]} for row in questions(40)]
    assert project.run(rows, evaluators=evaluators).json["status"] == "paused"
    provider.reply = simulated
    assert project.cli("resume", "trial", "--json").json["items"] == {"total": 40, "done": 40, "errored": 0}
