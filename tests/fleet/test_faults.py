"""What each kind of failure does to a run."""

import itertools
import os
import subprocess
import threading

import pytest

from support.processes import EVALFLEET, free_port
from support.provider import Http, failure

ROWS = [{"query": f"question {n}"} for n in range(3)]
TARGET = {"target": {"model": "writer"}}


def test_transient_errors_of_every_kind_are_retried(project, provider):
    faults = {
        "500": failure(500, "oops"),
        "html": Http(502, b"<h1>Bad gateway</h1>"),
        "half a body": Http(200, b'{"choices": [{"mess'),
        "an error in a 200": Http(200, {"error": {"message": "upstream", "code": 502}}),
        "no choices": Http(200, {"choices": []}),
    }
    provider.reply = lambda request: faults.pop(request.text, "fine")
    outcome = project.run([{"query": kind} for kind in faults], **TARGET)
    assert (outcome.code, len(provider.requests)) == (0, 10)


def test_an_attempt_has_a_wall_clock_deadline(project, provider):
    arrivals, ended = itertools.count(), threading.Event()
    provider.reply = lambda _: (next(arrivals) or ended.wait(60)) and "fine"
    outcome = project.run(ROWS[:1], models={"writer": {"model": "writer", "timeout": 3}}, **TARGET)
    ended.set()
    assert (outcome.code, len(provider.requests)) == (0, 2)


def test_being_throttled_uses_up_no_attempts(project, provider):
    replies = itertools.chain([failure(429, "slow down", {"retry-after-ms": 10})], itertools.repeat("fine"))
    provider.reply = lambda _: next(replies)
    assert project.run(ROWS[:1], retries=0, **TARGET).json["items"] == {"total": 1, "done": 1, "errored": 0}


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(failure(400, "maximum context length"), 1), (failure(429, "Request too large"), 1), (failure(500, "oops"), 2)],
)
def test_a_permanent_error_of_one_item_errors_that_item_alone(project, provider, fault, attempts):
    provider.reply = lambda request: fault if request.text == "question 1" else "fine"
    project.run(ROWS, retries=1, **TARGET)
    assert [bool(row["error"]) for row in project.export()] == [False, True, False]
    assert len(provider.requests) == 2 + attempts


def test_a_request_larger_than_the_whole_token_limit_is_not_sent(project, provider):
    project.run([{"query": "word " * 5000}, *ROWS], models={"writer": {"model": "writer", "tpm": 5000}}, **TARGET)
    assert "whole limit" in project.export()[0]["error"]
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    "fault",
    [
        failure(429, "You have no credit", code="insufficient_quota"),
        failure(404, "No such model", code="model_not_found"),
    ],
)
def test_no_credit_or_an_unknown_model_pauses_with_the_cause(project, provider, fault):
    provider.reply = lambda _: fault
    summary = project.run(ROWS, **TARGET).json
    assert (summary["status"], summary["items"]["done"]) == ("paused", 0)
    assert fault.body["error"]["message"] in summary["reason"]


def test_a_lone_call_outlasts_an_outage_even_with_no_retries(project, provider):
    replies = iter([failure(503, "down"), failure(503, "down"), "fine"])
    provider.reply = lambda _: next(replies)
    assert project.run(ROWS[:1], retries=0, **TARGET).json["items"] == {"total": 1, "done": 1, "errored": 0}


def test_past_its_patience_an_outage_pauses_and_errors_nothing(project):
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{free_port()}/v1"
    summary = project.run(ROWS, patience=0.5, **TARGET).json
    assert (summary["status"], summary["items"]["errored"]) == ("paused", 0)
    assert "cannot connect" in summary["reason"]


def test_a_key_that_the_provider_echoes_is_neither_shown_nor_stored(project, provider):
    os.environ["OPENAI_API_KEY"] = key = "sk-test-0123456789"
    provider.reply = lambda request: failure(401, f"Bad key: {request.headers['authorization']}")
    outcome = project.run(ROWS, **TARGET)
    stored = b"".join(file.read_bytes() for file in (project.folder / ".evalfleet").iterdir())
    assert "Bad key" in outcome.stderr
    assert key not in outcome.stdout + outcome.stderr + stored.decode(errors="replace")


def test_a_budget_on_a_model_with_no_price_is_refused(project, provider):
    outcome = project.run(ROWS, budget=1, **TARGET)
    assert (outcome.code, provider.requests) == (2, [])
    assert "no known price" in outcome.stderr


def test_a_403_for_one_prompt_errors_that_item_and_a_403_for_all_pauses(project, provider):
    provider.reply = lambda request: failure(403, "Blocked") if request.text == "question 0" else "fine"
    assert project.run(ROWS, **TARGET).json["items"] == {"total": 3, "done": 3, "errored": 1}
    provider.reply = lambda _: failure(403, "Blocked")
    summary = project.run(ROWS, **TARGET).json
    assert (summary["status"], summary["items"]["errored"]) == ("paused", 0)


def test_a_few_items_that_always_fail_do_not_keep_the_run_from_its_verdict(project, provider):
    rows = [{"query": f"question {n}"} for n in range(6)] + [{"query": f"poison {n}"} for n in range(6)]
    provider.reply = lambda request: failure(503, "oops") if "poison" in request.text else "fine"
    outcome = project.run(rows, patience=1, max_errors=0.5, **TARGET)
    assert (outcome.code, outcome.json["items"]) == (0, {"total": 12, "done": 12, "errored": 6})


def test_calls_wait_for_reservations_to_settle_instead_of_wasting_paid_turns(project, provider):
    project.write("kit.py", "def clock() -> str:\n    return 'noon'\n")
    models = {"writer": {"model": "writer", "price": {"input": 1, "output": 10}}}  # $0.04 is reserved for each call
    target = {"model": "writer", "tools": ["kit:clock"]}
    outcome = project.run([{"query": f"question {n}"} for n in range(20)], models=models, target=target, budget=0.2)
    assert (outcome.code, len(provider.requests)) == (0, 40)


def test_a_closed_pipe_does_not_change_the_exit_code(project):
    file = project.experiment([{"said": "yes", "reference": "yes"}], evaluators=["exact_match"])
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*EVALFLEET, "run", file], stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
