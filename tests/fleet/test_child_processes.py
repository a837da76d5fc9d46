"""A call that is given up takes its own child processes with it, and never one that other calls may use."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from support.processes import wait_until
from support.provider import completion

APP = """
import asyncio, concurrent.futures, contextlib, multiprocessing, os, pathlib, subprocess, time

def sleeper(name, before=""):
    "A shell that has a child. Each leaves its id in a file."
    return f"{before} sleep 300 & echo $$ $! > {name}.tmp; mv {name}.tmp {name}.pids; wait"

def run(name):
    subprocess.run(sleeper(name), shell=True, capture_output=True)

def deaf(name):
    subprocess.run(sleeper(name, "trap '' TERM;"), shell=True)

def read(name):
    with subprocess.Popen(sleeper(name), shell=True, stdout=subprocess.PIPE) as process:
        list(process.stdout)

def second(name):
    for process in [subprocess.Popen(["sleep", "300"]), subprocess.Popen(sleeper(name), shell=True)]:
        process.wait()

def again(name):
    subprocess.run(["sleep", "300"])
    run(name)

def join(name):
    (process := multiprocessing.get_context("spawn").Process(target=os.system, args=[sleeper(name)])).start()
    process.join()

def pool(name):
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        workers.map(os.system, [sleeper(name)])

def executor(name):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        workers.submit(os.system, sleeper(name)).result()

async def awaited(name):
    process = await asyncio.create_subprocess_shell(sleeper(name), stdout=subprocess.PIPE)
    await asyncio.wait_for(process.communicate(), 300)

async def to_thread(name):
    await asyncio.to_thread(run, name)

def own_loop(name):
    asyncio.run(awaited(name))

KEPT, STACK = [], contextlib.ExitStack()

def server(name):
    KEPT.append(subprocess.Popen(sleeper(name), shell=True))
    subprocess.run(["sleep", "300"])

def checked_server(name):
    process = subprocess.Popen(sleeper(name), shell=True)
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)

def stacked_server(name):
    STACK.enter_context(subprocess.Popen(sleeper(name), shell=True))
    time.sleep(300)

async def watched_server(name):
    process = await asyncio.create_subprocess_shell(sleeper(name))
    KEPT.append(asyncio.create_task(process.wait()))
    await asyncio.sleep(300)

async def polled_server(name):
    process = await asyncio.create_subprocess_shell(sleeper(name))

    async def watch():
        while process.returncode is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.5)

    KEPT.append(asyncio.create_task(watch()))
    await asyncio.sleep(300)

def managed_server(name):
    @contextlib.contextmanager
    def serving():
        with subprocess.Popen(sleeper(name), shell=True):
            yield

    STACK.enter_context(serving())
    time.sleep(300)

def shared_pool(name):
    KEPT.append(concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    KEPT[-1].submit(os.system, sleeper(name)).result()

def system(name):
    os.system(sleeper(name))

def target(inputs):
    return globals()[inputs["query"]](inputs["query"])

def evaluator(outputs):
    run("evaluator")

def context(item):
    run("context")

def tool() -> str:
    "Hangs."
    run("tool")

def cleans_up(inputs):
    try:
        run("cleans_up")
    finally:
        subprocess.run("sleep 0.2; touch cleaned", shell=True)
"""
OWN = ["run", "deaf", "read", "second", "again", "join", "pool", "executor", "awaited", "to_thread", "own_loop"]
SHARED = ["server", *(f"{how}_server" for how in ("checked", "stacked", "watched", "polled", "managed")), "shared_pool"]
TIMEOUT = 4


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def started(project):
    """Returns the processes of that name, once they have started. Those that are left are ended after the test."""
    project.write("app.py", APP)
    seen = {}

    def find(name):
        if name not in seen:
            file = project.folder / f"{name}.pids"
            seen[name] = []
            for pid in wait_until(lambda: file.exists() and file.read_text().split()):
                with suppress(psutil.NoSuchProcess):
                    seen[name].append(psutil.Process(int(pid)))
        return seen[name]

    yield find
    for file in project.folder.glob("*.pids"):
        for process in find(file.stem):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for_the_end(started, names):
    with suppress(AssertionError):
        wait_until(lambda: not any(is_running(process) for name in names for process in started(name)), timeout=20)
    assert [name for name in names if any(map(is_running, started(name)))] == []


def test_a_timeout_ends_the_calls_own_processes_and_warns_of_the_rest(project, request, redis_server, started):
    [worker] = project.workers(redis_server)
    request.addfinalizer(lambda: os.killpg(worker.popen.pid, signal.SIGKILL))  # with the pool that is left running
    names = [*OWN, *SHARED, "system"]
    target = {"function": "app:target", "timeout": TIMEOUT}
    project.run([{"query": name} for name in names], "--redis", redis_server.url, target=target)
    wait_for_the_end(started, OWN)
    assert [name for name in SHARED if started(name) and all(map(is_running, started(name)))] == SHARED
    errors = {row["inputs"]["query"]: row["error"] for row in project.export()}
    left = "timed out after 4 s, and a process that it started was left running"
    assert [name for name in names if errors[name] == left and name != "again"] == SHARED
    assert any(
        "may have started" in line and str(started("system")[0].pid) in line for line in worker.stderr.split("\n")
    )
    assert worker.alive


def test_evaluators_tools_and_context_functions_are_treated_alike(project, provider, started):
    call = {"id": "1", "type": "function", "function": {"name": "tool", "arguments": "{}"}}
    provider.reply = lambda request: "done" if request.body["messages"][1:] else completion(tool_calls=[call])
    file = project.experiment(
        [{"query": "q"}],
        target={"model": "m", "tools": ["app:tool"], "timeout": 1},
        contexts={"reference": {"function": "app:context", "timeout": 1}},
        evaluators=["exact_match", {"function": {"path": "app:evaluator", "timeout": 1}}],
    )
    assert project.start("run", file).wait() == 3
    wait_for_the_end(started, ["tool", "context", "evaluator"])


def test_a_command_that_cleans_up_after_a_timeout_may_finish(project, started):
    project.start(
        "run", project.experiment([{"query": "q"}], target={"function": "app:cleans_up", "timeout": 1})
    ).wait()
    wait_for_the_end(started, ["cleans_up"])
    wait_until((project.folder / "cleaned").exists, timeout=20)


@pytest.mark.parametrize("on_fleet", [False, True])
def test_a_run_or_a_worker_that_stops_ends_them_too(project, request, started, on_fleet):
    names, flags = ["run", "deaf", "awaited", "to_thread"], []
    if on_fleet:
        redis = request.getfixturevalue("redis_server")
        flags, [worker] = ["--redis", redis.url], project.workers(redis, "--grace", 0)
    file = project.experiment([{"query": name} for name in names], target={"function": "app:target"})
    process = project.start("run", file, *flags)
    assert all(map(started, names))
    if on_fleet:
        process = worker
    else:
        process.signal(signal.SIGINT)
    process.signal(signal.SIGTERM)
    process.wait()
    wait_for_the_end(started, names)
