import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from fastapi.testclient import TestClient

from evalfleet_collector.web.app import create_app
from support.processes import wait_until

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)>'\"{{ 7 * 7 }}"


@pytest.fixture
def hostile():
    return HOSTILE


@pytest.fixture
def two_nights(project):
    """Runs `old` and then `new`, in which q0 to q7 get worse, q8 gets better and the rows come in reverse."""

    def rows(wrong):
        return [
            {
                "id": f"q{n}",
                "query": f"问题 {n} {HOSTILE}",
                "reference": f"ships in {n} days",
                "said": wrong.get(n, f"ships in {n} days"),
                HOSTILE: [HOSTILE[:50], "plain"][n % 2],
            }
            for n in range(12)
        ]

    keys = {"name": "trial", "evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "mean": 0.8}]}
    assert project.run(rows({8: "never"}), "--id", "old", **keys).code == 0
    worse = {n: f"ships in {n} weeks" for n in range(7)} | {7: HOSTILE}
    assert project.run(rows(worse)[::-1], "--id", "new", description=HOSTILE, **keys).code == 1


@pytest.fixture
def client_for(project):
    with ExitStack() as stack:

        def make(token=None, redis_url=None, host="localhost"):
            app = create_app(stack.enter_context(project.store()), redis_url, token)
            return stack.enter_context(TestClient(app, base_url=f"http://{host}"))

        yield make


@pytest.fixture
def site(project):
    """Serves the project's store on loopback, and gives the address. For both databases, ask for `any_store` first."""
    with ExitStack() as stack:

        def start(token=None):
            app = create_app(stack.enter_context(project.store()), None, token)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            wait_until(lambda: server.started)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start
