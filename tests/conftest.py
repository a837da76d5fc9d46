import itertools
import os
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from support.processes import Process, RedisServer, Simulated
from support.project import Project
from support.provider import Provider

pytest_plugins = ["support.postgres", "support.browser"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment():
    """No test sees the developer's keys or stores, or leaves a setting behind."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("EVALFLEET_", "OPENAI_", "AZURE_"))
    }
    with mock.patch.dict(os.environ, kept | {"no_proxy": "*"}, clear=True):
        yield


@pytest.fixture
def spawn(tmp_path_factory):
    """Starts processes, and ends them after the test."""
    logs, numbers, started = tmp_path_factory.mktemp("logs"), itertools.count(), []

    def start(command, cwd=logs, env=None):
        started.append(Process(command, logs / str(next(numbers)), cwd, env))
        return started[-1]

    yield start
    for process in reversed(started):
        process.kill()
        print(process.popen.args, process.stderr[-2000:], sep="\n")


@pytest.fixture
def project(tmp_path, monkeypatch, spawn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield Project(tmp_path, spawn)
    for name in set(sys.modules) - before:
        if Path(vars(sys.modules[name]).get("__file__") or "/").is_relative_to(tmp_path):
            del sys.modules[name]


@pytest.fixture
def provider():
    """The default endpoint of every model."""
    with Provider() as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        yield server
        server.shutdown()


@pytest.fixture
def simulate(spawn):
    """Starts `evalfleet simulate` with the given flags, as the default endpoint of every model."""

    def start(*flags):
        simulated = Simulated(spawn, *flags)
        os.environ["OPENAI_BASE_URL"] = simulated.url
        return simulated

    return start


@pytest.fixture
def start_redis(spawn):
    return partial(RedisServer, spawn)


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def echo(provider):
    """A provider whose models say the prompt's last word, but for the one named `wrong`."""
    provider.reply = lambda request: "no" if request.body["model"] == "wrong" else request.text.split()[-1]
    return provider
