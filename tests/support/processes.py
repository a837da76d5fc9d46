"""Real processes for tests: Redis, workers, the simulated provider and the command itself."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
import redis

EVALFLEET = [sys.executable, "-m", "evalfleet"]


def wait_until(condition, timeout=90):
    """Returns the condition's first true value. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def require(program, how_to_get_it, path=None):
    """The program's path. Without it a test skips, except in CI, where it fails."""
    if found := shutil.which(program, path=path):
        return found
    missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return missing(f"{program} is not installed: {how_to_get_it}")


class Process:
    """Its output goes to files, so that a full pipe never blocks it."""

    def __init__(self, command, logs: Path, cwd=None, env=None):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,  # a stopped process is hung up on if the group that it shares is orphaned
            )

    @property
    def stdout(self):
        return self._out.read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._err.read_text(encoding="utf-8", errors="replace")

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def alive(self):
        return self.popen.poll() is None

    def wait(self, timeout=180):
        return self.popen.wait(timeout)

    def wait_for_text(self, text):
        wait_until(lambda: text in self.stdout + self.stderr or not self.alive)
        assert text in self.stdout + self.stderr, self.stderr
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()


class RedisServer:
    def __init__(self, spawn, *arguments, password=None):
        self._program = require("redis-server", "apt install redis-server, or brew install redis")
        self._spawn, self._arguments, self.port = spawn, arguments, free_port()
        self._arguments += ("--requirepass", password) if password else ()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *self._arguments]
        self.process = self._spawn(command).wait_for_text("Ready to accept connections")

    def restart_empty(self, down_for=0.5):
        self.process.kill()
        time.sleep(down_for)
        self.start()

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True)


class Simulated:
    """`evalfleet simulate`."""

    def __init__(self, spawn, *flags):
        self.process = spawn([*EVALFLEET, "simulate", "--port", 0, "--latency", 0, *flags]).wait_for_text("simulated")
        self.url = self.process.stdout.strip()

    def _ask(self, path, data=None):
        with urllib.request.urlopen(self.url.removesuffix("/v1") + path, data) as response:
            return json.load(response)

    @property
    def stats(self):
        return self._ask("/stats")

    def outage(self, seconds):
        self._ask(f"/outage?seconds={seconds}", b"")
