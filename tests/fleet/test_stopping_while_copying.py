"""A stop is obeyed while stored results are being copied, and a resume copies the rest."""

import asyncio
import os
import signal
from unittest import mock

import pytest

from evalfleet import aevaluate
from evalfleet.runs import reuse
from evalfleet.runs.runner import Runner
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store import leases
from support.processes import wait_until

ROWS = [{"query": f"question {n}"} for n in range(12)]
KEYS = {"target": {"model": "m"}, "judge": "j", "evaluators": ["coherence"]}


def after_the_first_page(action):
    """Pages are of four items."""
    pending, collect = [action], reuse.collect

    def collect_and_act(*arguments):
        collected = collect(*arguments)
        if pending:
            pending.pop()()
        return collected

    return mock.patch.multiple(reuse, collect=collect_and_act, _PAGE=4)


@pytest.fixture
def check_stopped(project, provider):
    assert project.run(ROWS, "--id", "first", **KEYS).code == 0
    paid = len(provider.requests)

    def check(status):
        assert (project.stored("second").status, project.stored("second").done) == (status, 4)
        summary = project.cli("resume", "second", "--json").json
        assert (summary["status"], summary["items"]) == ("completed", {"total": 12, "done": 12, "errored": 0})
        assert len(provider.requests) == paid

    return check


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", [("run", "trial.yaml", "--reuse-answers"), ("rescore", "first", "trial.yaml")])
def test_a_signal_pauses_the_copying(project, check_stopped, command, number):
    with after_the_first_page(lambda: os.kill(os.getpid(), number)):
        outcome = project.cli(*command, "--id", "second")
    assert (outcome.code, "It was interrupted" in outcome.stderr) == (3, True)
    check_stopped("paused")


def test_cancel_stops_the_copying(project, check_stopped):
    def cancel():
        with project.store() as db:
            leases.cancel(db, project.stored("second"))
        for _ in range(2):  # the driver learns of it when it renews its lease
            until = project.stored("second").lease_until
            wait_until(lambda until=until: project.stored("second").lease_until != until)

    with after_the_first_page(cancel):
        project.cli("run", "trial.yaml", "--reuse-answers", "--id", "second")
    check_stopped("cancelled")


def test_serve_hands_back_while_it_copies(project, check_stopped):
    project.cli("run", "trial.yaml", "--reuse-answers", "--id", "second", "--detach")
    with project.store() as db:
        supervisor = Supervisor(Runner(db))
        with after_the_first_page(lambda: supervisor.hand_back(25)):
            supervisor.turn()
            wait_until(lambda: supervisor.idle)
    check_stopped("queued")


@pytest.mark.parametrize("is_async", [True, False])
def test_cancelling_aevaluate_stops_the_reading_of_its_data(project, is_async):
    read = []

    async def main():
        def rows():
            for index in range(1000):
                read.append(index)
                if index == 3:
                    loop.call_soon_threadsafe(task.cancel)
                    if not is_async:
                        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), loop).result()
                yield {"said": str(index)}

        async def async_rows():
            for row in rows():
                yield row

        loop, data = asyncio.get_running_loop(), async_rows() if is_async else rows()
        task = asyncio.create_task(aevaluate({"column": "said"}, data=data, experiment_prefix="trial"))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert (len(read) < 1000, project.stored()) == (True, None)
