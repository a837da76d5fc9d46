"""Holds checked examples on disk, so that a dataset of any size is read once, and checked whole before it is stored."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

from evalfleet.datasets.rows import Row
from evalfleet.plans.binding import Binder
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import encodable
from evalfleet_shared.records.examples import Example

MAX_PROBLEMS = 10
MAX_BAD_ROWS = 1000


class Spool:
    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)  # a temporary file that no crash leaves behind
        self._file.execute("CREATE TABLE rows (id BLOB, given, place, data)")
        self._digest = hashlib.sha256()
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()[:24]

    def fill(self, rows: Iterable[Row], binder: Binder) -> None:
        """Raises Refused, naming the first few bad rows."""
        bad = _BadRows()
        self._file.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", self._bound(rows, binder, bad))
        if problems := bad.problems():
            # A misspelt column fails every row, often in some other way. Only the cause is worth telling.
            causes = [] if self.count else binder.coverage.absent_columns()
            raise Refused(*(causes or problems))
        self._tell_repeats_apart()

    def stored_form(self) -> Iterator[tuple[str, str]]:
        """Each example's id and JSON."""
        return ((id.decode(), data) for id, data in self._file.execute("SELECT id, data FROM rows ORDER BY rowid"))

    def examples(self) -> Iterator[Example]:
        return (Example.model_validate_json(data) for _, data in self.stored_form())

    def _bound(self, rows: Iterable[Row], binder: Binder, bad: "_BadRows") -> Iterator[tuple[object, ...]]:
        for row in rows:
            try:
                example, given = binder.example(row)
            except Refused as refusal:
                bad.add(refusal.problems[0])
                if bad.are_enough:
                    return
                continue
            binder.coverage.note_query(example)  # as it is stored: a rescore keeps its parent's
            for turn in binder.turns(example):
                data = turn.model_dump_json(exclude_defaults=True)
                self._digest.update(data.encode())
                self.count += 1
                yield turn.id.encode(), given, encodable(row.where), data

    def _tell_repeats_apart(self) -> None:
        if self._file.execute("SELECT count(DISTINCT id) FROM rows").fetchone()[0] == self.count:
            return
        self._file.execute(
            "CREATE TABLE repeats AS SELECT * FROM (SELECT rowid AS row, row_number() OVER same AS nth,"
            " first_value(place) OVER same AS first FROM rows WINDOW same AS (PARTITION BY id ORDER BY rowid))"
            " WHERE nth > 1 ORDER BY row"
        )
        for row, nth, first in self._file.execute("SELECT * FROM repeats"):
            given, place, data = self._file.execute(
                "SELECT given, place, data FROM rows WHERE rowid = ?", [row]
            ).fetchone()
            example = Example.model_validate_json(data)
            if given:
                raise Refused(
                    Problem(
                        f"the id {example.id!r} is already at {first}.",
                        "Give each row its own, or name another column in dataset.id.",
                        place,
                    )
                )
            example.id += f"-{nth}"
            changed = [example.id.encode(), example.model_dump_json(exclude_defaults=True), row]
            self._file.execute("UPDATE rows SET id = ?, data = ? WHERE rowid = ?", changed)


class _BadRows:
    """One problem for each kind of fault, however many rows have it."""

    def __init__(self) -> None:
        self._first: dict[str, Problem] = {}
        self._counts: Counter[str] = Counter()

    def add(self, problem: Problem) -> None:
        self._first.setdefault(problem.what, problem)
        self._counts[problem.what] += 1

    @property
    def are_enough(self) -> bool:
        return len(self._first) >= MAX_PROBLEMS or self._counts.total() >= MAX_BAD_ROWS

    def problems(self) -> list[Problem]:
        return [replace(first, fix=f"{first.fix} {self._others(what)}".strip()) for what, first in self._first.items()]

    def _others(self, what: str) -> str:
        more = self._counts[what] - 1
        return f"The same goes for {'at least ' * self.are_enough}{more:,} more." if more else ""
