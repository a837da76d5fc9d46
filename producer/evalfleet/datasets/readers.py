"""Dataset files as rows."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.plain import MAX_ROW_BYTES, plain
from evalfleet_shared.spec import DatasetSpec


class Row(NamedTuple):
    where: str  # such as cases.csv:12
    values: dict[str, Any]


def row_of(where: str, value: object) -> Row:
    if not isinstance(value, dict):
        raise Refused(Problem("this row is not an object.", 'Write each as {"column": value, ...}.', where))
    try:
        return Row(where, plain(value))
    except ValueError as error:
        raise Refused(Problem(f"this row {error}.", where=where)) from None


def read_rows(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    """Raises Refused, with the line."""
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".json", ".csv", ".tsv"):
        raise Refused(Problem(f"cannot read {suffix!r} files.", "Use JSONL, JSON, CSV or TSV.", key=("dataset",)))
    line = 0
    try:
        with path.open(encoding=spec.encoding or "utf-8-sig", newline="") as file:
            if suffix == ".json":
                yield from (row_of(f"{path}: row {n}", value) for n, value in enumerate(json.load(file), 1))
            elif suffix == ".jsonl":
                for line, text in enumerate(file, 1):
                    if text.strip():
                        yield row_of(f"{path}:{line}", json.loads(text))
            else:
                csv.field_size_limit(MAX_ROW_BYTES)
                reader = csv.DictReader(file, delimiter=spec.delimiter or ("\t" if suffix == ".tsv" else ","))
                yield from (row_of(f"{path}:{reader.line_num}", values) for values in reader)
    except OSError as error:
        raise Refused(Problem(f"cannot read {path} ({error.strerror}).", key=("dataset",))) from None
    except json.JSONDecodeError as error:
        raise Refused(Problem(f"this is not JSON ({error.msg}).", where=f"{path}:{line or error.lineno}")) from None
    except UnicodeError:
        raise Refused(Problem("is not UTF-8.", "Name its encoding in dataset.encoding.", str(path))) from None
