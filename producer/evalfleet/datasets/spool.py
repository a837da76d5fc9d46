"""Holds checked examples on disk, so that a dataset of any size is read once, and checked whole before it is stored."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Self

from evalfleet.datasets.binding import Binder
from evalfleet.datasets.readers import Row
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.examples import Example

MOST_PROBLEMS = 10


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
        problems: dict[str, list[Problem]] = {}
        self._file.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", self._bound(rows, binder, problems))
        if problems:
            raise Refused(*(_merged(alike) for alike in problems.values()))
        self._tell_repeats_apart()

    def stored_form(self) -> Iterator[tuple[str, str]]:
        """Each example's id and JSON."""
        return ((id.decode(), data) for id, data in self._file.execute("SELECT id, data FROM rows ORDER BY rowid"))

    def examples(self) -> Iterator[Example]:
        return (Example.model_validate_json(data) for _, data in self.stored_form())

    def _bound(
        self, rows: Iterable[Row], binder: Binder, problems: dict[str, list[Problem]]
    ) -> Iterator[tuple[object, ...]]:
        for row in rows:
            try:
                example, given = binder.example(row)
            except Refused as refusal:
                problems.setdefault(refusal.problems[0].what, []).append(refusal.problems[0])
                if sum(map(len, problems.values())) >= MOST_PROBLEMS:
                    return
                continue
            data = example.model_dump_json(exclude_defaults=True)
            self._digest.update(data.encode())
            self.count += 1
            yield example.id.encode(), given, row.where, data

    def _tell_repeats_apart(self) -> None:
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
                raise Refused(Problem(f"the id {example.id!r} is already at {first}.", "Give each row its own.", place))
            example.id += f"-{nth}"
            changed = [example.id.encode(), example.model_dump_json(exclude_defaults=True), row]
            self._file.execute("UPDATE rows SET id = ?, data = ? WHERE rowid = ?", changed)


def _merged(alike: list[Problem]) -> Problem:
    first = alike[0]
    return (
        Problem(first.what, f"{first.fix} Later rows have the same fault.".strip(), first.where) if alike[1:] else first
    )
