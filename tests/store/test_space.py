"""Deleting gives the disk space back."""

import random
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import event, func, select

from evalfleet import Client
from evalfleet.runs.leases import try_lease
from evalfleet_collector.analysis import retention
from evalfleet_collector.store import experiments, space, tables
from evalfleet_collector.store.database import Database, StoreUnavailable

MB = 10**6
SMALL = [{"query": "q", "said": "a", "reference": "a"}]


def large(megabytes=8):
    """Random, since PostgreSQL compresses."""
    return [{"query": f"q{n}", "said": random.Random(n).randbytes(MB // 8).hex()} for n in range(megabytes * 4)]


@pytest.fixture
def db(any_store, project):
    """It stays open, as `serve` would. SQLite otherwise removes its log whenever a command ends."""
    with Database(any_store) as db:
        yield db


@pytest.fixture
def old_db(project):
    """A file as the release created them, which cannot shrink in steps."""
    with project.store() as db:
        path = db.url.database
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        assert connection.execute("PRAGMA auto_vacuum").fetchone() == (0,)
    with project.store() as db:
        project.run(large(), name="large")
        project.run(SMALL, name="kept", evaluators=["exact_match"])
        yield db


def size(db):
    if db.is_sqlite:
        path = Path(db.url.database)
        return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    return sum(db.fetch_column(select(func.pg_total_relation_size(name)))[0] for name in tables.metadata.tables)


def test_delete_gives_the_space_back(project, db):
    project.run(SMALL, name="kept", evaluators=["exact_match"])
    project.run(large(), name="large")
    before = project.export("kept")
    assert size(db) > 8 * MB
    deleted = project.cli("delete", "large")
    assert (deleted.code, len(deleted.stderr.splitlines())) == (0, 1)
    assert size(db) < MB
    assert project.export("kept") == before


def test_keep_holds_the_store_to_a_steady_size(project, db):
    sizes = []
    for _ in range(5):
        assert project.run(large(3), keep=1).code == 0
        sizes.append(size(db))
    assert len(experiments.recent(db)) == 1
    # PostgreSQL gives back only a table's end, and fills the gaps with the next run.
    assert max(sizes[1:]) < sizes[0] * (1.1 if db.is_sqlite else 2.2)


def test_deleting_a_dataset_gives_the_space_back(db):
    client = Client()
    client.create_dataset("large")
    client.create_examples(dataset_name="large", inputs=large())
    assert size(db) > 8 * MB
    client.delete_dataset(dataset_name="large")
    assert size(db) < MB


def test_rows_go_in_steps_and_an_interrupted_deletion_is_finished_by_the_next(project, db):
    for name in ("first", "second", "kept"):
        project.run(SMALL * 300, name=name, evaluators=["exact_match", "f1"])

    def count(table):
        return db.fetch_column(select(func.count()).select_from(table))[0]

    write = db.write

    def fail_midway(statement):
        if count(tables.examples) < 900:
            raise StoreUnavailable
        return write(statement)

    with mock.patch.object(db, "write", fail_midway), pytest.raises(StoreUnavailable):
        retention.delete(db, project.stored("first"))
    assert 600 < count(tables.examples) < 900
    assert project.stored("first") is None
    assert project.cli("delete", "second").code == 0
    assert [count(table) for table in (tables.experiments, tables.examples, tables.scores)] == [1, 300, 600]


def test_an_experiment_whose_publication_was_not_acknowledged_is_never_seen_half_erased(project, db):
    project.run(SMALL, name="first")
    plan, writing = project.stored("first").plan, db.writing

    @contextmanager
    def lose_the_acknowledgement():
        with writing() as connection:
            yield connection
        if experiments.by_id(db, "second"):
            raise StoreUnavailable

    with mock.patch.object(db, "writing", lose_the_acknowledgement), pytest.raises(StoreUnavailable):
        experiments.create(db, experiments.NewExperiment("second", plan, [("1", "{}")]))
    assert experiments.by_id(db, "second") is None


@pytest.mark.parametrize("any_store", ["sqlite"], indirect=True)
def test_deleting_needs_little_free_disk(project, db):
    project.run(large(16), name="large")
    project.run(large(8), name="kept")
    log, largest = Path(f"{db.url.database}-wal"), []
    space.reclaim(db)
    event.listen(db.engine, "before_execute", lambda *_: largest.append(log.stat().st_size))
    before = size(db)
    retention.delete(db, project.stored("large"))
    assert max(largest) < 12 * MB
    assert size(db) < before * 0.4


@pytest.mark.parametrize("any_store", ["sqlite"], indirect=True)
def test_a_reader_that_holds_the_space_is_mentioned(project, db, monkeypatch):
    monkeypatch.setattr(space, "_CHECKPOINT_SECONDS", 0.05)
    project.run(large(2), name="large")
    with closing(sqlite3.connect(db.url.database)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM experiments").fetchall()
        deleted = project.cli("delete", "large")
    assert deleted.code == 0
    assert "once its readers have finished" in deleted.stderr


def test_a_store_of_the_release_is_rewritten_once(project, old_db):
    before = project.export("kept")
    assert len(project.cli("delete", "large").stderr.splitlines()) == 1
    assert size(old_db) < MB
    project.run(large(), name="large")
    with mock.patch.object(space, "_rewrite", side_effect=AssertionError):
        retention.delete(old_db, project.stored("large"))
    assert size(old_db) < MB
    assert project.export("kept") == before


def test_a_large_store_is_not_rewritten_under_a_running_experiment(project, old_db, monkeypatch):
    monkeypatch.setattr(space, "SMALL_BYTES", 0)
    project.run(SMALL, "--detach", name="running")
    assert try_lease(old_db, project.stored("running"))
    deleted = project.cli("delete", "large")
    assert deleted.code == 0
    assert "MB stay in the store's file" in deleted.stderr
    assert "would hold up a running experiment" in deleted.stderr
    experiments.change(old_db, project.stored("running"), lease_until=0)
    assert "rewriting the store" in project.cli("delete", "running").stderr
    assert size(old_db) < MB


def test_a_store_is_not_rewritten_without_room(project, old_db):
    with mock.patch.object(shutil, "disk_usage", return_value=shutil.disk_usage(".")._replace(free=1000)):
        deleted = project.cli("delete", "large")
    assert deleted.code == 0
    assert "of free disk" in deleted.stderr
    assert size(old_db) > 8 * MB


def test_a_rewrite_that_runs_out_of_room_harms_nothing(project, old_db):
    project.run(large(4), name="also kept")
    before, limits = project.export("also kept"), resource.getrlimit(resource.RLIMIT_FSIZE)
    experiments.remove(old_db, project.stored("large"))
    with old_db.reading() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MB, limits[1]))
    try:
        deleted = project.cli("delete", "kept")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert deleted.code == 0
    assert "could not give the disk space back" in deleted.stderr
    assert project.export("also kept") == before
