"""Keeps examples on disk, so that a dataset of any size is read once, and fully validated before it is stored."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import encodable
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.packing import LONG


class Entry(NamedTuple):
    example: Example
    where: str  # such as cases.csv:12
    has_own_id: bool  # otherwise the id was derived from the example's content, and may repeat


class Spool:
    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)  # a temporary file that no crash leaves behind
        self._file.execute("CREATE TABLE rows (id BLOB, has_own_id, location, data)")
        self._digest = hashlib.sha256()
        self.count = 0
        self._has_images = False
        self.partial = False  # it holds only some of the dataset's examples

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()[:24]

    def fill(self, entries: Iterable[Entry]) -> None:
        """Adds the entries. Raises Refused if an id that the user gave is repeated."""
        self._file.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", map(self._row, entries))
        self._number_repeated_ids()

    def keep(self, positions: Sequence[int]) -> None:
        """Drops every other example. It may be called once."""
        if len(positions) == self.count:
            return
        self._file.execute("CREATE TABLE kept (row INTEGER PRIMARY KEY)")
        self._file.executemany("INSERT INTO kept VALUES (?)", ([position + 1] for position in positions))
        self._file.execute("DELETE FROM rows WHERE rowid NOT IN kept")
        self._digest.update(repr(positions).encode())
        self.count, self.partial = len(positions), True

    def ids(self) -> Iterator[str]:
        return (id.decode() for (id,) in self._file.execute("SELECT id FROM rows ORDER BY rowid"))

    def stored_form(self) -> Iterator[tuple[str, str]]:
        """Returns each example's id and JSON."""
        return ((id.decode(), data) for id, data in self._file.execute("SELECT id, data FROM rows ORDER BY rowid"))

    def examples(self) -> Iterator[Example]:
        return (Example.model_validate_json(data) for _, data in self.stored_form())

    def image_digests(self) -> list[str]:
        """Returns those of the stored images that its examples refer to."""
        return sorted({digest for each in self.examples() for digest in each.stored_images}) if self._has_images else []

    def _row(self, entry: Entry) -> tuple[object, ...]:
        data = entry.example.model_dump_json(exclude_defaults=True)
        self._digest.update(data.encode())
        self.count += 1
        self._has_images |= bool(entry.example.images)
        if len(data) >= 2 * LONG:
            data = entry.example.packed_json()
        return entry.example.id.encode(), entry.has_own_id, encodable(entry.where), data

    def _number_repeated_ids(self) -> None:
        execute = self._file.execute
        if execute("SELECT count(DISTINCT id) FROM rows").fetchone()[0] == self.count:
            return
        execute(
            "CREATE TABLE repeats AS SELECT * FROM (SELECT rowid AS row, row_number() OVER same AS nth,"
            " first_value(location) OVER same AS first FROM rows WINDOW same AS (PARTITION BY id ORDER BY rowid))"
            " WHERE nth > 1 ORDER BY row"
        )
        for row, nth, first in execute("SELECT * FROM repeats"):
            _, has_own_id, where, data = execute("SELECT * FROM rows WHERE rowid = ?", [row]).fetchone()
            example = Example.model_validate_json(data)
            if has_own_id:
                fix = "Give each row its own, or name another column in dataset.id."
                raise Refused(Problem(f"the id {example.id!r} is already at {first}.", fix, where))
            example.id += f"-{nth}"
            changed = [example.id.encode(), example.packed_json(), row]
            execute("UPDATE rows SET id = ?, data = ? WHERE rowid = ?", changed)
