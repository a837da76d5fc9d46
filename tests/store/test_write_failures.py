"""A store that cannot write says why, and works again once it can."""

import resource
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import event, insert, select, text

from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.tables import examples


def add(db, position):
    with db.writing() as connection:
        connection.execute(insert(examples), [{"experiment": 1, "position": position, "id": "", "data": "x" * 2**22}])


@contextmanager
def no_more_pages(db, _):
    """SQLite reports its limit on pages as it does a full disk."""

    def set_limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {limit}")

    limit = 1
    event.listen(db.engine, "checkout", set_limit)
    yield
    limit = 2**30


@contextmanager
def no_larger_files(db, _):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with db.reading() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not Path(f"{db.url.database}-wal").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def disk_full(_, url):
    """A trigger raises the error that a full disk does."""
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            " RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$;"
            " CREATE TRIGGER fail BEFORE INSERT ON examples EXECUTE FUNCTION fail()"
        )
        yield
        admin.execute("DROP TRIGGER fail ON examples")


@contextmanager
def read_only(db, url):
    """As after a failover, the connections that were opened meanwhile stay read-only."""
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {db.url.database} SET default_transaction_read_only = on")
        db.close()
        yield
        admin.execute(f"ALTER DATABASE {db.url.database} RESET default_transaction_read_only")


@pytest.mark.parametrize(
    ("any_store", "fault", "cause"),
    [
        ("sqlite", no_more_pages, "disk is full"),
        ("sqlite", no_larger_files, "disk I/O error; the disk may be full"),
        ("postgres", disk_full, "No space left on device"),
        ("postgres", read_only, "read-only transaction; the server may be a standby"),
    ],
    indirect=["any_store"],
)
def test_the_cause_is_named_and_reads_and_later_writes_work(any_store, fault, cause):
    with Database(any_store) as db:
        add(db, 0)
        with fault(db, any_store):
            for _ in range(2):
                assert db.fetch_column(select(examples.c.position)) == [0]
                with pytest.raises(StoreUnavailable, match=cause):
                    add(db, 1)
        add(db, 2)
        assert sorted(db.fetch_column(select(examples.c.position))) == [0, 2]


def test_a_transaction_that_the_server_ends_for_idling_is_an_outage(postgres_url):
    with Database(postgres_url) as db:
        with pytest.raises(StoreUnavailable), db.writing() as connection:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 1"))
            time.sleep(0.3)
            connection.execute(select(examples))
        add(db, 0)
