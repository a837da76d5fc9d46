"""Redis is far away or full, and the store is slow, full, or loses an acknowledgement."""

import itertools
import resource
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

from evalfleet_shared.fleet import keys
from evalfleet_worker.health import probe
from support.postgres import commits_a_write
from support.processes import free_port, wait_until
from support.proxy import Proxy

pytestmark = pytest.mark.chaos

TARGET = {"target": {"model": "writer"}}
JUDGED = {**TARGET, "judge": "grader", "evaluators": ["exact_match", "completeness"]}
PRICED = {name: {"model": name, "price": {"input": 1, "output": 4}} for name in ("writer", "grader")}


def questions(count):
    return [{"query": f"question {n}", "reference": f"answer {n}"} for n in range(count)]


def figures(summary):
    return {key: summary[key] for key in ("status", "items", "answers", "metrics", "errors", "usage", "warnings")}


def calls_by_text(provider):
    return Counter(Counter(request.text for request in provider.requests).values())


def test_a_distant_redis_leaves_every_slot_in_use_and_changes_no_figure(project, simulate, redis_server):
    simulate("--rpm", 600_000)
    calm = project.run(questions(400), name="calm", models=PRICED, **JUDGED).json
    provider = simulate("--rpm", 600_000, "--latency", 0.3)
    with Proxy(redis_server.port, delay=0.05) as proxy:
        redis_server.url = proxy.in_url(redis_server.url)
        project.workers(redis_server, "--concurrency", 30)
        far = project.run(questions(400), "--redis", redis_server.url, models=PRICED, **JUDGED).json
    assert figures(far) == figures(calm)
    assert (provider.stats["peak_in_flight"], provider.stats["repeated"]) == (30, 0)


def test_large_answers_and_rows_pass_through_a_redis_that_holds_few_of_them(project, provider, start_redis):
    redis, arrivals, answered = start_redis("--maxmemory", "12mb"), itertools.count(), threading.Barrier(30)

    def reply(request):
        if next(arrivals) < answered.parties:
            answered.wait()  # so that more arrive together than Redis can hold
        return request.text + "x" * 2**20

    provider.reply = reply
    project.workers(redis, count=2)
    rows = [row | {"notes": "y" * 2**18} for row in questions(80)]
    summary = project.run(rows, "--redis", redis.url, patience=60, **TARGET).json
    assert summary["items"] == {"total": 80, "done": 80, "errored": 0}
    assert calls_by_text(provider) == {1: 80}


def test_a_worker_whose_results_redis_refuses_is_unhealthy_and_loses_none(project, provider, redis_server, spawn):
    def fill_redis(request):
        with redis_server.client() as client:
            client.config_set("maxmemory", 1)
        return "fine"

    provider.reply, port = fill_redis, free_port()
    script = "from evalfleet_worker.runtime import celery_worker as w; w.STUCK_SECONDS = 8\n"
    script += "from evalfleet.cli.app import main; main()"
    worker = spawn([sys.executable, "-c", script, "worker", "--redis", redis_server.url, "--health-port", port])
    worker.wait_for_text('"ready"')
    run = project.start("run", project.experiment(questions(1), **TARGET), "--redis", redis_server.url)
    assert wait_until(lambda: probe(port)).startswith("503: Redis does not take its results: it is full")
    assert "does not take the results of worker" in project.cli("status", "--redis", redis_server.url).stdout
    with redis_server.client() as client:
        client.config_set("maxmemory", 0)
    assert (run.wait(), probe(port), len(provider.requests)) == (0, None, 1)


def test_deleting_a_run_that_a_full_redis_paused_frees_redis_and_the_worker(project, provider, start_redis):
    redis = start_redis("--maxmemory", "4mb")
    provider.reply, fleet = lambda _: "x" * 4_000_000, ["--redis", redis.url]
    project.workers(redis)
    summary = project.run(questions(2), *fleet, patience=1, **TARGET).json
    assert (summary["status"], "no room for 4,001 kB more; raise maxmemory" in summary["reason"]) == ("paused", True)
    assert project.cli("delete", "trial", *fleet).code == 0
    with redis.client() as client:
        client.config_set("maxmemory", 0)
        wait_until(lambda: '"loads":{}' in client.hvals(keys.WORKERS)[0])
        assert [client.type(key) for key in client.keys("evalfleet:experiment:*")] == ["string"]


def test_a_slow_store_repeats_no_call(project, simulate, redis_server):
    """Each lock outlasts the time after which an item that its worker no longer lists is taken for lost."""
    provider = simulate("--rpm", 600_000, "--latency", 1, "--jitter", 0.9)
    project.workers(redis_server, count=3)
    run = project.start("run", project.experiment(questions(600), **TARGET), "--json", "--redis", redis_server.url)
    wait_until(project.done)
    with project.store() as db, closing(sqlite3.connect(db.url.database, timeout=60, isolation_level=None)) as other:
        for _ in range(3):
            other.execute("BEGIN IMMEDIATE")
            time.sleep(6.5)
            other.execute("COMMIT")
            time.sleep(0.12)
    assert (run.wait(), run.json["items"]["done"], provider.stats["repeated"]) == (0, 600, 0)


@pytest.mark.parametrize("written", [b"INSERT INTO scores", b"summary="], ids=["results", "the summary"])
def test_a_commit_whose_acknowledgement_is_lost_changes_no_figure(project, simulate, postgres_proxy, mode, written):
    simulate("--rpm", 600_000)
    calm = project.run(questions(200), name="calm", models=PRICED, **JUDGED).json
    provider, commits, lost = simulate("--rpm", 600_000, "--latency", 0.2), itertools.count(), []

    def loses_reply(sent):
        if commits_a_write(sent, written):
            lost.append(next(commits) % 3 == 0)
            return lost[-1]
        return False

    postgres_proxy.loses_reply = loses_reply
    file = project.experiment(questions(200), models=PRICED, concurrency=40, budget=5, **JUDGED)
    run = project.start("run", file, "--json", "--no-reuse", "--db", postgres_proxy.url, *mode)
    assert (run.wait(), any(lost)) == (0, True)
    assert figures(run.json) == figures(calm)
    assert provider.stats["repeated"] == 0


@pytest.fixture
def run_until_the_disk_is_full(project, provider):
    """No file of the run can grow. A few calls are in flight, and most of the items in hand wait for their quota."""
    is_full = threading.Event()

    def start(**keys):
        provider.reply = lambda request: (int(request.text.split()[1]) < 20 or is_full.wait()) and request.text
        models = {"writer": {"model": "writer", "rpm": 1200}}
        run = project.start("run", project.experiment(questions(150), models=models, **TARGET, **keys), "--json")
        wait_until(lambda: project.done() == 20 and len(provider.requests) > 24)
        resource.prlimit(run.popen.pid, resource.RLIMIT_FSIZE, (2**14, resource.RLIM_INFINITY))
        is_full.set()
        return run.wait_for_text("Waiting for the store")

    yield start
    is_full.set()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_a_full_disk_stops_the_calls_and_their_results_wait_for_room(project, provider, run_until_the_disk_is_full):
    run = run_until_the_disk_is_full()
    time.sleep(0.5)
    calls = len(provider.requests)
    time.sleep(4)
    assert (len(provider.requests), project.done()) == (calls, 20)
    resource.prlimit(run.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert (run.wait(), calls_by_text(provider)) == (0, {1: 150})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_past_its_patience_a_full_disk_says_what_is_lost(project, provider, run_until_the_disk_is_full):
    run = run_until_the_disk_is_full(patience=1)
    assert run.wait() == 3
    assert f'"items": {len(provider.requests) - 20}, "event": "the store never took some results' in run.stderr
    assert project.cli("resume", "trial", "--json").json["items"] == {"total": 150, "done": 150, "errored": 0}


WRAPPED = """
import openai, time
from evalfleet.wrappers import wrap_openai

client = wrap_openai(openai.OpenAI(api_key="none"))

def answer(inputs):
    time.sleep(0.5)
    reply = client.chat.completions.create(model="local", messages=[{"role": "user", "content": inputs["query"]}])
    return reply.choices[0].message.content
"""


def test_a_judge_that_waits_for_a_slot_does_not_keep_the_quota_from_the_function_in_it(project, provider, redis_server):
    project.write("app.py", WRAPPED)
    keys = {
        "models": {"local": {"model": "local", "max_in_flight": 1}},
        "judge": "local",
        "evaluators": ["completeness"],
    }
    with Proxy(redis_server.port, delay=0.02) as proxy:
        redis_server.url = proxy.in_url(redis_server.url)
        project.workers(redis_server, "--concurrency", 1)
        file = project.experiment(questions(4), target={"function": "app:answer"}, **keys)
        assert project.start("run", file, "--redis", redis_server.url).wait(60) == 0
