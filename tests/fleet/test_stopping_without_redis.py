"""A node that is drained can take Redis and a worker together."""

import signal
import threading
import time

import pytest

from support.processes import wait_until


@pytest.fixture
def busy(project, provider, redis_server):
    """Starts a run and a worker. Returns them, with the event that lets the five calls in flight end."""

    def start(grace):
        answering = threading.Event()
        provider.reply = lambda request: answering.wait() and "fine"
        [worker] = project.workers(redis_server, "--grace", grace)
        file = project.experiment([{"query": f"question {n}"} for n in range(5)], target={"model": "writer"})
        run = project.start("run", file, "--redis", redis_server.url)
        wait_until(lambda: len(provider.requests) == 5)
        return run, worker, answering

    return start


def stop(worker, answering):
    worker.signal(signal.SIGTERM)
    worker.wait_for_text('"stopping"')
    answering.set()


def test_a_worker_keeps_paid_results_for_its_grace(busy, provider, redis_server):
    run, worker, answering = busy(grace=600)
    redis_server.process.kill()
    stop(worker, answering)
    time.sleep(5)  # longer than it waits for Redis once the grace is over
    redis_server.start()
    assert worker.wait() == 0
    assert (run.wait(60), len(provider.requests)) == (0, 5)  # with no worker left to repeat anything


def test_a_second_signal_ends_the_wait_for_redis(busy, redis_server):
    _, worker, answering = busy(grace=600)
    redis_server.process.kill()
    stop(worker, answering)
    worker.wait_for_text("Redis is unreachable")
    worker.signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert "has not taken the last results" in worker.stderr


def test_a_worker_leaves_cleanly_although_redis_is_frozen(busy, redis_server):
    _, worker, answering = busy(grace=1)
    redis_server.process.signal(signal.SIGSTOP)
    stop(worker, answering)
    assert worker.wait(60) == 0
    assert "has not taken the last results" in worker.stderr
