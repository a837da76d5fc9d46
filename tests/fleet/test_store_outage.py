"""PostgreSQL becomes unreachable in mid-run."""

import threading
import time
from collections import Counter

import pytest

from support.processes import wait_until

pytestmark = pytest.mark.chaos

QUERIES = [f"question {n}" for n in range(40)]
STORED_BEFORE = QUERIES[:10]


@pytest.fixture
def run_until_outage(project, provider, postgres_proxy, mode):
    """Starts a run, and cuts it off from the store after ten items, while the next calls are in flight."""
    outage_began = threading.Event()

    def reply(request):
        if request.text not in STORED_BEFORE:
            outage_began.wait()
        return request.text

    def start(**keys):
        rows = [{"query": query, "reference": query} for query in QUERIES]
        file = project.experiment(rows, target={"model": "writer"}, evaluators=["exact_match"], concurrency=12, **keys)
        run = project.start("run", file, "--db", postgres_proxy.url, *mode)
        wait_until(lambda: project.done() == len(STORED_BEFORE))
        postgres_proxy.is_cut = True
        outage_began.set()
        return run

    provider.reply = reply
    yield start
    outage_began.set()


def passed_responses(project):
    return [row["response"] for row in project.export() if row["metrics"]["exact_match"]["outcome"] == "passed"]


@pytest.mark.parametrize("seconds", [2, 17], ids=["brief", "longer-than-the-lease"])
def test_an_outage_within_patience_is_waited_out(project, provider, postgres_proxy, run_until_outage, seconds):
    run = run_until_outage().wait_for_text("Waiting for the store")
    time.sleep(seconds)
    assert (run.alive, project.done()) == (True, len(STORED_BEFORE))
    postgres_proxy.is_cut = False
    assert run.wait() == 0
    assert passed_responses(project) == QUERIES
    assert Counter(request.text for request in provider.requests) == Counter(QUERIES)


def test_an_outage_beyond_patience_stops_the_run_and_resume_finishes(
    project, provider, postgres_proxy, run_until_outage, mode
):
    run = run_until_outage(patience=2)
    assert run.wait(60) == 3
    assert "Traceback" not in run.stderr
    assert "The store failed" in run.stderr.splitlines()[-1]
    postgres_proxy.is_cut = False
    assert project.cli("resume", "trial", "--db", postgres_proxy.url, *mode).code == 0
    assert passed_responses(project) == QUERIES
    calls = Counter(request.text for request in provider.requests)
    # Redis keeps the results that the store could not take. In one process they end with it.
    assert {calls[query] for query in (QUERIES if mode else STORED_BEFORE)} == {1}
