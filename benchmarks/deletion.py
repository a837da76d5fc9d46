"""How long it takes to give an experiment's space back on SQLite, and how long another writer waits meanwhile."""

import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from sqlalchemy import insert

from evalfleet_collector.store import space, tables
from evalfleet_collector.store.database import Database


def _megabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6


def _fill(path, counts, row_bytes, needs_rewriting):
    Database(f"sqlite:///{path}").close()
    with closing(sqlite3.connect(path)) as connection, connection:
        if needs_rewriting:
            connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        rows = ((pk, n, str(n), "x" * row_bytes) for pk, count in enumerate(counts) for n in range(count))
        connection.executemany("INSERT INTO examples VALUES (?, ?, ?, ?)", rows)


def _delete_first(db):
    space.delete_rows(db, tables.examples, 0)
    space.reclaim(db)


def _measure(case, counts, row_bytes, needs_rewriting=False):
    with tempfile.TemporaryDirectory() as folder:
        _fill(path := f"{folder}/store.db", counts, row_bytes, needs_rewriting)
        with Database(f"sqlite:///{path}") as db, ThreadPoolExecutor() as pool:
            before, began, waits = _megabytes(folder), time.monotonic(), []
            deleting = pool.submit(_delete_first, db)
            while not deleting.done():
                asked = time.monotonic()
                db.write(insert(tables.receipts).values(experiment=1, batch=str(len(waits))))
                waits.append(time.monotonic() - asked)
                time.sleep(0.05)
            deleting.result()
            return {
                "case": case,
                "size": f"{before:,.0f} to {_megabytes(folder):,.0f} MB",
                "took": f"{time.monotonic() - began:.0f} s",
                "the writer's longest wait": f"{max(waits):.1f} s",
            }


def deletion():
    yield _measure("deleting 1,000 rows of 1 MB", (1000, 500), 10**6)
    yield _measure("deleting 1,000,000 rows of 300 bytes", (10**6, 500_000), 300)
    yield _measure("deleting 500 rows of 1 MB, and rewriting the file", (500, 500), 10**6, needs_rewriting=True)
