"""Python objects as rows."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from evalfleet.datasets.rows import Row, repeated_column, row_of
from evalfleet_shared.errors import Problem, Refused


def rows_from(data: object, label: str = "data") -> Iterator[Row]:
    """From a DataFrame, or any iterable of dicts, models, dataclasses or objects with `inputs`. Raises Refused."""
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    if pandas and isinstance(data, pandas.DataFrame):
        data = _records(data, label)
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


def _records(frame: Any, label: str) -> Iterator[dict[Any, Any]]:
    import pandas

    if named_levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named_levels)
    if frame.columns.has_duplicates:
        raise repeated_column(frame.columns[frame.columns.duplicated()][0], label)
    names = list(frame.columns)
    for cells in frame.itertuples(index=False, name=None):
        present = (None if cell is pandas.NA or cell is pandas.NaT else cell for cell in cells)
        yield dict(zip(names, present, strict=True))
