"""A JSON or YAML file that is one object, with the rows under one of its keys."""

from collections.abc import Iterator
from pathlib import Path

from evalfleet.datasets.rows import Row, row_of
from evalfleet_shared.errors import Problem, Refused

_USUAL_KEYS = ("data", "examples", "rows", "records", "items", "cases", "tests")


def rows_inside(document: object, path: Path) -> Iterator[Row]:
    entries = document.items() if isinstance(document, dict) else ()
    lists = [rows for key, rows in entries if key in _USUAL_KEYS and isinstance(rows, list)]
    if len(lists) != 1:
        fix = "Make the whole file a list of rows, or put that list under `data`."
        raise Refused(Problem("is not a list of rows.", fix, str(path)))
    for number, value in enumerate(lists[0], 1):
        yield row_of(f"{path}: row {number}", value)
