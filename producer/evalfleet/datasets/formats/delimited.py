"""Reads CSV and TSV files."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from evalfleet.datasets.formats.files import TextReader, format_of, open_text
from evalfleet.datasets.formats.headers import Record
from evalfleet.datasets.formats.tables import SAMPLE_ROWS, table_rows
from evalfleet.datasets.rows import Row, too_large
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import MAX_ROW_BYTES
from evalfleet_shared.spec.experiment import DatasetSpec

_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
_SAMPLE_LINES = 1000
_SAMPLE_SIZE = 2**19


def read_delimited(path: Path, spec: DatasetSpec, by_row: bool = False) -> Iterator[Row]:
    """With `by_row`, places are numbered as in a spreadsheet, where a cell of several lines is in one row."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES + 1))
    with open_text(path, spec.encoding) as text:
        lines = _Lines(text, path)
        sample, delimiter = lines.look_ahead(), spec.delimiter
        if sample and (hint := _EXCEL_HINT.match(sample[0])):
            delimiter, sample = delimiter or hint[1], sample[1:]
            next(lines)
        if not delimiter:
            candidates = "\t,;|" if format_of(path) == ".tsv" else ",;\t|"
            delimiter = max(candidates, key=lambda candidate: _regularity(sample, candidate))
        records = _records(lines, delimiter, _is_spaced(sample, delimiter))
        if by_row:
            records = (record._replace(line=number) for number, record in enumerate(records, 1))
        yield from table_rows(records, str(path), spec.columns)


def _parse_sample(lines: list[str], delimiter: str) -> list[list[str]]:
    records: list[list[str]] = []
    with suppress(csv.Error):
        records.extend(islice(filter(None, csv.reader(lines, delimiter=delimiter)), SAMPLE_ROWS))
    return records


def _regularity(lines: list[str], delimiter: str) -> float:
    """Returns the share of rows that the delimiter splits into the commonest number of cells, or 0 if it splits few."""
    records = _parse_sample(lines, delimiter)
    widths = Counter(len(cells) for cells in records if len(cells) > 1)
    is_in_header = bool(records) and len(records[0]) > 1
    if not is_in_header and widths.total() * 2 <= len(records) - 1:
        return 0
    return max(widths.values(), default=0) / max(len(records), 1)


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """Returns whether a space follows the delimiter everywhere in the header, and mostly below it."""
    spaces = [[cell.startswith(" ") for cell in cells[1:] if cell] for cells in _parse_sample(lines, delimiter)]
    header, *rows = list(filter(None, spaces)) or [[False]]
    return all(header) and sum(map(sum, rows)) * 2 > sum(map(len, rows))


def _records(lines: "_Lines", delimiter: str, spaced: bool) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    width = 0  # of the last row
    while True:
        line = lines.start_record()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if delimiter != "\t":
                fix = 'Close the quote, and write a quote inside a quoted cell twice ("").'
                raise Refused(Problem("a quoted cell in this row does not end properly.", fix, lines.where)) from None
            cells = None
        # Spreadsheets quote TSV as they do CSV. Most other programs never do, and then a quote is part of the cell.
        if cells is None or (delimiter == "\t" and lines.are_rows_of(width)):
            cells = lines.rewind_to_first_line().rstrip("\n").split("\t")
        width = len(cells) or width
        yield Record(line, cells)


class _Lines:
    """Feeds lines to the CSV reader, and limits the size of one record."""

    def __init__(self, text: TextReader, path: Path) -> None:
        self._path, self._read = path, partial(text.readline, MAX_ROW_BYTES + 1)
        self._ahead: deque[str] = deque()
        self._record: list[str] = []
        self._first_line, self._size = 1, 0

    @property
    def where(self) -> str:
        return f"{self._path}:{self._first_line}"

    def look_ahead(self) -> list[str]:
        size = 0
        while len(self._ahead) < _SAMPLE_LINES and size < _SAMPLE_SIZE and (line := self._read()):
            self._ahead.append(line)
            size += len(line)
        return list(self._ahead)

    def start_record(self) -> int:
        self._first_line += len(self._record)
        self._record, self._size = [], 0
        return self._first_line

    def are_rows_of(self, width: int) -> bool:
        """Returns whether the record is several whole TSV rows, as when a quote opens in one and closes in another."""
        lines = [line for line in self._record if line != "\n"]
        # A tab at the start of a line is more likely indented code in a quoted cell.
        return width > 1 and len(lines) > 1 and all(line.count("\t") == width - 1 and line[0] != "\t" for line in lines)

    def rewind_to_first_line(self) -> str:
        """Returns the record's first line, and puts the others back to be read again."""
        self._ahead.extendleft(reversed(self._record[1:]))
        del self._record[1:]
        return self._record[0]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._ahead.popleft() if self._ahead else self._read()
        if not line:
            raise StopIteration
        self._record.append(line)
        self._size += len(line)
        if self._size > MAX_ROW_BYTES:
            raise too_large(self.where, "Is a quote left open?")
        return line
