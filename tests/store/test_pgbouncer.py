"""The store behind a real PgBouncer in transaction mode."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import psycopg
import pytest
from alembic import command
from sqlalchemy import text

from evalfleet import Client
from evalfleet_collector.store import experiments, watchdog
from evalfleet_collector.store.database import Database, StoreUnavailable, alembic_config
from evalfleet_collector.store.tables import metadata
from support.processes import wait_until
from support.proxy import Proxy

ROWS = [{"query": f"q{n}", "reference": f"q{n}" if n % 4 else "other", "region": f"r{n % 2}"} for n in range(40)]
KEYS = {
    "target": {"model": "writer"},
    "evaluators": ["exact_match", "bleu", {"function": "checks:length"}],
    "concurrency": 4,
}
CHECKS = """
    def length(outputs):
        return {"key": "length", "value": "long" if len(str(outputs)) > 15 else "short"}
"""


@pytest.fixture(params=[1, 3], ids=["one-connection", "three-connections"])
def pooled(request, postgres_url, pgbouncer):
    """With one server connection, a nested use deadlocks. With three, what is left on one is missed on the next."""
    url = os.environ["EVALFLEET_DB"] = pgbouncer(postgres_url, default_pool_size=request.param, query_wait_timeout=20)
    with ExitStack() as stack:
        for _ in range(request.param):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")
    return url


@pytest.fixture
def redis_flags(request, project):
    project.write("checks.py", CHECKS)
    if request.param == "embedded":
        return []
    redis = request.getfixturevalue("redis_server")
    project.workers(redis)
    return ["--redis", redis.url]


@pytest.mark.parametrize(("pooled", "redis_flags"), [(1, "embedded"), (3, "embedded"), (1, "fleet")], indirect=True)
def test_every_command_works(project, provider, pooled, redis_flags):
    def succeeded(*arguments):
        outcome = project.cli(*arguments)
        assert outcome.code == 0, outcome.stderr
        return outcome

    provider.reply = lambda request: request.text
    file = project.experiment(ROWS, **KEYS)
    first = succeeded("run", file, "--id", "first", "--json", *redis_flags).json
    assert (first["metrics"]["exact_match"]["mean"], first["items"]["errored"]) == (0.75, 0)
    succeeded("run", file, "--id", "second", "--detach")
    succeeded("resume", "second", *redis_flags)
    assert succeeded("show", "second", "--json").json["metrics"] == first["metrics"]
    assert "r1" in succeeded("show", "second", "--by", "region").stdout
    assert "exact_match" in succeeded("compare", "first", "second").stdout
    assert [row["response"] for row in project.export("second")] == [row["query"] for row in ROWS]
    assert "q39" in succeeded("export", "second", "--format", "csv").stdout
    succeeded("report", "second", "--output", "report.html")
    rescored = succeeded("rescore", "first", file, "--id", "third", "--json", *redis_flags).json
    assert rescored["metrics"]["exact_match"]["mean"] == 0.75
    succeeded("delete", "third")
    assert [entry["id"] for entry in succeeded("list", "--json").json] == ["second", "first"]


def test_serve_drives_runs_and_shows_them(project, provider, pooled):
    provider.reply = lambda request: request.text
    project.write("checks.py", CHECKS)
    for name in ("a", "b"):
        project.run(ROWS, "--detach", "--id", name, **KEYS)
    serve = project.start("serve", "--port", 0).wait_for_text('"ready"')
    [url] = [json.loads(line)["url"] for line in serve.stderr.splitlines() if '"ready"' in line]
    wait_until(lambda: project.stored("a").status == project.stored("b").status == "completed")
    paths = ["/", "/experiments/a?by=region", "/experiments/b/rows?q=q1", "/compare?base=a&candidate=b", "/metrics"]
    with httpx2.Client(base_url=url, verify=False, timeout=60) as web, ThreadPoolExecutor(5) as pool:
        assert [reply.status_code for reply in pool.map(web.get, paths)] == [200] * len(paths)
        assert web.get("/api/experiments/b").json()["metrics"]["exact_match"]["mean"] == 0.75
    assert "waiting" not in serve.stderr


def test_a_dataset_can_be_filled_from_another(project, pooled):
    client = Client()
    for name in ("source", "copy"):
        client.create_dataset(name)
    client.create_examples(dataset_name="source", inputs=[{"n": n} for n in range(20)])
    copied = ({"inputs": example.inputs} for example in client.list_examples(dataset_name="source"))
    client.create_examples(dataset_name="copy", examples=copied)
    assert [example.inputs["n"] for example in client.list_examples(dataset_name="copy")] == list(range(20))


def test_several_processes_migrate_at_once_and_leave_nothing_in_the_sessions(pooled):
    with Database(pooled) as db, db.writing() as connection:
        metadata.drop_all(connection)
        connection.execute(text("DROP TABLE evalfleet_version"))
        command.upgrade(alembic_config(connection), "0001")

    def count(_):
        with Database(pooled) as db:
            return sum(len(experiments.where(db)) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [0] * 4
    left = """SELECT (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors WHERE name <> ''),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
        current_setting('idle_in_transaction_session_timeout')"""
    with psycopg.connect(pooled, autocommit=True) as connection:
        assert {connection.execute(left).fetchone() for _ in range(3)} == {(0, 0, 0, "0")}


def answers(db):
    try:
        return experiments.where(db) == []
    except StoreUnavailable:
        return False


@pytest.mark.parametrize(
    ("wait", "cause"), [(1, "query_wait_timeout"), (0, "its pooler has had no free connection")], ids=["its", "ours"]
)
def test_a_full_pool_is_an_outage_by_whichever_deadline_comes_first(postgres_url, pgbouncer, monkeypatch, wait, cause):
    monkeypatch.setattr(watchdog, "DEADLINE_SECONDS", 10 if wait else 2)
    monkeypatch.setattr(watchdog, "PROBE_SECONDS", 0.25)
    url = pgbouncer(postgres_url, default_pool_size=1, query_wait_timeout=wait)
    with Database(url) as db:
        with psycopg.connect(url) as other:
            other.execute("SELECT 1")
            with pytest.raises(StoreUnavailable, match=cause):
                experiments.where(db)
        wait_until(lambda: answers(db))


def test_a_server_that_is_away_is_an_outage_that_ends(postgres_url, pgbouncer):
    with Proxy(urlsplit(postgres_url).port) as proxy:
        url = pgbouncer(proxy.in_url(postgres_url), query_wait_timeout=1, server_login_retry=0.2)
        with Database(url) as db:
            with pytest.raises(StoreUnavailable), db.writing() as connection:
                proxy.is_cut = True
                connection.execute(text("SELECT 1"))
            assert not answers(db)
            proxy.is_cut = False
            wait_until(lambda: answers(db))


def test_a_startup_parameter_that_it_refuses_is_named(project, postgres_url, pgbouncer):
    outcome = project.cli("list", "--db", f"{pgbouncer(postgres_url)}?options=-csearch_path%3Devals")
    assert outcome.code == 2
    assert "unsupported startup parameter" in outcome.stderr
