import threading

import pytest

from evalfleet.server.service import BackgroundLoop
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_shared.errors import Refused
from evalfleet_worker.health import health_check, probe
from support.processes import free_port, wait_until


def test_the_probe_fails_while_a_loop_is_stuck_and_when_nothing_answers():
    port, stopping, freed = free_port(), threading.Event(), threading.Event()
    loop = BackgroundLoop("the dispatcher", freed.wait, timeout=0.8, stopping=stopping)
    with health_check(loop.health_problem, port):
        loop.start()
        assert wait_until(lambda: probe(port)).startswith("503: the dispatcher has been stuck")
        freed.set()
        wait_until(lambda: probe(port) is None)
    stopping.set()
    assert probe(port).startswith("no answer")


BLOCKING = """
    import pathlib, time
    from evalfleet_worker.runtime import celery_worker

    async def answer(inputs):
        celery_worker.STUCK_SECONDS = 3  # spares the test a minute
        while not pathlib.Path("freed").exists():
            time.sleep(0.05)
        celery_worker.STUCK_SECONDS = 60
        return "a"
"""


@pytest.mark.chaos
def test_a_real_worker_fails_its_check_while_a_function_blocks_its_loop(project, redis_server):
    project.write("blocking.py", BLOCKING)
    port, file = free_port(), project.experiment([{"query": "q"}], target={"function": "blocking:answer"})
    project.workers(redis_server, "--health-port", port)
    assert probe(port) is None
    run = project.start("run", file, "--redis", redis_server.url)
    assert wait_until(lambda: probe(port)) == "503: the event loop is blocked"
    project.write("freed", "")
    assert (run.wait(), probe(port)) == (0, None)


def test_a_loop_outlives_its_errors(monkeypatch):
    monkeypatch.setattr("evalfleet.server.service.SECONDS_AFTER_ERROR", 0)
    errors, stopping = [StoreUnavailable("down"), KeyError("a bug")], threading.Event()

    def turn():
        if errors:
            raise errors.pop()
        stopping.set()

    BackgroundLoop("the notifier", turn, timeout=60, stopping=stopping).run()
    assert errors == []


def test_a_port_in_use_is_refused():
    port = free_port()
    with health_check(str, port), pytest.raises(Refused, match="--health-port"), health_check(str, port):
        pass
