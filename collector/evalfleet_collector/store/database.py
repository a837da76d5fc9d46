"""Opens the store, on SQLite or PostgreSQL, and brings its schema up to date."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, cast

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from evalfleet_collector.store.tables import metadata
from evalfleet_shared.errors import EvalfleetError, Problem, Refused
from evalfleet_shared.secrets import redact, register_secret

if TYPE_CHECKING:
    from alembic.config import Config

T = TypeVar("T")
Columns = TypeVarTuple("Columns")

REVISION = "0007"
_BUSY_SECONDS = 60
_WAL_BYTES = 16 * 2**20  # what SQLite cuts its log back to, after a large transaction
_READ_ONLY = "25006"  # PostgreSQL's SQLSTATE
_SCHEMA_LOCK = 0x6576616C
_URL_FIX = "Write it as sqlite:///path/to/file.db or postgresql://user:password@host/database."


class StoreUnavailable(EvalfleetError):
    """The database did not answer, or could not write."""


def _parse_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (ArgumentError, ValueError):
        raise Refused(Problem("The database URL is malformed.", _URL_FIX)) from None
    register_secret(parsed.password or "")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise Refused(Problem("The store must be a SQLite file or a PostgreSQL database.", _URL_FIX))
    return parsed.set(database=str(Path(parsed.database or "").expanduser().resolve()))


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `Database.writing` begins each transaction
    for attempts_left in range(100, -1, -1):  # the change of journal mode does not wait for locks
        try:
            if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:  # only a new file can be given this
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if not attempts_left or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
    # Some builds overwrite all that is deleted, by way of the log, so that deleting would need as much free disk.
    connection.execute("PRAGMA secure_delete = FAST")


def _describe(error: BaseException) -> str:
    """Returns the driver's own words, with the likely cause where they give none."""
    words = str(error).partition("\n")[0] or type(error).__name__
    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_IOERR:
        return f"{words}; the disk may be full"
    if getattr(error, "sqlstate", None) == _READ_ONLY:
        return f"{words}; the server may be a standby, or out of disk"
    return words


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    return config


class Database(AbstractContextManager["Database"]):
    """An open store, which threads may share. Only the `store` package runs statements on it."""

    def __init__(self, url: str) -> None:
        """Raises Refused if the store cannot be opened."""
        self.url = _parse_url(url)
        self.is_sqlite = self.url.drivername == "sqlite"
        options: dict[str, Any] = {"hide_parameters": True, "max_overflow": -1}
        try:
            if self.is_sqlite:
                Path(self.url.database or "").parent.mkdir(parents=True, exist_ok=True)
                self.engine = sa.create_engine(self.url, connect_args={"timeout": _BUSY_SECONDS}, **options)
                sa.event.listen(self.engine, "connect", _prepare_sqlite)
            else:
                from evalfleet_collector.store import postgres

                self.engine = postgres.create_engine(self.url, **options)
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._migrate()
                on_failure.pop_all()
        except ImportError:
            raise Refused(Problem("PostgreSQL needs a driver.", "Install evalfleet[postgres].")) from None
        except (StoreUnavailable, DBAPIError, OSError) as error:
            cause = _describe(getattr(error.__cause__ or error, "orig", error)).rstrip(".")
            what = redact(f"Cannot open the store at {url} ({cause}).")
            raise Refused(Problem(what, "Check --db (EVALFLEET_DB).")) from None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    @property
    def now(self) -> sa.ColumnElement[float]:
        """The database's clock, so that leases do not depend on the machines' clocks agreeing."""
        sqlite, postgres = "(julianday('now') - 2440587.5) * 86400", "extract(epoch from clock_timestamp())::float8"
        return sa.literal_column(f"({sqlite if self.is_sqlite else postgres})", sa.Double)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Each statement in the block stands alone, and sees what has been committed by then."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                self.engine.dispose()  # after a failover, only a new connection can reach the new primary
            elif not (isinstance(error, OperationalError | InterfaceError) or error.connection_invalidated):
                raise
            raise StoreUnavailable(redact(f"The store failed: {_describe(error.orig or error)}")) from error
        except sqlite3.OperationalError as error:  # from the driver's own cursor
            raise StoreUnavailable(f"The store failed: {_describe(error)}") from error

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Runs the block as one transaction."""
        with self.reading() as connection, connection.begin():
            # SQLite: a reader that later writes fails without waiting. PostgreSQL: a frozen driver would keep
            # its experiment's row locked against the one that takes over.
            postgres = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s'"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else postgres)
            yield connection

    def ping(self) -> None:
        """Raises StoreUnavailable if the store cannot be read."""
        self.fetch_column(sa.select(sa.column("version_num")).select_from(sa.table("evalfleet_version")))

    def fetch(self, query: sa.Select[*Columns]) -> Sequence[sa.Row[*Columns]]:
        with self.reading() as connection:
            return connection.execute(query).all()

    def fetch_column(self, query: sa.Select[T]) -> list[T]:
        with self.reading() as connection:
            return list(connection.scalars(query))

    def write(self, statement: sa.UpdateBase) -> bool:
        """Runs one statement as a transaction, and returns whether it changed a row."""
        with self.writing() as connection:
            return bool(connection.execute(statement).rowcount)

    def insert_if_absent(self, table: sa.Table) -> sa.Insert:
        dialect = import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}")  # the other is slow to import
        return cast(sa.Insert, dialect.insert(table).on_conflict_do_nothing())

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _revision(connection) == REVISION:
                return
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(sa.text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _SCHEMA_LOCK})
            stored = _revision(connection)
            if stored is None:
                _create(connection)
            elif not stored.isdecimal() or stored > REVISION:
                fix = "Upgrade evalfleet, or give --db a database of its own."
                raise Refused(Problem(f"The store's schema ({stored}) is newer than this release's ({REVISION}).", fix))
            elif stored != REVISION:
                from alembic import command

                from evalfleet_shared.logs import log

                command.upgrade(alembic_config(connection), "head")
                log.warning(f"upgraded the store to schema {REVISION}; earlier releases can no longer open it")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("evalfleet_version"):
        return None
    return connection.scalar(sa.text("SELECT version_num FROM evalfleet_version"))  # type: ignore[no-any-return]


def _create(connection: sa.Connection) -> None:
    """Creates the newest schema directly, since Alembic takes a second to import. A test checks that they agree."""
    metadata.create_all(connection, checkfirst=False)
    connection.execute(sa.text("CREATE TABLE evalfleet_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
    connection.execute(sa.text("INSERT INTO evalfleet_version VALUES (:revision)"), {"revision": REVISION})
