"""Reads a sheet of people's labels, however a spreadsheet program has saved it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from evalfleet.datasets.formats.delimited import read_delimited
from evalfleet.datasets.formats.files import ENCODING_FIX, format_of
from evalfleet.datasets.formats.xlsx import read_xlsx
from evalfleet.datasets.readers import is_dataset_file, read_rows
from evalfleet.datasets.resaved import LEGACY_ENCODING
from evalfleet.datasets.rows import Row
from evalfleet_shared.errors import Problem, Refused, listing, unreadable_file
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.spec.experiment import DatasetSpec

_REQUIRED = ("example_id", "label")


@dataclass(frozen=True)
class SheetRow:
    where: str
    cells: dict[str, str]  # by the column's name, in lower case and with underscores
    is_legacy: bool  # the file is in a code page, and not in Unicode

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def read_sheet(path: Path) -> list[SheetRow]:
    """Raises Refused, naming the row."""
    try:
        with path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        try:
            return list(_rows(path, "utf-16" if is_utf16 else None))
        except Refused as refusal:
            if is_utf16 or refusal.problems[0].fix != ENCODING_FIX:
                raise
            # It is what Excel's plain "CSV" is. A wrong guess only makes the ids or the responses fail to match.
            return list(_rows(path, LEGACY_ENCODING))
    except OSError as error:
        raise Refused(unreadable_file(path, error)) from None
    except Refused as refusal:
        raise Refused(*map(_without_dataset_keys, refusal.problems)) from None


def _without_dataset_keys(problem: Problem) -> Problem:
    """The readers' advice may name keys of an experiment file, and this command has none."""
    fix = 'Save the sheet of labels from a spreadsheet program, as "CSV UTF-8".'
    return replace(problem, key=(), fix=fix if "dataset." in problem.fix else problem.fix)


def _rows(path: Path, encoding: str | None) -> Iterator[SheetRow]:
    for row in _read(path, DatasetSpec(encoding=encoding)):
        where = re.sub(r":(\d+)$", r": row \1", row.where) if row.text_only else row.where
        yield SheetRow(where, _cells(row, path), encoding == LEGACY_ENCODING)


def _read(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    if format_of(path) in (".csv", ".tsv") or not is_dataset_file(path):  # Excel's "Unicode Text" ends in .txt
        return read_delimited(path, spec, by_row=True)
    if format_of(path) == ".xlsx":
        return read_xlsx(path, spec, lambda cells: set(_REQUIRED) <= set(map(_name, cells)))
    return read_rows(path, spec)


def _name(heading: str) -> str:
    return re.sub(r"[-\s]+", "_", heading.strip().casefold())


def _cells(row: Row, path: Path) -> dict[str, str]:
    cells: dict[str, str] = {}
    for heading, value in row.values.items():
        if (name := _name(heading)) in cells:
            raise Refused(Problem(f"has two columns named {name!r}.", "Rename or remove one of them.", str(path)))
        cells[name] = as_text(value)
    if missing := [name for name in _REQUIRED if name not in cells]:
        found = listing((repr(shorten(name, 30)) for name in row.values), 10)
        raise Refused(Problem(f"has no column {missing[0]!r}.", f"Its columns are {found}.", str(path)))
    return cells
