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
ITEMS = {"bare": 4000, "evalfleet": 8000, "langsmith": 2000, "inspect": 400}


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


def _round():
    """For each runner: items a second, CPU milliseconds an item, and items a second from start to exit."""
    for runner, items in ITEMS.items():
        with Rig() as rig:
            rig.provider()
            run = _start(rig, runner, items)
            yield runner, (*rig.steady(run, items, run), items / run.seconds)
    with Rig() as rig:
        rig.provider()
        rig.redis()
        [worker], items = rig.workers(1), ITEMS["evalfleet"]
        run = rig.evalfleet("run", rig.experiment(items))
        rate, of_worker, of_driver = rig.steady(run, items, worker, run)
        yield "evalfleet, one worker", (rate, of_worker, items / run.seconds)
        yield "evalfleet, its driver", (rate, of_driver, items / run.seconds)


def speed():
    """The runners take turns, so that a change in the machine's speed falls on all of them."""
    rounds = [dict(_round()) for _ in range(3)]
    for runner in rounds[0]:
        rates, cpu, overall = zip(*(figures[runner] for figures in rounds), strict=True)
        yield {
            "runner": runner,
            "items/s": f"{statistics.median(rates):.0f} ({min(rates):.0f}-{max(rates):.0f})",
            "CPU ms an item": f"{statistics.median(cpu):.2f}",
            "items/s, start to exit": f"{statistics.median(overall):.0f}",
        }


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
