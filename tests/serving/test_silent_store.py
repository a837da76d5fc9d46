"""PostgreSQL stops answering, with no reset, under real processes with their real deadlines."""

import json
import signal
import threading
from collections import Counter

import httpx2
import pytest

from support.processes import wait_until

pytestmark = pytest.mark.chaos

QUERIES = [f"question {n}" for n in range(40)]
TOKEN = "0123456789abcdef0123"


@pytest.fixture
def proxy(postgres_proxy):
    return postgres_proxy


@pytest.fixture
def fall_silent(project, provider, proxy):
    """Writes trial.yaml. The function silences the store after ten items, while the next calls are in flight."""
    silent = threading.Event()
    provider.reply = lambda request: (request.text in QUERIES[:10] or silent.wait(120)) and request.text
    rows = [{"query": query, "reference": query} for query in QUERIES]
    project.experiment(rows, target={"model": "writer"}, evaluators=["exact_match"], concurrency=12)

    def fall():
        wait_until(lambda: project.done() == 10)
        proxy.is_silent = True
        silent.set()

    yield fall
    silent.set()


@pytest.mark.parametrize("is_fleet", [False, True], ids=["embedded", "fleet"])
def test_serve_says_so_and_recovers_with_no_repeated_call(request, project, provider, proxy, fall_silent, is_fleet):
    flags = []
    if is_fleet:
        project.workers(redis := request.getfixturevalue("redis_server"))
        flags = ["--redis", redis.url]
    project.cli("run", "trial.yaml", "--detach")
    serve = project.start("serve", "--port", 0, "--db", proxy.url, *flags, env={"EVALFLEET_TOKEN": TOKEN})
    serve.wait_for_text('"ready"')
    [url] = [json.loads(line)["url"] for line in serve.stderr.splitlines() if '"ready"' in line]
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with httpx2.Client(base_url=url, verify=False, timeout=60) as web:
        fall_silent()
        page = web.get("/", headers=bearer)
        assert (page.status_code, "PostgreSQL has not answered" in page.text) == (503, True)
        assert web.get("/api/experiments/trial", headers=bearer).status_code == 503
        assert "evalfleet_store_up 0.0" in web.get("/metrics", headers=bearer).text
        wait_until(lambda: web.get("/healthz").status_code == 503)
        assert web.get("/healthz").text.startswith("the store has not answered for")
        assert web.get("/livez").status_code == 200
        proxy.is_silent = False
        wait_until(lambda: web.get("/healthz").status_code == 200 and project.stored().status == "completed")
        assert web.get("/api/experiments/trial", headers=bearer).json()["metrics"]["exact_match"]["mean"] == 1
    assert Counter(each.text for each in provider.requests) == Counter(QUERIES)
    proxy.is_silent = True
    serve.signal(signal.SIGTERM)
    assert serve.wait(60) == 0
    assert "Traceback" not in serve.stderr


def test_ctrl_c_ends_a_run_and_other_commands_give_up(project, proxy, fall_silent):
    run = project.start("run", "trial.yaml", "--db", proxy.url)
    fall_silent()
    show = project.start("show", "trial", "--db", proxy.url)
    run.signal(signal.SIGINT)
    assert (run.wait(60), show.wait(60)) == (3, 2)
    for process in (run, show):
        assert "PostgreSQL has not answered" in process.stderr.splitlines()[-1]
        assert "Traceback" not in process.stderr
    assert project.cli("resume", "trial", "--json").json["metrics"]["exact_match"]["mean"] == 1
