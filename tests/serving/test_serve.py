import json
import os
import signal
import socket
import threading
from unittest import mock

import httpx2
import pytest

from evalfleet.runs.runner import Runner
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store import experiments
from evalfleet_worker.user_code import LIVE_MODULE
from support.processes import wait_until

TOKEN = "0123456789abcdef0123"
ROWS = [{"query": f"q{n}", "reference": "a", "said": "a"} for n in range(20)]


def drive_all(project):
    with project.store() as db:
        supervisor = Supervisor(Runner(db, has_notifier=True))
        supervisor.turn()
        wait_until(lambda: supervisor.idle)


def abandon(project, name, **values):
    with project.store() as db:
        experiments.change(db, project.stored(name), status="running", lease_owner="gone:1", lease_until=1, **values)


@pytest.mark.chaos
def test_serve_answers_and_notifies_and_on_sigterm_hands_back_with_nothing_lost(project, provider, hook):
    answering = threading.Event()
    provider.reply = lambda _: answering.wait(60) and "a"
    project.run(ROWS, "--detach", name="quick", notify={"url_env": "HOOK"})
    project.run(ROWS, "--detach", target={"model": "writer"}, concurrency=2, notify={"url_env": "HOOK"})
    serve = project.start("serve", "--port", 0, env={"EVALFLEET_TOKEN": TOKEN}).wait_for_text('"ready"')
    [url] = [json.loads(line)["url"] for line in serve.stderr.splitlines() if '"ready"' in line]
    wait_until(lambda: hook.requests and len(provider.requests) == 2)
    link = hook.requests[0].body["text"].splitlines()[-1]
    with httpx2.Client(base_url=url, verify=False) as web:
        assert (web.get("/healthz").status_code, web.get("/metrics").status_code) == (200, 401)
        web.headers["Authorization"] = f"Bearer {TOKEN}"
        assert 'name="trial"} 20.0' in web.get("/metrics").text
        assert project.stored("quick").id in web.get(link).raise_for_status().text
    serve.signal(signal.SIGTERM)
    wait_until(lambda: "Stopping" in (project.stored().note or ""))
    answering.set()
    assert serve.wait() == 0
    assert (project.stored().status, project.done(), len(hook.requests)) == ("queued", 2, 1)
    assert "secret-path" not in serve.stderr
    drive_all(project)
    assert (project.stored().status, len(provider.requests)) == ("completed", 20)


def test_only_what_can_be_run_is_taken_over_and_nothing_twice(project, provider):
    for name in ("orphan", "live", "later", "paused", "lethal"):
        project.run(ROWS, "--detach", name=name)
    project.run(
        ROWS,
        "--detach",
        name="keyless",
        models={"m": {"model": "m", "api_key_env": "UNSET_KEY"}},
        target={"model": "m"},
    )
    plan = project.stored("live").plan.model_copy(update={"functions": [f"{LIVE_MODULE}:<lambda>"]})
    abandon(project, "orphan")
    abandon(project, "lethal", lease_epoch=20)
    abandon(project, "live", plan=plan.model_dump_json())
    abandon(project, "later", plan='{"spec": {"key_of_a_later_release": 1}}')
    with project.store() as db:
        experiments.change(db, project.stored("paused"), status="paused")
        drive_all(project)
        drive_all(project)
        assert {found.name: (found.status, found.lease_epoch) for found in experiments.where(db)} == {
            "orphan": ("completed", 1),
            "live": ("running", 0),
            "later": ("running", 0),
            "paused": ("paused", 0),
            "lethal": ("paused", 21),
            "keyless": ("paused", 1),
        }
    assert "UNSET_KEY is not set" in project.stored("keyless").reason


def test_serve_refuses_what_it_cannot_listen_on_or_link_to(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        outcomes = {"Choose another --port": project.cli("serve", "--port", port)}
        with mock.patch("evalfleet.server.app.listen", side_effect=AssertionError("it would have listened")):
            outcomes["needs a token"] = project.cli("serve", "--host", "0.0.0.0")
        os.environ["EVALFLEET_PUBLIC_URL"] = "evals.example.com"
        outcomes["EVALFLEET_PUBLIC_URL is not a URL"] = project.cli("serve", "--port", port)
    for message, outcome in outcomes.items():
        assert outcome.code == 2
        assert message in outcome.stderr
