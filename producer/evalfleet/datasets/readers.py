"""Dataset files as rows, one at a time."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from evalfleet.datasets.formats.delimited import read_delimited
from evalfleet.datasets.formats.json_rows import read_json
from evalfleet.datasets.formats.parquet import read_parquet
from evalfleet.datasets.formats.text import format_of
from evalfleet.datasets.formats.xlsx import read_xlsx
from evalfleet.datasets.formats.yaml_rows import read_yaml
from evalfleet.datasets.rows import Row, row_of
from evalfleet_shared.errors import Problem, Refused, unreadable
from evalfleet_shared.spec.experiment import DatasetSpec

__all__ = ["Row", "is_dataset_file", "read_rows", "row_of"]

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
    """By its name alone."""
    return format_of(path) in _READERS


def read_rows(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    """Raises Refused, with the line."""
    try:
        path.open("rb").close()
        if (reader := _READERS.get(format_of(path), read_delimited if spec.delimiter else None)) is None:
            fix = f"Save it as one of {', '.join(_READERS)}. If it is a table in text, set dataset.delimiter."
            raise Refused(Problem(f"cannot tell the format of {path} from its name.", fix, key=("dataset",)))
        yield from reader(path, spec)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise Refused(Problem("is not a whole gzip file.", "Copy or compress it again.", str(path))) from None
    except OSError as error:
        raise Refused(unreadable(path, error, ("dataset",))) from None
