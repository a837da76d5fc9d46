"""Records what a release does, in a new folder under `released` that is named for its version.

Run it once, with the Python of an environment that has the release and its `test` extra:

    PYTHON tests/release/record.py

It needs redis-server and PostgreSQL. It is written as tests only to use their fixtures, and it overwrites nothing.
"""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))

from release import serving, stores
from release.matching import RELEASED
from release.scenarios import SCENARIOS

RELEASE = RELEASED / version("evalfleet")


def write(name, text):
    RELEASE.mkdir(exist_ok=True)
    with (RELEASE / name).open("x", encoding="utf-8") as file:
        file.write(text)


def write_document(name, document):
    """With a line for each key."""
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in document.items())
    write(f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def dump(url):
    if stores.kind_of(url) == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return "".join(f"{line}\n" for line in connection.iterdump())
    command = [shutil.which("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout.splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ")))


@pytest.mark.parametrize("name", SCENARIOS)
def test_record_a_scenario(project, endpoint, name):
    write_document(name, SCENARIOS[name](project, endpoint))


def test_record_the_fleet(project, endpoint, redis_server):
    write_document("fleet", serving.fleet(project, endpoint, redis_server))


def test_record_a_store(project, endpoint, any_store):
    answered, kind = stores.fill(project, endpoint), stores.kind_of(any_store)
    text = dump(any_store).replace(str(project.folder), stores.FOLDER)
    for private in (str(project.folder.parent), str(Path(__file__).parents[2]), sys.prefix, f"{socket.gethostname()}:"):
        assert private not in text
    write(f"{kind}.sql", text)
    write_document(f"{kind}-answered", answered)


@pytest.mark.parametrize("scenario", [stores.read, stores.resume, stores.build_on], ids=lambda each: each.__name__)
def test_record_the_use_of_a_store(project, endpoint, any_store, scenario):
    stores.load(project, any_store, RELEASE)
    write_document(f"{stores.kind_of(any_store)}-{scenario.__name__}", scenario(project, endpoint))


def test_record_the_routes(project, any_store):
    stores.load(project, any_store, RELEASE)
    write_document(f"{stores.kind_of(any_store)}-routes", serving.routes(project))
