"""One of three real workers is alive and wrong."""

import json
import os
import re
import time
from collections import Counter

import pytest

from support.processes import free_port, wait_until
from support.provider import failure, simulated

pytestmark = pytest.mark.chaos

APP = """
import os, pathlib, time

def answer(inputs):
    if os.environ.get("BROKEN") == "target":
        raise ImportError("libtokens.so is missing")
    if inputs["query"].startswith("bad"):
        raise ValueError("a bad row")
    with open("calls.log", "a") as log:
        print(inputs["query"], file=log)
    while inputs["query"] == "question 599" and pathlib.Path("hold").exists():
        time.sleep(0.05)
    time.sleep(0.2)
    return "" if os.environ.get("BROKEN") == "quietly" else inputs["query"].replace("question", "answer")

def lookup() -> str:
    return pathlib.Path(os.environ.get("DATA", "app.py")).read_text()[:6]

def is_even(run):
    if os.environ.get("BROKEN") == "evaluator":
        raise FileNotFoundError("words.txt")
    return run.outputs["output"][-1:] in "02468"
"""
FUNCTIONS = {"target": {"function": "app:answer"}, "evaluators": ["exact_match", {"function": "app:is_even"}]}
JUDGED = {"target": {"model": "writer"}, "judge": "grader", "evaluators": ["exact_match", "completeness"]}


def questions(count):
    return [{"query": f"question {n}", "reference": f"answer {n}"} for n in range(count)]


def id_of(worker):
    return next(json.loads(line)["worker"] for line in worker.stderr.splitlines() if '"ready"' in line)


def figures(summary):
    return {key: summary[key] for key in ("status", "items", "answers", "metrics", "errors")}


def workers_of_another_experiment(project, fleet):
    assert project.run([{"said": "yes"}] * 200, *fleet, name="other").code == 0
    return {row["done_by"]["target"] for row in project.export("other")}


@pytest.fixture
def start_fleet(project, redis_server):
    """Starts two workers and a third with these variables, which it returns."""

    def start(**env):
        project.write("app.py", APP)
        [odd] = project.workers(redis_server, "--concurrency", 20, env=env)
        project.workers(redis_server, "--concurrency", 20, count=2)
        return odd

    return start


@pytest.fixture
def fleet(redis_server):
    return ["--redis", redis_server.url]


@pytest.mark.parametrize("sickness", ["bad key", "bad key as a 400", "no route"])
def test_a_worker_that_cannot_call_the_provider_is_taken_out(project, simulate, start_fleet, fleet, sickness):
    os.environ["OPENAI_API_KEY"] = "sk-the-right-key"
    flags = ["--rpm", 60_000, "--api-key", "sk-the-right-key", "--dialect", "gemini" if "400" in sickness else "openai"]
    simulate(*flags)
    calm = project.run(questions(300), name="calm", **JUDGED).json
    provider = simulate(*flags, "--latency", 0.1)
    nowhere = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    sick = start_fleet(**nowhere if sickness == "no route" else {"OPENAI_API_KEY": "sk-the-wrong-key"})
    outcome = project.run(questions(300), *fleet, patience=60, **JUDGED)
    assert figures(outcome.json) == figures(calm)
    assert outcome.json["usage"]["calls"] == provider.stats["served"] == 600
    [named] = outcome.json["sick_workers"]
    assert named["id"] == id_of(sick)
    assert re.search("connect" if sickness == "no route" else "(?i)API key", named["cause"])
    assert "sk-the-wrong-key" not in outcome.stdout + outcome.stderr + sick.stderr


@pytest.mark.parametrize(("broken", "cause"), [("target", "libtokens.so"), ("evaluator", "words.txt")])
def test_a_worker_whose_environment_breaks_a_function_is_named_everywhere(project, start_fleet, fleet, broken, cause):
    sick = start_fleet(BROKEN=broken)
    calm = project.run(questions(600), name="calm", concurrency=200, **FUNCTIONS).json
    (project.folder / "calls.log").unlink()
    hold = project.write("hold", "")
    run = project.start("run", project.experiment(questions(600), **FUNCTIONS), "--json", *fleet)
    if broken == "evaluator":  # its items then take as long as the others', so the run is still going on
        run.wait_for_text("taking a worker out")
        status = project.cli("status", *fleet, "--json").json
        assert [worker["id"] for worker in status["workers"] if worker["taken_out_of"]] == [id_of(sick)]
        assert cause in project.cli("status", *fleet).stdout
        wait_until(lambda: cause in sick.stderr.partition("taken out")[0].splitlines()[-1])
        wait_until(lambda: id_of(sick) in workers_of_another_experiment(project, fleet))
    hold.unlink()
    assert run.wait() == 0
    assert figures(run.json) == figures(calm)
    [named] = run.json["sick_workers"]
    assert (named["id"], cause in named["cause"]) == (id_of(sick), True)
    assert id_of(sick) in project.cli("show", "trial").stdout
    assert id_of(sick) in run.stderr.partition("taking a worker out")[0].splitlines()[-1]
    rows = project.export()
    assert len({row["done_by"]["metrics"]["is_even"] for row in rows} - {id_of(sick)}) == 2
    assert (id_of(sick) in {row["done_by"]["target"] for row in rows}) == (broken == "evaluator")
    assert len((project.folder / "calls.log").read_text().splitlines()) == 600


def test_a_worker_that_a_firewall_refuses_is_taken_out_even_of_a_short_run(project, provider, start_fleet, fleet):
    provider.reply = lambda request: failure(403, "Blocked") if "other" in request.headers["authorization"] else "fine"
    sick = start_fleet(OPENAI_API_KEY="sk-other-network")
    summary = project.run(questions(9), *fleet, target={"model": "writer"}).json
    assert summary["items"] == {"total": 9, "done": 9, "errored": 0}
    assert [worker["id"] for worker in summary["sick_workers"]] == [id_of(sick)]


@pytest.mark.parametrize("sickness", ["always throttled", "calls hang"])
def test_a_worker_that_is_never_served_is_taken_out(project, provider, start_fleet, fleet, sickness):
    def reply(request):
        if "other" not in request.headers["authorization"]:
            return time.sleep(0.1) or "fine"
        return failure(429, "Rate limit reached") if sickness == "always throttled" else time.sleep(6) or "late"

    provider.reply, sick = reply, start_fleet(OPENAI_API_KEY="sk-other-account")
    models = {"writer": {"model": "writer", "timeout": 4}}
    summary = project.run(questions(100), *fleet, models=models, target={"model": "writer"}, patience=60).json
    assert summary["items"] == {"total": 100, "done": 100, "errored": 0}
    assert [worker["id"] for worker in summary["sick_workers"]] == [id_of(sick)]
    if sickness == "calls hang":
        assert max(Counter(request.text for request in provider.requests).values()) <= 4


def test_a_worker_on_which_a_tool_fails_is_taken_out_and_its_answers_are_dropped(project, provider, start_fleet, fleet):
    def reply(request):
        last = request.body["messages"][-1]
        return simulated(request) if last["role"] == "user" else "sorry" if "tool_failed" in last["content"] else "fine"

    provider.reply, sick = reply, start_fleet(DATA="/no/such/data.txt")
    rows = [row | {"reference": "fine"} for row in questions(36)]
    keys = {"target": {"model": "writer", "tools": ["app:lookup"]}, "evaluators": ["exact_match"]}
    summary = project.run(rows, *fleet, **keys).json
    [named] = summary["sick_workers"]
    assert (summary["metrics"]["exact_match"]["mean"], named["id"]) == (1, id_of(sick))
    assert named["cause"].endswith("lookup: FileNotFoundError(2, 'No such file or directory'): /no/such/data.txt")

    os.environ["DATA"] = "/no/such/data.txt"
    assert project.run(rows, **keys).json["warnings"][0].startswith("The tool lookup failed in 36 of 36 calls")
    assert project.cli("check", "trial.yaml", "--json").json["warnings"][0].startswith("The tool lookup failed")


def test_a_worker_with_no_route_does_not_hide_that_the_credit_has_run_out(project, provider, start_fleet, fleet):
    provider.reply = lambda _: failure(400, "Your credit balance is too low")
    cut_off = start_fleet(http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="")
    summary = project.run(questions(100), *fleet, target={"model": "writer"}, patience=60).json
    assert (summary["status"], summary["items"]["done"]) == ("paused", 0)
    assert "Your credit balance is too low" in summary["reason"]
    assert f"On {id_of(cut_off)}: writer: cannot connect" in summary["reason"]


def test_check_names_the_sick_worker_that_it_meets(project, provider, start_fleet, fleet):
    provider.reply = lambda request: failure(401, "Bad key") if "other" in request.headers["authorization"] else "fine"
    sick, file = (
        start_fleet(OPENAI_API_KEY="sk-other-key"),
        project.experiment(questions(3), target={"model": "writer"}),
    )
    [warning] = wait_until(lambda: project.cli("check", file, "--json", *fleet).json["warnings"])
    assert id_of(sick) in warning


def test_when_all_fail_or_the_rows_are_bad_no_worker_is_blamed(project, provider, start_fleet, fleet):
    start_fleet()
    rows = [{"query": f"bad {n}", "reference": "answer"} for n in range(60)]
    for some, errored in [(rows, 60), (rows[:30] + questions(200) + rows[30:], 60)]:
        summary = project.run(some, *fleet, **FUNCTIONS).json
        assert (summary["status"], summary["items"]["errored"], summary["sick_workers"]) == ("completed", errored, [])

    provider.reply = lambda _: failure(401, "Incorrect API key")
    summary = project.run(questions(100), *fleet, target={"model": "writer"}).json
    assert (summary["status"], summary["items"]["done"], summary["sick_workers"]) == ("paused", 0, [])
    assert summary["reason"] == "writer: HTTP 401: Incorrect API key"


def test_an_outage_of_the_provider_blames_no_worker(project, simulate, start_fleet, fleet):
    provider = simulate("--latency", 0.05, "--rpm", 1200)
    start_fleet()
    run = project.start("run", project.experiment(questions(150), retries=2, **JUDGED), "--json", *fleet)
    wait_until(lambda: project.done() >= 20)
    provider.outage(10)
    assert run.wait() == 0
    assert (run.json["items"]["errored"], run.json["sick_workers"], provider.stats["repeated"]) == (0, [], 0)


def test_with_only_a_sick_worker_left_the_run_waits_and_then_pauses(project, redis_server, fleet):
    project.write("app.py", APP)
    [sick] = project.workers(redis_server, "--concurrency", 10, env={"BROKEN": "evaluator"})
    [healthy] = project.workers(redis_server, "--concurrency", 10)
    run = project.start("run", project.experiment(questions(2000), patience=3, **FUNCTIONS), "--json", *fleet)
    run.wait_for_text("taking a worker out")
    healthy.popen.terminate()
    assert run.wait() == 3
    assert "Fix and restart one" in run.stderr
    assert (run.json["status"], run.json["items"]["errored"]) == ("paused", 0)
    assert f"has been taken out, such as {id_of(sick)}: is_even: FileNotFoundError" in run.json["reason"]


def test_a_worker_that_is_wrong_without_any_error_gets_a_warning(project, start_fleet, fleet):
    sick = start_fleet(BROKEN="quietly")
    summary = project.run(questions(900), *fleet, target=FUNCTIONS["target"], evaluators=["exact_match"]).json
    [warning] = summary["warnings"]
    assert re.match(f"The mean of exact_match is 0.000 over .* {id_of(sick)}, and 1.000 over the others", warning)
