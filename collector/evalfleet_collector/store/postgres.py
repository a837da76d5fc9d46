"""Connections to PostgreSQL that never wait for ever, and that keep no state on the server between transactions.

The second lets a pooler such as PgBouncer give each transaction another server connection.
"""

import secrets
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa
from psycopg.errors import ConnectionTimeout
from psycopg.pq import TransactionStatus
from sqlalchemy.exc import InvalidatePoolError

from evalfleet_collector.store import watchdog
from evalfleet_collector.store.watchdog import Wait, Watchdog

Method = TypeVar("Method", bound=Callable[..., Any])

_MAX_NAME = 48  # with its suffix, within the 63 bytes that PostgreSQL keeps

_NAME = "substring(application_name FROM '^.*-[0-9a-f]{12}')"  # without the client's address, which a pooler may add
# A server that is sending a result may be doing so over a slow link, or into a dead one.
_IDLE_SECONDS = f"""
    SELECT {_NAME}, min(CASE
        WHEN state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' THEN 0
        WHEN wait_event = 'ClientWrite' AND query_start > clock_timestamp() - interval '10 min' THEN 0
        ELSE extract(epoch from clock_timestamp() - state_change)
    END)::float8
    FROM pg_stat_activity WHERE usename = session_user AND state_change IS NOT NULL GROUP BY 1
"""
# The server may never hear that we hung up, and the retry would then wait for the first attempt's locks.
_END_TRANSACTIONS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE {_NAME} = ANY(%s) AND usename = session_user AND backend_xid IS NOT NULL
"""


class _NoAnswer(psycopg.OperationalError):
    """A deadline has passed."""


def _watched(method: Method) -> Method:
    """Gives a deadline to a method of a connection or of its cursor."""

    @wraps(method)
    def watched(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with (self if isinstance(self, _Connection) else self.connection).waiting():
            return method(self, *arguments, **keywords)

    return cast(Method, watched)


class _Cursor(psycopg.Cursor[Any]):
    execute = _watched(psycopg.Cursor.execute)
    executemany = _watched(psycopg.Cursor.executemany)


class _ServerCursor(psycopg.ServerCursor[Any]):
    fetchone = _watched(psycopg.ServerCursor.fetchone)
    fetchmany = _watched(psycopg.ServerCursor.fetchmany)
    fetchall = _watched(psycopg.ServerCursor.fetchall)
    close = _watched(psycopg.ServerCursor.close)

    @_watched
    def execute(self, *arguments: Any, **keywords: Any) -> Any:
        if self.connection.info.transaction_status == TransactionStatus.IDLE:
            self.connection.execute("BEGIN")  # such a cursor lives in a transaction, which ends with the checkout
        return super().execute(*arguments, **keywords)


class _Connection(psycopg.Connection[Any]):
    commit = _watched(psycopg.Connection.commit)
    rollback = _watched(psycopg.Connection.rollback)

    def watch(self, watcher: Watchdog, name: str) -> None:
        self._watchdog, self.name, self.is_new = watcher, name, True
        # A duplicate, since libpq may close its own descriptor, whose number another thread could then be given.
        self._socket = socket.fromfd(self.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self.cursor_factory, self.server_cursor_factory = _Cursor, _ServerCursor

    @contextmanager
    def waiting(self, may_be_long: bool = True) -> Iterator[None]:
        wait = Wait(self.name, self._hang_up, may_be_long)
        try:
            with self._watchdog.watching(wait):
                yield
        except psycopg.Error:
            if wait.failure is None:
                raise
            self.close()
            raise _NoAnswer(wait.failure) from None

    def execute_briefly(self, query: str, *parameters: object) -> psycopg.Cursor[Any]:
        """Runs a statement that takes no time, so that any wait for it is an outage."""
        with self.waiting(may_be_long=False):
            return psycopg.Cursor(self).execute(query, parameters)

    def close(self) -> None:
        super().close()  # libpq does not wait for the server here
        self._socket.close()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class _Connector:
    """Opens an engine's connections, which share a watchdog."""

    def __init__(self) -> None:
        self._watchdog = Watchdog(self._probe)
        self._parameters: dict[str, Any] = {}

    def connect(self, _: object, __: object, ___: object, parameters: dict[str, Any]) -> _Connection:
        if silence := self._watchdog.known_silence():
            raise _NoAnswer(silence)
        self._parameters = parameters
        try:
            connection = self._open()
        except ConnectionTimeout:
            raise _NoAnswer(self._watchdog.record_silence()) from None
        try:
            connection.execute_briefly(";")  # a pooler lets a client log in even when it has no server for it
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self) -> _Connection:
        # A name of its own identifies it on the server. A process id would not, behind a pooler.
        given = self._parameters.get("application_name", "evalfleet").encode("ascii", "ignore").decode()
        name = f"{given[:_MAX_NAME]}-{secrets.token_hex(6)}"
        own: dict[str, Any] = {"application_name": name, "connect_timeout": round(watchdog.DEADLINE_SECONDS)}
        connection = _Connection.connect(**self._parameters | own, autocommit=True, prepare_threshold=None)
        connection.watch(self._watchdog, name)
        return connection

    def _probe(self, abandoned: Sequence[str], on_contact: Callable[[], None]) -> Mapping[str, float] | None:
        try:
            with closing(self._open()) as connection:
                on_contact()
                if abandoned:
                    connection.execute_briefly(_END_TRANSACTIONS, list(abandoned))
                idle_for = dict(connection.execute_briefly(_IDLE_SECONDS).fetchall())
                # The probe's own name is missing where the server tracks no activity, or a pooler replaces names.
                return idle_for if connection.name in idle_for else None
        except (ConnectionTimeout, _NoAnswer):
            raise TimeoutError from None
        except psycopg.Error:
            return None


def _ping(connection: _Connection, *_: object) -> None:
    """Has the pool replace its connections if this one has died while idle. Unlike `pool_pre_ping`, it is brief."""
    is_new, connection.is_new = connection.is_new, False
    try:
        if not is_new:
            connection.execute_briefly(";")
    except psycopg.Error as error:
        raise InvalidatePoolError from error


def create_engine(url: sa.URL, **options: Any) -> sa.Engine:
    """Its connections begin no transaction by themselves, so a reader holds none of a pooler's between statements."""
    # Looking hstore up would be a statement with no deadline.
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", use_native_hstore=False, **options)
    sa.event.listen(engine, "do_connect", _Connector().connect)
    sa.event.listen(engine, "checkout", _ping)
    return engine
