"""Reads Excel workbooks, a row at a time. Every cell becomes text, as in a CSV file."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from evalfleet.datasets.formats.files import check_binary_format, check_compression
from evalfleet.datasets.formats.headers import Record
from evalfleet.datasets.formats.sheet_layout import Layout, layout_of
from evalfleet.datasets.formats.tables import SAMPLE_ROWS, table_rows
from evalfleet.datasets.rows import Row, too_large
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import MAX_ROW_BYTES, encodable
from evalfleet_shared.spec.experiment import DatasetSpec

MAX_SHARED_BYTES = 128 * 2**20  # a workbook keeps its sheets' text in one table, which is read whole
_MAX_ROWS = 2**20  # Excel's own limit
_HIDDEN = ("this row is hidden, and counts as an example.", "Delete it, or show it.")
_MERGED = ("this row has cells merged across columns, and only the first has the value.", "Unmerge them.")
_YEARLESS_DATE = (
    "this row has a date with no year, which is what a spreadsheet makes of a value such as 1/2 or MARCH1.",
    "Format the column as text, and enter the value again.",
)


IsHeader = Callable[[list[str]], bool]


def read_xlsx(path: Path, spec: DatasetSpec, is_header: IsHeader | None = None) -> Iterator[Row]:
    """Of several sheets, `is_header` chooses the one that has such a row near its top."""
    check_binary_format(path, "openpyxl", "xlsx")
    try:
        _check_sizes(path)
        with ExitStack() as stack:
            sheet = _choose_sheet(_open(path, stack, data_only=True), spec.sheet, path, is_header)
            records = _records(sheet, _formula_rows(path, sheet.title, stack), path)
            yield from table_rows(
                _laid_out(records, layout_of(path, sheet.title)), str(path), spec.columns, ragged=True
            )
    except Refused:
        raise
    except Exception:  # openpyxl has no error of its own for a damaged file
        fix = "Save it again as .xlsx, without a password."
        raise Refused(Problem("is not a workbook that can be read.", fix, str(path))) from None


def _check_sizes(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
    check_compression(path.stat().st_size, sum(part.file_size for part in parts), path)
    shared_parts = [part for part in parts if part.filename.endswith(".xml") and "sheets/" not in part.filename]
    if sum(part.file_size for part in shared_parts) > MAX_SHARED_BYTES:
        raise Refused(Problem(f"holds more than {MAX_SHARED_BYTES >> 20} MiB of text.", "Save it as CSV.", str(path)))


def _open(path: Path, stack: ExitStack, data_only: bool) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        file = stack.enter_context(path.open("rb"))
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    stack.callback(book.close)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state a size that would cut rows off
    return book


def _choose_sheet(book: Any, name: str | None, path: Path, is_header: IsHeader | None) -> Any:
    if name is not None:
        if name not in book.sheetnames:
            raise Refused(Problem(f"there is no sheet {name!r}.", suggest(name, book.sheetnames), str(path)))
        return book[name]
    in_use = [
        sheet
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and any(any(cells) for cells in islice(sheet.values, _MAX_ROWS))
    ]
    if is_header:
        tops = ((sheet, islice(sheet.values, SAMPLE_ROWS)) for sheet in in_use)
        in_use = [sheet for sheet, top in tops if any(is_header(list(map(str, cells))) for cells in top)] or in_use
    if len(in_use) > 1:
        fix = f"Name one in dataset.sheet: {', '.join(sheet.title for sheet in in_use)}."
        raise Refused(Problem("has several sheets.", fix, str(path)))
    return (in_use or book.worksheets)[0]


def _formula_rows(path: Path, title: str, stack: ExitStack) -> Iterator[tuple[int, Any]]:
    """Reads the sheet again, only when iterated, since an uncalculated formula reads as a blank the first time."""
    yield from enumerate(_open(path, stack, data_only=False)[title].iter_rows(), 1)


def _has_formula(blanks: list[Any], formula_rows: Iterator[tuple[int, Any]]) -> bool:
    cells = next(cells for line, cells in formula_rows if line == blanks[0].row)
    return any(cells[blank.column - 1].data_type == "f" for blank in blanks)


def _records(sheet: Any, formula_rows: Iterator[tuple[int, Any]], path: Path) -> Iterator[Record]:
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line > _MAX_ROWS:
            raise Refused(Problem(f"has more than {_MAX_ROWS:,} rows.", "Save it as CSV.", str(path)))
        blanks = [cell for cell in cells if cell.value is None and cell.data_type == "n" and hasattr(cell, "row")]
        if blanks and _has_formula(blanks, formula_rows):
            fix = "Open the workbook in a spreadsheet program, and save it."
            raise Refused(Problem("a formula in this row has never been calculated.", fix, f"{path}:{line}"))
        texts = [_text_of(cell) for cell in cells]
        if sum(map(len, texts)) > MAX_ROW_BYTES:
            raise too_large(f"{path}:{line}")
        yield Record(line, texts, doubts=(_YEARLESS_DATE,) if any(map(_is_yearless_date, cells)) else ())


def _is_yearless_date(cell: Any) -> bool:
    return isinstance(cell.value, datetime) and "y" not in (form := cell.number_format.lower()) and "d" in form


def _laid_out(records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    """Gives a cell that is merged down a column to each of its rows, and notes rows that do not look as they read."""
    merged: dict[int, tuple[int, str]] = {}  # by the column's index: the last row, and the text
    for record in records:
        line, cells, doubts = record.line, record.cells, record.doubts
        if merged and any(cells):
            merged = {index: span for index, span in merged.items() if span[0] >= line}
            for index, (_, text) in merged.items():
                cells.extend([""] * (index + 1 - len(cells)))
                cells[index] = text
        for index, last in layout.merged_down.get(line, ()):
            merged[index] = last, cells[index] if index < len(cells) else ""
        if line in layout.hidden_rows:
            doubts += (_HIDDEN,)
        if line in layout.merged_across:
            doubts += (_MERGED,)
        yield record._replace(doubts=doubts)


def _text_of(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match cell.value:
        case None:
            return ""
        case str(text):
            return encodable(unescape(text))
        case bool(boolean):
            return "TRUE" if boolean else "FALSE"
        case int(number) | float(number):
            return _number_text(number, cell.number_format or "")
        case datetime() as moment if moment.time() == time():
            return moment.date().isoformat()
        case other:
            return str(other)


def _number_text(number: float, number_format: str) -> str:
    if number_format.endswith("%"):
        return f"{number * 100:.15g}%"
    if number == int(number):
        return str(int(number)).zfill(len(number_format) if set(number_format) == {"0"} else 0)
    return f"{number:.15g}"
