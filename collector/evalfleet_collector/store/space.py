"""Deletes rows and gives their disk space back, in steps that are too short to hold up a running experiment."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Table, delete, select

from evalfleet_collector.store import images, tables
from evalfleet_collector.store.database import Database, StoreUnavailable

SMALL_BYTES = 100 * 10**6  # a store with no more data than this is rewritten in a second or two

_SQLITE_STEP_SECONDS, _POSTGRES_STEP_SECONDS = 0.2, 5  # only SQLite keeps other writers waiting
_LONGEST_RETRY_SECONDS = 0.11  # a writer that waits for SQLite's lock tries again within this
_MIN_STEP, _MAX_ROWS, _MAX_PAGES = 50, 50_000, 1000
_CHECKPOINT_SECONDS, _CHECKPOINT_ATTEMPTS = 0.5, 10
_NOTICEABLE_BYTES = 10**6


def _steps(db: Database, largest: int, first: int = _MIN_STEP) -> Iterator[int]:
    """Yields the size of each step, fitted to how long the last one took."""
    size, target = first, _SQLITE_STEP_SECONDS if db.is_sqlite else _POSTGRES_STEP_SECONDS
    while True:
        began = time.monotonic()
        yield size
        seconds = time.monotonic() - began
        growth = target / max(seconds, target / 4)
        size = max(_MIN_STEP, min(largest, int(size * growth)))
        if db.is_sqlite:  # its lock has no queue
            time.sleep(min(seconds, _LONGEST_RETRY_SECONDS))


def delete_rows(db: Database, table: Table, experiment_pk: int) -> None:
    """Deletes the experiment's rows, in order of the second column of the table's key."""
    first, second, *_ = table.primary_key
    remaining = [first == experiment_pk]
    for size in _steps(db, _MAX_ROWS):
        last: list[Any] = db.fetch_column(select(second).where(*remaining).order_by(second).offset(size).limit(1))
        if not last:
            break
        db.write(delete(table).where(*remaining, second <= last[0]))
        remaining = [first == experiment_pk, second > last[0]]
        _release_at_once(db)
    db.write(delete(table).where(*remaining))


def delete_unused_images(db: Database) -> None:
    remaining = iter(images.unused(db))
    for size in _steps(db, _MIN_STEP):
        if not (step := list(islice(remaining, size))):
            break
        for digest in step:  # each in a transaction of its own, since one may have megabytes
            images.delete_if_unused(db, digest)
            _release_at_once(db)


def _release_at_once(db: Database) -> None:
    """SQLite searches all its free pages for each one that it releases."""
    if db.is_sqlite:
        with suppress(StoreUnavailable), db.reading() as connection:  # on a full disk, deleting must go on
            _release_pages(db, connection)


def reclaim(db: Database) -> None:
    """Warns, and does not fail, if the space cannot be given back: the rows are gone, and it is used again."""
    try:
        with db.reading() as connection:
            if db.is_sqlite:
                _shrink_file(db, connection)
            else:
                shrunk = (*tables.EXPERIMENT_PARTS, tables.images, tables.dataset_examples)
                names = ", ".join(table.name for table in shrunk)
                connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED) {names}")
    except StoreUnavailable as error:
        _warn("could not give the disk space back; the next deletion tries again", cause=str(error))


def _pragma(connection: Connection, name: str) -> int:
    return cast(int, connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())


def _shrink_file(db: Database, connection: Connection) -> None:
    try:
        if _pragma(connection, "auto_vacuum"):
            _release_pages(db, connection)
        else:
            _rewrite(db, connection)
    finally:
        _empty_log(db)


def _release_pages(db: Database, connection: Connection) -> None:
    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
    for pages in _steps(db, _MAX_PAGES, first=_MAX_PAGES):
        if not (_pragma(connection, "auto_vacuum") and _pragma(connection, "freelist_count")):
            break
        driver.executescript(f"PRAGMA incremental_vacuum({pages})")  # `execute` would free only one page


def _rewrite(db: Database, connection: Connection) -> None:
    """A file that an earlier release created must be rewritten once before it can shrink in steps."""
    size, total, free = (_pragma(connection, name) for name in ("page_size", "page_count", "freelist_count"))
    kept, unused = (total - free) * size, free * size
    if unused < _NOTICEABLE_BYTES:
        return
    if obstacle := _obstacle_to_rewriting(db, kept):
        _warn(
            f"{unused / 1e6:,.0f} MB stay in the store's file, for later runs to use. To shrink, it must be"
            f" rewritten once, {obstacle}. The next deletion tries again."
        )
        return
    if kept > SMALL_BYTES:
        _warn(f"rewriting the store's {kept / 1e6:,.0f} MB once, so that it can shrink; other writers wait")
    connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
    connection.exec_driver_sql("VACUUM")


def _obstacle_to_rewriting(db: Database, kept: int) -> str | None:
    needed = 2 * kept + kept // 10  # a temporary copy, the log, and some room for others
    if shutil.disk_usage(Path(db.url.database or "").parent).free < needed:
        return f"which needs {needed / 1e6:,.0f} MB of free disk"
    experiments = tables.experiments.c
    if kept > SMALL_BYTES and db.fetch(select(experiments.pk).where(experiments.lease_until > db.now).limit(1)):
        return "which would hold up a running experiment"
    return None


def _empty_log(db: Database) -> None:
    """The file shrinks only now. Writers wait while this waits for readers, so it has a short timeout of its own."""
    with closing(sqlite3.connect(db.url.database or "", timeout=_CHECKPOINT_SECONDS)) as connection:
        for _ in range(_CHECKPOINT_ATTEMPTS):
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0:
                return
            time.sleep(_CHECKPOINT_SECONDS)
    _warn("the store is in use, so some of its disk space comes back only once its readers have finished")


def _warn(message: str, **fields: object) -> None:
    from evalfleet_shared.logs import log  # structlog would be a tenth of the start of a command that only reads

    log.warning(message, **fields)
