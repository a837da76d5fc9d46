"""What must hold alike in embedded mode and on a fleet."""

import re
import signal
import threading
from collections import Counter

import pytest

from support.processes import wait_until
from support.provider import failure, simulated

JUDGED = {"target": {"model": "writer"}, "judge": "grader", "evaluators": ["exact_match", "completeness"]}


def questions(count):
    return [{"query": f"question {n}", "reference": f"answer {n}"} for n in range(count)]


def test_a_run_scores_every_item_despite_transient_errors(project, simulate, mode):
    provider = simulate("--faults", 0.1, "--rpm", 60_000)
    outcome = project.run(questions(40), *mode, repetitions=2, **JUDGED)
    assert outcome.code == 0
    assert outcome.json["items"] == {"total": 80, "done": 80, "errored": 0}
    assert outcome.json["metrics"]["completeness"]["scored"] == 80
    assert outcome.json["usage"]["calls"] == provider.stats["served"] == 160
    assert provider.stats["faults"] > 0


def test_after_kill_9_resume_repeats_only_what_was_in_flight(project, provider, mode):
    killed = threading.Event()

    def reply(request):
        if request.body["model"] == "grader" and re.search(r"question [3-9]\d", request.text):
            killed.wait()
        return simulated(request)

    def calls(model):
        return Counter(re.search(r"question \d+", request.text)[0] for request in provider.requests_to(model))

    def stored_queries(field):
        return [row["inputs"]["query"] for row in project.export() if row[field]]

    provider.reply = reply
    run = project.start("run", project.experiment(questions(60), concurrency=8, **JUDGED), *mode)
    wait_until(lambda: project.done() == 30 and len(stored_queries("response")) > 30)
    run.kill()
    killed.set()
    answered, judged = stored_queries("response"), stored_queries("done")
    assert project.cli("resume", "trial", *mode).code == 0
    assert [row["response"] for row in project.export()] == [f"Simulated answer to: question {n}" for n in range(60)]
    for model, stored in (("writer", answered), ("grader", judged)):
        # On a fleet, the calls in flight outlive the driver too.
        assert {calls(model)[query] for query in (calls(model) if mode else stored)} == {1}


def test_ctrl_c_keeps_the_calls_in_flight_and_says_how_to_resume(project, provider, mode):
    stopping = threading.Event()

    def reply(request):
        if re.search(r"question \d\d", request.text):
            stopping.wait()
        return simulated(request)

    provider.reply = reply
    run = project.start("run", project.experiment(questions(60), concurrency=10, **JUDGED), "--id", "night", *mode)
    wait_until(lambda: project.done() == 10 and len(provider.requests_to("writer")) == 20)
    run.signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in (project.stored().note or ""))
    stopping.set()
    assert run.wait() == 3
    assert "evalfleet resume night" in run.stderr
    assert project.stored().status == "paused"
    assert project.cli("resume", "night", "--json", *mode).json["usage"]["calls"] == len(provider.requests) == 120


def test_a_bad_key_pauses_and_errors_nothing(project, provider, mode):
    provider.reply = lambda _: failure(401, "Incorrect API key")
    outcome = project.run(questions(20), *mode, **JUDGED)
    assert (outcome.code, outcome.json["status"], outcome.json["items"]["errored"]) == (3, "paused", 0)
    assert "Incorrect API key" in outcome.stderr
    provider.reply = simulated
    assert project.cli("resume", "trial", *mode).code == 0


def test_retry_errors_redoes_only_the_errored_steps(project, provider, mode):
    def reply(request):
        broken = "question 1" if request.body["model"] == "writer" else "question 2"
        return failure(400, "too long") if broken in request.text else simulated(request)

    provider.reply = reply
    first = project.run(questions(5), *mode, **JUDGED)
    assert (first.code, first.json["items"]["errored"]) == (3, 2)
    assert [(error["step"], error["count"]) for error in first.json["errors"]] == [("completeness", 1), ("target", 1)]
    provider.reply, provider.requests = simulated, []
    second = project.cli("resume", "trial", "--retry-errors", "--json", *mode)
    assert (second.code, second.json["items"]) == (0, {"total": 5, "done": 5, "errored": 0})
    assert (len(provider.requests_to("writer")), len(provider.requests_to("grader"))) == (1, 2)


def test_the_budget_is_a_cap_and_resume_can_raise_it(project, simulate, mode):
    provider = simulate("--rpm", 60_000)
    models = {"writer": {"model": "writer", "price": {"input": 1000, "output": 1000}, "params": {"max_tokens": 20}}}
    outcome = project.run(questions(60), *mode, models=models, target={"model": "writer"}, budget=0.3)
    billed = (provider.stats["input_tokens"] + provider.stats["output_tokens"]) / 1000
    assert (outcome.code, outcome.json["status"]) == (3, "paused")
    assert 0.24 < billed <= 0.3
    assert outcome.json["usage"]["cost"] == pytest.approx(billed)
    assert "--budget" in outcome.stderr
    assert project.cli("resume", "trial", "--budget", 5, *mode).code == 0
    assert provider.stats["served"] == 60
