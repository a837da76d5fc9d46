"""Processes on loopback, in a folder and a store of their own, and what they used."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import yaml

EVALFLEET = [sys.executable, "-m", "evalfleet"]
WORK = {"target": {"model": "writer"}, "judge": "grader", "evaluators": ["exact_match", "completeness"]}
CALLS_AN_ITEM = 2


class Process:
    def __init__(self, command, folder, env):
        descriptor, name = tempfile.mkstemp(dir=folder)
        self._out, self._err = Path(name), Path(f"{name}.err")
        self.began, self.code = time.monotonic(), None
        with os.fdopen(descriptor, "w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=out, stderr=err)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def output(self):
        return self.stdout + self._err.read_text()

    @property
    def cpu(self):
        times = psutil.Process(self.popen.pid).cpu_times()
        return times.user + times.system

    def running(self, options=os.WNOHANG):
        if self.code is None:
            pid, status, usage = os.wait4(self.popen.pid, options)
            if pid:
                self.code = self.popen.returncode = os.waitstatus_to_exitcode(status)
                self.seconds = time.monotonic() - self.began
                self.megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return self.code is None

    def wait(self, expected=0):
        self.running(options=0)
        if expected is not None and self.code != expected:
            raise RuntimeError(f"{self.popen.args} exited {self.code}:\n{self.output[-3000:]}")
        return self

    def wait_for(self, text):
        while text not in self.output:
            if not self.running():
                raise RuntimeError(self.output)
            time.sleep(0.05)
        return self

    def kill(self):
        if self.running():
            os.kill(self.popen.pid, 9)
        return self.wait(expected=None)


class Rig:
    def __init__(self):
        self._scratch, self._started = tempfile.TemporaryDirectory(), []
        self.folder = Path(self._scratch.name)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("EVALFLEET_", "OPENAI_"))}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env |= {"OPENAI_API_KEY": "none", "no_proxy": "*"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
        self._scratch.cleanup()

    def start(self, *command):
        self._started.append(Process(command, self.folder, self.env))
        return self._started[-1]

    def evalfleet(self, *arguments):
        return self.start(*EVALFLEET, *arguments)

    def provider(self, *flags):
        process = self.evalfleet("simulate", "--port", 0, "--latency", 0, *flags).wait_for("simulated")
        self.env["OPENAI_BASE_URL"] = process.stdout.strip()

    def ask_provider(self, path, data=None):
        with urllib.request.urlopen(self.env["OPENAI_BASE_URL"].removesuffix("/v1") + path, data) as response:
            return json.load(response)

    def stats(self):
        return self.ask_provider("/stats")

    def outage(self, seconds):
        self.ask_provider(f"/outage?seconds={seconds}", b"")

    def redis(self):
        """Starts it, or starts it again on the same port."""
        if "EVALFLEET_REDIS_URL" not in self.env:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.env["EVALFLEET_REDIS_URL"] = f"redis://127.0.0.1:{probe.getsockname()[1]}"
        port = self.env["EVALFLEET_REDIS_URL"].rpartition(":")[2]
        return self.start("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "").wait_for(
            "Ready to accept"
        )

    def workers(self, count, slots=100):
        started = [self.evalfleet("worker", "--concurrency", slots) for _ in range(count)]
        return [worker.wait_for('"ready"') for worker in started]

    def row(self, name, number):
        return {"query": f"In {name}, what is {number} plus 7?", "reference": str(number + 7)}

    def experiment(self, items, name="bench", extra_columns=(), **keys):
        with (self.folder / f"{name}.jsonl").open("w") as file:
            file.writelines(json.dumps(self.row(name, number) | dict(extra_columns)) + "\n" for number in range(items))
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump({"dataset": f"{name}.jsonl", **WORK, **keys}))
        return f"{name}.yaml"

    def until_served(self, calls):
        while self.stats()["served"] < calls:
            time.sleep(0.1)

    def steady(self, run, items, *watched):
        """Items a second, and each watched process's CPU milliseconds for an item, from 25% to 90% of the calls."""
        samples = []
        while run.running() and (done := self.stats()["served"] / CALLS_AN_ITEM) < 0.9 * items:
            if done > 0.25 * items:
                samples.append((done, time.monotonic(), *(process.cpu * 1000 for process in watched)))
            time.sleep(0.1)
        run.wait()
        done, *columns = zip(*samples, strict=True)
        seconds, *cpu = (statistics.linear_regression(done, column).slope for column in columns)
        return 1 / seconds, *cpu
