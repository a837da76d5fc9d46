"""Reads rows, one at a time, from a dataset file or from Python objects."""

import dataclasses
import gzip
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evalfleet.datasets.formats.delimited import read_delimited
from evalfleet.datasets.formats.files import format_of
from evalfleet.datasets.formats.json_rows import read_json
from evalfleet.datasets.formats.parquet import read_parquet
from evalfleet.datasets.formats.xlsx import read_xlsx
from evalfleet.datasets.formats.yaml_rows import read_yaml
from evalfleet.datasets.rows import COLUMNS_KEY, Row, check_unique, row_of
from evalfleet.datasets.saved_examples import is_saved
from evalfleet_shared.errors import Problem, Refused, unreadable_file
from evalfleet_shared.spec.experiment import DatasetSpec

_LFS_POINTER = b"version https://git-lfs."
_READERS: dict[str, Callable[[Path, DatasetSpec], Iterator[Row]]] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".yaml": read_yaml,
    ".yml": read_yaml,
    ".xlsx": read_xlsx,
    ".parquet": read_parquet,
}


def is_dataset_file(path: Path) -> bool:
    return format_of(path) in _READERS


def read_rows(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    """Yields the file's rows. Raises Refused, naming the line."""
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Refused(Problem("is a Git LFS pointer, not the data.", "Run `git lfs pull`.", str(path)))
        if (reader := _READERS.get(format_of(path), read_delimited if spec.delimiter else None)) is None:
            fix = f"Save it as one of {', '.join(_READERS)}. If it is a table in text, set dataset.delimiter."
            raise Refused(Problem(f"cannot tell the format of {path} from its name.", fix, key=("dataset",)))
        ignores_columns = spec.columns and reader not in (read_delimited, read_xlsx)
        for row in reader(path, spec):
            # Examples that were saved from a table run with the table's experiment file.
            if ignores_columns and not is_saved(row.values):
                raise columns_without_table()
            yield row
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise Refused(Problem("is not a whole gzip file.", "Copy or compress it again.", str(path))) from None
    except OSError as error:
        raise Refused(unreadable_file(path, error, ("dataset",))) from None


def columns_without_table() -> Refused:
    what = "is for a CSV file, a TSV file or a sheet, and these rows name their own columns."
    return Refused(Problem(what, "Remove it.", key=COLUMNS_KEY))


def rows_from(data: object, label: str = "data") -> Iterator[Row]:
    """Reads a DataFrame, or any iterable of dicts, models, dataclasses or objects with `inputs`. Raises Refused."""
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    if pandas and isinstance(data, pandas.DataFrame):
        data = _frame_rows(data, label)
    if isinstance(data, Mapping | str | bytes) or not isinstance(data, Iterable):
        fix = "Give a path, a list of dicts or a DataFrame."
        raise Refused(Problem(f"should hold rows, but is of type {type(data).__name__}.", fix, label))
    for number, entry in enumerate(data, 1):
        yield row_of(f"{label}: row {number}", _columns_of(entry))


def _columns_of(entry: Any) -> object:
    if isinstance(entry, Mapping):
        return dict(entry)
    if isinstance(getattr(entry, "inputs", None), Mapping):
        parts = {name: getattr(entry, name, None) for name in ("id", "inputs", "outputs", "metadata")}
        return {name: part for name, part in parts.items() if part is not None}
    if isinstance(entry, BaseModel):
        return entry.model_dump()
    if dataclasses.is_dataclass(entry) and not isinstance(entry, type):
        return dataclasses.asdict(entry)
    return entry


def _frame_rows(frame: Any, label: str) -> Iterator[dict[Any, Any]]:
    import pandas

    if named_levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named_levels)
    names = list(frame.columns)
    check_unique(names, label)
    for cells in frame.itertuples(index=False, name=None):
        present = (None if cell is pandas.NA or cell is pandas.NaT else cell for cell in cells)
        yield dict(zip(names, present, strict=True))
