"""A function that computes gets its true latency and the true cause, and one that waits is not held back.

Functions burn their own thread's CPU time, and the bounds are wide, since other processes share the machine.
"""

import asyncio
import resource
import sys
import time
from statistics import median

import pytest

from evalfleet_worker.execution.admission import CpuAdmission
from support.processes import wait_until

APP = """
import asyncio, os, threading, time

BARRIER = threading.Barrier(24, timeout=60)

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))

def burns(inputs):
    spin(0.05)
    return "done"

async def burns_on_the_loop(inputs):
    await asyncio.sleep(0)
    return burns(inputs)

async def burns_in_a_task(inputs):
    return await asyncio.create_task(burns_on_the_loop(inputs))

async def blocks(inputs):
    time.sleep(0.05)
    return "done"

async def blocks_and_signs(inputs):
    os.mkdir(f"call {inputs['query']}")
    time.sleep(0.3)
    return "done"

def waits(inputs):
    BARRIER.wait()
    time.sleep(0.2)
    return "done"

async def waits_in_a_thread(inputs):
    return await asyncio.to_thread(waits, inputs)

def burns_and_waits(inputs):
    spin(0.02)
    return waits(inputs)

def waits_and_burns(inputs):
    BARRIER.wait()
    spin(0.15)
    return "done"

async def waits_behind_other_work(inputs):
    asyncio.get_running_loop().call_soon(time.sleep, 0.1)  # as another variant's engine would hold the loop
    await asyncio.sleep(0.01)
    return "done"

async def blocking_evaluator(outputs):
    time.sleep(0.1)
    return True
"""


@pytest.fixture
def run(project):
    project.write("app.py", APP)

    def run(function, count, *flags, timeout=600, **keys):
        target = {"function": f"app:{function}", "timeout": timeout}
        summary = project.run([{"query": str(n)} for n in range(count)], *flags, target=target, **keys).json
        assert summary["items"] == {"total": count, "done": count, "errored": 0}, summary["errors"]
        return summary

    return run


def warns_of_latency(summary):
    return any("is probably too high" in warning for warning in summary["warnings"])


def test_a_function_that_computes_has_its_own_latency_and_no_timeout_from_queueing(run, mode):
    assert 0.05 <= run("burns", 60, *mode, timeout=1.5, concurrency=60)["latency"]["p50"] < 0.2


@pytest.mark.parametrize("function", ["burns_on_the_loop", "burns_in_a_task", "blocks"])
def test_so_has_an_async_one(run, function):
    assert 0.049 <= run(function, 32)["latency"]["p50"] < 0.4


@pytest.mark.parametrize("function", ["waits", "waits_in_a_thread", "burns_and_waits"])
def test_functions_that_wait_run_at_once_and_keep_their_wall_time(project, run, function):
    run(function, 48, concurrency=24)
    assert median(row["target"]["latency"] for row in project.export()) >= 0.2


def test_the_first_calls_of_a_function_that_computes_and_then_waits_start_one_at_a_time():
    async def main():
        admission, started_together = CpuAdmission(), []
        turns = [admission.request("function") for _ in range(16)]
        for index, turn in enumerate(turns[1:], 1):
            await turn.granted
            started_together.append(sum(later.granted.done() for later in turns[index:]))
            end = time.thread_time() + 0.015
            while time.thread_time() < end:
                pass
        await admission.close()
        return started_together

    assert asyncio.run(main()) == [1] * 15


def test_calls_that_collide_after_they_began_get_a_warning_and_no_timeout(run):
    assert warns_of_latency(run("waits_and_burns", 24, timeout=2.5))


def test_a_model_call_behind_a_blocked_loop_gets_a_warning(project, provider):
    project.write("app.py", APP)
    rows, keys = [{"query": str(n)} for n in range(30)], {"target": {"model": "m"}, "concurrency": 4}
    assert warns_of_latency(project.run(rows, evaluators=[{"function": "app:blocking_evaluator"}], **keys).json)
    assert not warns_of_latency(project.run(rows, evaluators=["non_empty"], **keys).json)


@pytest.mark.parametrize(
    "keys", [{"evaluators": ["latency"]}, {"evaluators": ["non_empty"], "matrix": {"retries": [1]}}]
)
def test_so_does_a_call_behind_any_work_where_latency_is_scored_or_compared(project, keys):
    project.write("app.py", APP)
    rows, target = [{"query": str(n)} for n in range(10)], {"function": "app:waits_behind_other_work"}
    assert warns_of_latency(project.run(rows, target=target, concurrency=1, **keys).json)


@pytest.mark.parametrize(
    ("function", "on_fleet", "cause", "fix"),
    [
        ("burns", False, "the CPU of this process", "processes would help, and a higher `concurrency` would not"),
        ("burns", True, "the CPU of the workers", "More worker processes would help, and a higher `concurrency`"),
        ("blocks", False, "blocks the event loop", "Make it a plain function"),
    ],
)
def test_status_names_the_cause(project, request, function, on_fleet, cause, fix):
    project.write("app.py", APP)
    flags = []
    if on_fleet:
        project.workers(redis := request.getfixturevalue("redis_server"))
        flags = ["--redis", redis.url]
    file = project.experiment([{"query": str(n)} for n in range(1000)], target={"function": f"app:{function}"})
    project.start("run", file, *flags)

    def limit():
        return " ".join(entry["limited_by"] or "" for entry in project.cli("status", "--json").json["experiments"])

    wait_until(project.done)
    assert fix in wait_until(lambda: cause in (note := limit()) and note, timeout=30)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_a_full_disk_stops_the_calls_that_wait_for_the_cpu(project):
    def calls():
        return len(list(project.folder.glob("call *")))

    project.write("app.py", APP)
    rows, target = [{"query": str(n)} for n in range(60)], {"function": "app:blocks_and_signs"}
    run = project.start("run", project.experiment(rows, target=target, concurrency=60))
    wait_until(project.done)
    resource.prlimit(run.popen.pid, resource.RLIMIT_FSIZE, (2**14, resource.RLIM_INFINITY))
    run.wait_for_text("Waiting for the store")
    before = calls()
    time.sleep(2)
    assert calls() <= before + 1 < len(rows)
    resource.prlimit(run.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    wait_until(lambda: calls() > before + 2)
