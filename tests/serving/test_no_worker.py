"""A run that `serve` drives has no worker, or holds up later slots. A slot comes by setting the store's record back."""

import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import select, update

from evalfleet.runs import notifications
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import ScheduledFile
from evalfleet.server.scheduler import Scheduler
from evalfleet.server.service import Service
from evalfleet_collector.store import experiments, schedules, tables
from support.processes import wait_until

YEAR = 366 * 86400
ROWS = [{"query": f"q{n}", "said": "a", "reference": "a"} for n in range(6)]
KEYS = {"evaluators": ["exact_match"], "schedule": {"cron": "0 0 1 1 *"}, "notify": {"url_env": "HOOK"}}
NO_WORKER, COMPLETED = "trial: no worker is alive", "trial: Completed, with no gate"
LATE = "trial: the scheduled run is late"


@pytest.fixture
def db(project):
    with project.store() as opened:
        yield opened


@pytest.fixture
def serve(db, redis_server, monkeypatch):
    """Starts what `serve` runs in the background."""
    monkeypatch.setattr("evalfleet.server.service.TURN_SECONDS", 0.05)
    with ExitStack() as stack:

        def start():
            service = Service(
                Runner(db, redis_server.url, has_notifier=True), [ScheduledFile(Path("trial.yaml"))], None
            )
            service.start()
            stack.callback(service.stop)
            wait_until(lambda: schedules.cursors(db, "trial"))
            return service

        yield start


def set_back(db, seconds):
    db.write(update(tables.slots).values(taken_until=tables.slots.c.taken_until - seconds))


def headlines(hook):
    return [request.body["text"].splitlines()[0] for request in hook.requests]


def test_the_webhook_hears_once_and_the_run_goes_on_when_a_worker_comes(
    any_store, project, db, serve, hook, redis_server
):
    project.experiment(ROWS, patience=0.5, **KEYS)
    first = serve()
    set_back(db, YEAR)
    [message] = wait_until(lambda: hook.requests, timeout=20)
    for part in (NO_WORKER, project.stored().id, "0 of 6 items", "`evalfleet worker`"):
        assert part in message.body["text"]
    with redis_server.client() as redis:
        assert redis.llen("evalfleet:unfinished") == 6  # an autoscaler is still asked for workers
    first.stop()
    with mock.patch.object(notifications, "alert", wraps=notifications.alert) as alert:
        serve()
        wait_until(lambda: alert.called)
    project.workers(redis_server)
    wait_until(lambda: COMPLETED in headlines(hook))
    assert headlines(hook) == [NO_WORKER, COMPLETED]


def test_a_worker_that_comes_within_patience_is_no_news(project, db, serve, hook, redis_server):
    project.experiment(ROWS, **KEYS)
    serve()
    set_back(db, YEAR)
    wait_until(lambda: (run := project.stored()) and "No worker" in (run.note or ""))
    project.workers(redis_server)
    assert wait_until(lambda: headlines(hook)) == [COMPLETED]


def test_the_next_slot_takes_the_place_of_a_run_with_no_worker(project, db, serve, hook, redis_server):
    project.cli("run", project.experiment(ROWS, patience=0.5, **KEYS), "--detach", "--id", "earlier")
    serve()
    wait_until(lambda: hook.requests, timeout=20)
    set_back(db, YEAR)
    wait_until(lambda: len(hook.requests) == 2)
    later, earlier = experiments.where(db)
    assert (later.status, earlier.status, earlier.stop_reason) == ("running", "paused", "no_worker")
    assert "evalfleet resume earlier" in hook.requests[0].body["text"]
    project.workers(redis_server)
    wait_until(lambda: COMPLETED in headlines(hook))
    assert headlines(hook) == [NO_WORKER, NO_WORKER, COMPLETED]
    assert project.cli("resume", "earlier", "--redis", redis_server.url).code == 0


def test_workers_that_vanish_in_mid_run_are_reported(project, db, serve, hook, redis_server, provider):
    going_on = threading.Event()
    provider.reply = lambda request: (request.text in ("q0", "q1") or going_on.wait(60)) and "a"
    file = project.experiment(ROWS, target={"model": "writer"}, concurrency=1, patience=0.5, **KEYS)
    project.cli("run", file, "--detach")
    [worker] = project.workers(redis_server, "--grace", 0)
    serve()
    wait_until(lambda: project.done() == 2)
    worker.signal(signal.SIGTERM)
    [message] = wait_until(lambda: hook.requests, timeout=30)
    assert "2 of 6 items" in message.body["text"]
    going_on.set()
    project.workers(redis_server)
    wait_until(lambda: COMPLETED in headlines(hook))
    assert headlines(hook) == [NO_WORKER, COMPLETED]


def test_a_foreground_run_keeps_waiting_and_the_slot_that_it_holds_up_is_reported(
    project, db, serve, hook, redis_server
):
    run = project.start("run", project.experiment(ROWS, patience=0.2, **KEYS), "--redis", redis_server.url)
    wait_until(lambda: (found := project.stored()) and "No worker" in (found.note or ""))
    serve()
    set_back(db, YEAR)
    [message] = wait_until(lambda: hook.requests, timeout=20)
    assert "No worker is alive" in message.body["text"]
    time.sleep(0.5)
    assert (run.alive, project.stored().status, headlines(hook)) == (True, "running", [LATE])
    project.workers(redis_server)
    assert run.wait() == 0
    wait_until(lambda: headlines(hook) == [LATE, COMPLETED, COMPLETED])


def test_a_late_slot_is_reported_once_among_copies_and_again_when_it_is_skipped(any_store, project, db, hook):
    project.cli("run", project.experiment(ROWS, **KEYS), "--detach", "--id", "slow")

    def turn_new_copies():
        for _ in range(3):
            Scheduler(Runner(db), ScheduledFile(Path("trial.yaml"))).turn()
            notifications.deliver_next(db, None)
        return [request.body["text"] for request in hook.requests]

    assert turn_new_copies() == []
    set_back(db, YEAR)
    [late] = turn_new_copies()
    assert late.startswith(LATE)
    assert "-01-01 00:00 UTC waits for slow, which is queued, with 0 of 6 items done" in late
    assert "evalfleet cancel slow" in late
    set_back(db, YEAR)
    [_, skipped] = turn_new_copies()
    assert "are skipped" in skipped

    db.write(update(tables.notices).values(due=0))  # a year on, the store forgets what it has sent
    for _ in range(2):
        notifications.deliver_next(db, None)
    assert (db.fetch(select(tables.notices)), len(hook.requests)) == ([], 2)
