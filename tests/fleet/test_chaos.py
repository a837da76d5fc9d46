"""Real processes die, and real leases and claims run out."""

import itertools
import os
import random
import signal
import time

import pytest

from support.postgres import commits_a_write
from support.processes import free_port, wait_until
from support.proxy import Proxy

pytestmark = pytest.mark.chaos

JUDGED = {"target": {"model": "writer"}, "judge": "grader", "evaluators": ["exact_match", "completeness"]}
PRICED = {name: {"model": name, "price": {"input": 1, "output": 4}} for name in ("writer", "grader")}
APP = """
import os, pathlib, random, time

def note(name):
    with open("calls.log", "a") as log:
        print(name, file=log)

def slow(inputs):
    note(inputs["query"])
    time.sleep(float(os.environ.get("NAP", 0)))
    return "done"

def deadly(inputs):
    time.sleep(0.2)
    if inputs["query"] == "question 3":
        os._exit(1)
    time.sleep(0.2)
    return "done"

def varying(inputs):
    time.sleep(0.3)
    return str(random.random())

def length(run):
    if os.environ.get("BROKEN"):
        raise ImportError("libtokens.so is missing")
    return len(run.outputs["output"])

def echo(run):
    time.sleep(0.3)
    return {"key": "echo", "score": float(run.outputs["output"])}
"""


def questions(count):
    return [{"query": f"question {n}", "reference": f"answer {n}"} for n in range(count)]


def calls(project):
    log = project.folder / "calls.log"
    return log.read_text().splitlines() if log.exists() else []


def scores(project, name):
    return [(row["example_id"], {key: m["value"] for key, m in row["metrics"].items()}) for row in project.export(name)]


def test_kills_of_workers_redis_and_the_driver_change_no_score(project, simulate, redis_server):
    simulate("--rpm", 600_000)
    assert project.run(questions(600), name="calm", **JUDGED).code == 0
    provider, rng = simulate("--faults", 0.1, "--latency", 0.2, "--rpm", 60_000), random.Random(4)
    workers, fleet = project.workers(redis_server, "--concurrency", 10, count=2), ["--redis", redis_server.url]
    run = project.start("run", project.experiment(questions(600), **JUDGED), *fleet)
    for mark, victim in zip(
        range(40, 600, 70), ["worker", "redis", "worker", "driver", "redis", "worker"], strict=False
    ):
        wait_until(lambda mark=mark: project.done() >= mark)
        if victim == "redis":
            redis_server.restart_empty(down_for=rng.uniform(0.1, 2))
        elif victim == "driver":
            run.kill()
            run = project.start("resume", "trial", *fleet)
        else:
            workers.pop(rng.randrange(2)).kill()
            workers += project.workers(redis_server, "--concurrency", 10)
    assert run.wait() == 0
    assert scores(project, "trial") == scores(project, "calm")
    assert provider.stats["repeated"] <= 3 * 10 + 2 * 40
    assert all(worker.alive for worker in workers)


def test_sick_workers_a_distant_redis_and_lost_acknowledgements_change_no_figure(
    project, simulate, redis_server, postgres_proxy
):
    os.environ["OPENAI_API_KEY"] = "sk-the-right-key"
    project.write("app.py", APP)
    keys = JUDGED | {"evaluators": [*JUDGED["evaluators"], {"function": "app:length"}], "models": PRICED}
    simulate("--rpm", 600_000)
    calm = project.run(questions(900), name="calm", **keys).json
    provider, commits = (
        simulate("--rpm", 600_000, "--latency", 0.2, "--api-key", "sk-the-right-key"),
        itertools.count(1),
    )
    postgres_proxy.loses_reply = lambda sent: commits_a_write(sent, b"INSERT INTO scores") and next(commits) % 4 == 0
    no_route = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    with Proxy(redis_server.port, delay=0.05) as distance:
        redis_server.url = distance.in_url(redis_server.url)
        for env in ({"OPENAI_API_KEY": "sk-the-wrong-key"}, no_route, {"BROKEN": "1"}, {}):
            project.workers(redis_server, "--concurrency", 20, env=env)
        flags = ["--redis", redis_server.url, "--db", postgres_proxy.url, "--no-reuse"]
        stormy = project.run(questions(900), *flags, **keys).json
    assert (len(stormy["sick_workers"]), next(commits) > 4) == (3, True)
    for key in ("status", "items", "answers", "metrics", "errors", "usage"):
        assert stormy[key] == calm[key]
    assert provider.stats["repeated"] == 0


def test_each_stored_score_is_of_the_stored_answer_though_a_frozen_worker_wakes(project, redis_server):
    project.write("app.py", APP)
    frozen, _ = project.workers(redis_server, "--concurrency", 10, count=2)
    file = project.experiment(questions(400), target={"function": "app:varying"}, evaluators=[{"function": "app:echo"}])
    run = project.start("run", file, "--redis", redis_server.url)
    wait_until(lambda: project.done() >= 20)
    frozen.signal(signal.SIGSTOP)
    time.sleep(11.5)
    frozen.signal(signal.SIGCONT)
    assert run.wait() == 0
    assert [row["metrics"]["echo"]["value"] == float(row["response"]) for row in project.export()] == [True] * 400


def test_a_frozen_workers_items_run_elsewhere_and_a_slow_call_is_not_sent_twice(project, redis_server):
    project.write("app.py", APP)
    [first] = project.workers(redis_server, env={"NAP": "600"})
    file = project.experiment(questions(3), target={"function": "app:slow"})
    run = project.start("run", file, "--redis", redis_server.url)
    wait_until(lambda: len(calls(project)) == 3)
    project.workers(redis_server)
    time.sleep(35)  # longer than any claim, lease or wait in the queue
    assert len(calls(project)) == 3
    first.signal(signal.SIGSTOP)
    assert run.wait() == 0
    assert len(calls(project)) == 6


def test_an_item_that_kills_its_worker_is_errored_and_its_neighbours_are_not(project, redis_server):
    project.write("app.py", APP)
    file = project.experiment(questions(10), target={"function": "app:deadly"}, evaluators=["exact_match"])
    run = project.start("run", file, "--redis", redis_server.url)
    while run.alive:
        worker = project.start("worker", "--redis", redis_server.url)
        wait_until(lambda worker=worker: not (worker.alive and run.alive))
    errors = [row["error"] for row in project.export()]
    assert "killed its worker" in errors.pop(3)
    assert errors == [None] * 9


def test_items_wait_out_an_outage_without_using_attempts(project, simulate, redis_server):
    provider = simulate("--latency", 0.05, "--rpm", 1200)
    project.workers(redis_server)
    run = project.start(
        "run", project.experiment(questions(80), retries=2, **JUDGED), "--json", "--redis", redis_server.url
    )
    wait_until(lambda: project.done() >= 5)
    provider.outage(15)
    run.wait_for_text("Waiting for the provider")
    assert run.wait() == 0
    assert run.json["items"]["errored"] == 0
    assert provider.stats["faults"] < 60


def test_the_budget_holds_when_redis_is_emptied(project, simulate, redis_server):
    provider = simulate("--latency", 0.1, "--rpm", 1200)
    project.workers(redis_server, count=2)
    models = {"writer": {"model": "writer", "price": {"input": 1000, "output": 1000}, "params": {"max_tokens": 20}}}
    file = project.experiment(questions(400), models=models, target={"model": "writer"}, budget=2)
    run = project.start("run", file, "--redis", redis_server.url)
    wait_until(lambda: project.done() >= 40)
    redis_server.restart_empty()
    assert run.wait() == 3
    assert "budget" in run.stderr
    assert provider.stats["input_tokens"] + provider.stats["output_tokens"] <= 2000


def test_a_frozen_driver_is_fenced_out_when_it_wakes(project, simulate, redis_server, any_store):
    provider = simulate("--latency", 0.1, "--rpm", 60_000)
    project.workers(redis_server, "--concurrency", 4)
    first = project.start("run", project.experiment(questions(200), **JUDGED), "--redis", redis_server.url)
    wait_until(lambda: project.done() >= 10)
    with project.store() as db, db.writing():  # so that it is not frozen while it holds SQLite's one write lock
        first.signal(signal.SIGSTOP)
    second = project.start("resume", "trial", "--redis", redis_server.url)
    wait_until(lambda: project.done() >= 80)
    first.signal(signal.SIGCONT)
    assert (first.wait(), second.wait()) == (3, 0)
    assert "taken over" in first.stderr
    assert provider.stats["repeated"] == 0


def test_a_minute_of_declines_pauses_with_the_reason(project, provider, redis_server):
    project.workers(redis_server)
    models = {"writer": {"model": "writer", "api_key_env": "WRITER_KEY"}}
    outcome = project.run(questions(3), "--redis", redis_server.url, models=models, target={"model": "writer"})
    assert (outcome.code, outcome.json["status"], outcome.json["items"]["errored"]) == (3, "paused", 0)
    assert "WRITER_KEY is not set" in outcome.json["reason"]
