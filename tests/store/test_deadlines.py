"""PostgreSQL stops answering, with no reset. The deadline is shortened here, and is the real one in the chaos tests."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from sqlalchemy import insert, literal_column, select, text, update

from evalfleet_collector.store import watchdog
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.tables import receipts
from evalfleet_shared.errors import Refused
from support.processes import wait_until

pytestmark = pytest.mark.timeout(60)

LONGER_THAN_THE_DEADLINE = 3.5


@pytest.fixture(autouse=True)
def _short_deadline(monkeypatch):
    monkeypatch.setattr(watchdog, "DEADLINE_SECONDS", 2)
    monkeypatch.setattr(watchdog, "PROBE_SECONDS", 0.25)


@pytest.fixture
def proxy(postgres_proxy):
    return postgres_proxy


@pytest.fixture
def db(proxy):
    with Database(proxy.url) as db:
        db.write(insert(receipts).values(experiment=1, batch="first"))
        yield db


def batches(db):
    with suppress(StoreUnavailable):
        return db.fetch_column(select(receipts.c.batch))


def checkout(db, fall_silent):
    fall_silent()
    db.fetch(select(receipts))


def statement(db, fall_silent):
    with db.reading() as connection:
        fall_silent()
        connection.execute(select(receipts))


def many_statements(db, fall_silent):
    with db.writing() as connection:
        fall_silent()
        connection.execute(insert(receipts), [{"experiment": 2, "batch": str(n)} for n in range(100)])


def fetch(db, fall_silent):
    query = text("SELECT generate_series(1, 100)").execution_options(yield_per=10)
    with db.reading() as connection, connection.execute(query) as rows:
        for _ in rows:
            fall_silent()


def commit(db, fall_silent):
    with db.writing() as connection:
        connection.execute(update(receipts).values(batch="changed"))
        fall_silent()


def rollback(db, fall_silent):
    with db.writing() as connection:
        connection.execute(update(receipts).values(batch="changed"))
        fall_silent()
        raise KeyError


@pytest.mark.parametrize("operation", [checkout, statement, many_statements, fetch, commit, rollback])
def test_each_operation_gives_up_and_the_store_recovers(db, proxy, operation, caplog):
    with pytest.raises(StoreUnavailable, match="PostgreSQL has not answered for 2 s"):
        operation(db, lambda: setattr(proxy, "is_silent", True))
    proxy.is_silent = False
    assert wait_until(lambda: batches(db)) == ["first"]
    assert db.write(update(receipts).values(batch="later"))
    assert "Traceback" not in caplog.text


def test_ctrl_c_ends_a_wait_for_a_lock(db, postgres_url):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with psycopg.connect(postgres_url) as holder, pytest.raises(KeyboardInterrupt):
            holder.execute("LOCK TABLE receipts")
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            db.write(update(receipts).values(batch="later"))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert batches(db) == ["first"]


def test_closing_and_opening_do_not_hang(db, proxy):
    proxy.is_silent = True
    db.close()
    with pytest.raises(Refused, match="has not answered"):
        Database(proxy.url)


def test_once_the_silence_is_known_callers_do_not_each_wait_for_it(db, proxy, monkeypatch):
    proxy.is_silent = True
    assert batches(db) is None
    accepted = []
    monkeypatch.setattr(proxy, "verify_request", lambda *request: not accepted.append(request))
    assert [batches(db) for _ in range(20)] == [None] * 20
    assert len(accepted) < 5


@pytest.mark.parametrize("pool", [None, 5, 1], ids=["direct", "pgbouncer", "pgbouncer-with-no-room-for-the-probe"])
def test_a_long_statement_is_not_cut_short(request, postgres_url, pool):
    url = request.getfixturevalue("pgbouncer")(postgres_url, default_pool_size=pool) if pool else postgres_url
    with Database(f"{url}?application_name=nightly") as db:
        query = select(literal_column("current_setting('application_name')"))
        [name] = db.fetch_column(query.select_from(text(f"pg_sleep({LONGER_THAN_THE_DEADLINE})")))
        assert name.startswith("nightly-")
        wait_until(lambda: batches(db) == [])


def test_a_long_statement_is_not_cut_short_where_a_pooler_adds_to_its_name(postgres_url, pgbouncer):
    with Database(pgbouncer(postgres_url, application_name_add_host=1)) as db, pytest.MonkeyPatch.context() as patch:
        patch.setattr(watchdog, "BUSY_DEADLINE_SECONDS", watchdog.DEADLINE_SECONDS)  # so the probe must find it
        assert db.fetch_column(select(1).select_from(text(f"pg_sleep({LONGER_THAN_THE_DEADLINE})"))) == [1]


def test_a_long_statement_is_not_cut_short_where_a_pooler_replaces_its_name(postgres_url, monkeypatch):
    connect = psycopg.Connection.connect.__func__
    renamed = classmethod(lambda kind, **options: connect(kind, **options | {"application_name": "pooler"}))
    monkeypatch.setattr(psycopg.Connection, "connect", renamed)
    with Database(postgres_url) as db:
        assert db.fetch_column(select(1).select_from(text(f"pg_sleep({LONGER_THAN_THE_DEADLINE})"))) == [1]


def test_a_long_statement_is_not_cut_short_where_the_server_does_not_track_activity(postgres_url):
    with Database(f"{postgres_url}?options=-ctrack_activities%3Doff") as db:
        assert db.fetch_column(select(1).select_from(text(f"pg_sleep({LONGER_THAN_THE_DEADLINE})"))) == [1]


def test_a_long_batch_of_short_statements_is_not_cut_short(db):
    with db.writing() as connection:
        slow = text("INSERT INTO receipts SELECT 2, :batch FROM pg_sleep(0.01)")
        connection.execute(slow, [{"batch": str(n)} for n in range(350)])
    assert len(batches(db)) == 351


def test_a_wait_for_a_lock_is_not_cut_short(db, postgres_url):
    with psycopg.connect(postgres_url) as holder:
        holder.execute("LOCK TABLE receipts")
        release = threading.Timer(LONGER_THAN_THE_DEADLINE, holder.commit)
        release.start()
        assert db.write(update(receipts).values(batch="later"))
        release.join()


def test_one_dead_connection_is_given_up_though_the_server_answers_others(db, proxy, monkeypatch):
    def accept(*_):
        proxy.is_silent = False  # for the probe; the connection that has sent meanwhile stays silent
        return True

    with pytest.raises(StoreUnavailable), db.reading() as connection:
        monkeypatch.setattr(proxy, "verify_request", accept)
        proxy.is_silent = True
        connection.execute(select(receipts))
    assert wait_until(lambda: batches(db)) == ["first"]


def test_the_locks_of_an_abandoned_transaction_do_not_block_its_retry(db, proxy, postgres_url):
    def hold_the_row():
        with db.writing() as connection:
            connection.execute(update(receipts).values(batch="lost"))
            connection.execute(text("SELECT pg_sleep(600)"))  # the server does not notice that its client has gone

    sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_url, autocommit=True) as observer:
        first = pool.submit(hold_the_row)
        wait_until(lambda: observer.execute(sleepers).fetchall())
        proxy.is_silent = True
        assert isinstance(first.exception(), StoreUnavailable)
    proxy.is_silent = False
    assert wait_until(lambda: batches(db)) == ["first"]
    assert db.write(update(receipts).values(batch="retried"))


def test_silence_behind_pgbouncer_is_an_outage_that_ends(proxy, pgbouncer):
    with Database(pgbouncer(proxy.url, server_connect_timeout=1, server_login_retry=0.2)) as db:
        proxy.is_silent = True
        with pytest.raises(StoreUnavailable):
            db.fetch(select(receipts))
        proxy.is_silent = False
        wait_until(lambda: batches(db) == [])
