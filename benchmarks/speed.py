"""Throughput, CPU and start-up, beside a bare loop and two other runners."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import Rig

PEERS = Path(__file__).parent / "peers"
ENVIRONMENTS = Path(sys.prefix) / "peers"
VERSIONS = {"langsmith": "langsmith==0.18.3", "inspect": "inspect-ai==0.3.298"}
OFFLINE = {"LANGSMITH_TRACING": "false", "LANGSMITH_ENDPOINT": "http://127.0.0.1:9", "INSPECT_DISPLAY": "none"}
IN_FLIGHT = 64


def _python_for(peer):
    if peer not in VERSIONS:
        return sys.executable
    uv, python = Path(sys.executable).with_name("uv"), ENVIRONMENTS / peer / "bin" / "python"
    if not python.exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, ENVIRONMENTS / peer], check=True)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, VERSIONS[peer], "openai"]
        subprocess.run(install, check=True)
    return python


def _start(rig, runner, items):
    file = rig.experiment(items, concurrency=IN_FLIGHT)
    if runner == "evalfleet":
        return rig.evalfleet("run", file)
    rig.env |= OFFLINE | {"XDG_DATA_HOME": str(rig.folder), "XDG_CACHE_HOME": str(rig.folder)}
    return rig.start(_python_for(runner), PEERS / f"run_{runner}.py", "bench.jsonl", IN_FLIGHT)


def _row(runner, items, run, rate, cpu):
    figures = {
        "items/s": f"{rate:,.0f}",
        "CPU ms an item": f"{cpu:.2f}",
        "items/s, start to exit": f"{items / run.seconds:,.0f}",
    }
    return {"runner": runner, "items": f"{items:,}", **figures}


def speed():
    for runner, items in (("bare", 5000), ("evalfleet", 10_000), ("langsmith", 2000), ("inspect", 1000)):
        with Rig() as rig:
            rig.provider()
            run = _start(rig, runner, items)
            yield _row(runner, items, run, *rig.steady(run, items, run))
    with Rig() as rig:
        rig.provider()
        rig.redis()
        [worker] = rig.workers(1)
        run = rig.evalfleet("run", rig.experiment(10_000))
        rate, of_worker, of_driver = rig.steady(run, 10_000, worker, run)
        yield _row("evalfleet, one worker", 10_000, run, rate, of_worker)
        yield _row("evalfleet, its driver", 10_000, run, rate, of_driver)


def startup():
    with Rig() as rig:
        rig.provider()
        starts = {
            "`evalfleet --help`": lambda: rig.evalfleet("--help"),
            "one item, evalfleet": lambda: _start(rig, "evalfleet", 1),
            "one item, LangSmith": lambda: _start(rig, "langsmith", 1),
        }
        times = {name: [] for name in starts}
        for attempt in range(7):
            rig.env["EVALFLEET_DB"] = f"sqlite:///{attempt}.db"
            for name, start in starts.items():
                times[name].append(start().wait().seconds)
        yield from (
            {"command": name, "median seconds": f"{statistics.median(seen):.2f}"} for name, seen in times.items()
        )
