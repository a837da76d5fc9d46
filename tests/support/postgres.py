"""A real PostgreSQL, started once, with a new database for each test, and a real PgBouncer to put in front of it."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from support.processes import free_port, require
from support.proxy import Proxy


@pytest.fixture(scope="session")
def postgres_server():
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), os.environ["PATH"]]
    programs = Path(
        require("initdb", "apt install postgresql, or brew install postgresql", os.pathsep.join(folders))
    ).parent
    folder, port = Path(tempfile.mkdtemp()), free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    if user:
        shutil.chown(folder, user)

    def run(program, *arguments):
        subprocess.run(
            [programs / program, "-D", folder / "data", *arguments],
            check=True,
            user=user,
            cwd=folder,
            capture_output=True,
        )

    run("initdb", "--no-sync", "-U", "evalfleet", "-A", "trust", "-E", "UTF8", "--locale=C")
    # Autovacuum would at times hold the locks and snapshots that keep a test's own VACUUM from freeing space.
    settings = f"-p {port} -h 127.0.0.1 -k {folder} -F -c autovacuum=off"
    run("pg_ctl", "-w", "-l", folder / "log", "-o", settings, "start")
    yield f"postgresql://evalfleet@127.0.0.1:{port}"
    run("pg_ctl", "-m", "immediate", "stop")
    shutil.rmtree(folder)


@pytest.fixture
def postgres_url(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture
def postgres_proxy(postgres_url):
    """A proxy whose `url` leads to the database. EVALFLEET_DB leads there directly, so that a test can still look."""
    os.environ["EVALFLEET_DB"] = postgres_url
    with Proxy(urlsplit(postgres_url).port) as proxy:
        proxy.url = proxy.in_url(postgres_url)
        yield proxy


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, tmp_path):
    """Runs the test on each database. It is the store's URL, and is set as EVALFLEET_DB."""
    url = f"sqlite:///{tmp_path}/store.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    os.environ["EVALFLEET_DB"] = url
    return url


@pytest.fixture
def pgbouncer(spawn, tmp_path_factory):
    """Starts PgBouncer in transaction mode before a database, and returns the URL through it. Keywords are settings."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    program = require("pgbouncer", "apt install pgbouncer, or brew install pgbouncer", path)

    def start(url, **settings):
        server, port, file = urlsplit(url), free_port(), tmp_path_factory.mktemp("pgbouncer") / "pgbouncer.ini"
        settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", **settings}
        # Round robin gives consecutive transactions different server connections, as a busy pool does.
        settings |= {"auth_type": "any", "pool_mode": "transaction", "server_round_robin": 1}
        if os.geteuid() == 0:  # it refuses to run as root
            settings["user"] = "postgres"
        database = f"{server.path[1:]} = host=127.0.0.1 port={server.port} user={server.username}"
        lines = ["[databases]", database, "[pgbouncer]", *(f"{key} = {value}" for key, value in settings.items())]
        file.write_text("\n".join(lines) + "\n")
        spawn([program, file]).wait_for_text("process up")
        return url.replace(f":{server.port}/", f":{port}/")

    return start


def commits_a_write(sent, statement):
    """Whether the last thing that a client has sent is the commit of a transaction with this statement in it."""
    transaction = sent.rpartition(b"BEGIN")[2]
    return statement in transaction and b"COMMIT" in sent[-48:] and b"lease_epoch=" not in transaction
