"""Reads Parquet files, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalfleet.datasets.formats.files import check_binary_format
from evalfleet.datasets.rows import Row, check_unique, row_of
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import MAX_ROW_BYTES
from evalfleet_shared.spec.experiment import DatasetSpec

MAX_GROUP_BYTES = 2**30
_MAX_COMPRESSION_RATIO = 1000
_MIN_ROW_BYTES = 100  # once it is stored
_BATCH_ROWS = 32


def read_parquet(path: Path, _: DatasetSpec) -> Iterator[Row]:
    check_binary_format(path, "pyarrow", "parquet")
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            _check_sizes(file.metadata, path)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            check_unique(names, str(path))
            entries = (entry for batch in _batches(file, path) for entry in batch.select(names).to_pylist())
            for number, values in enumerate(entries, 1):
                yield row_of(f"{path}: row {number}", values)
    except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError):
        raise Refused(Problem("is not a whole Parquet file.", "Copy or write it again.", str(path))) from None


def _batches(file: Any, path: Path) -> Iterator[Any]:
    """Yields batches up to a total size. Repeated values take no space, so a small file can unpack to terabytes."""
    allowed = max(MAX_GROUP_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)
    unpacked = file.metadata.num_rows * _MIN_ROW_BYTES
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        unpacked += batch.nbytes
        if unpacked > allowed:
            fix = "Give what every row shares once, as a context's `file` or `value`."
            raise Refused(Problem(f"unpacks to more than {_MAX_COMPRESSION_RATIO:,} times its size.", fix, str(path)))
        yield batch


def _check_sizes(metadata: Any, path: Path) -> None:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > min(MAX_GROUP_BYTES, MAX_ROW_BYTES * max(group.num_rows, 1)):
            limits = f"{MAX_ROW_BYTES >> 20} MiB a row, or {MAX_GROUP_BYTES >> 30} GiB a row group"
            raise Refused(Problem(f"unpacks to more than {limits}.", "Write smaller ones.", str(path)))
