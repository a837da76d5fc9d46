"""Reads YAML datasets, which are a list of rows or have one row in each document."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evalfleet.config.yaml_loader import TAG, Loader, refusing_bad_yaml
from evalfleet.datasets.formats.files import TextReader, open_text
from evalfleet.datasets.rows import Row, row_of, rows_inside, too_large
from evalfleet_shared.json_values import MAX_ROW_BYTES, as_text, to_json_value
from evalfleet_shared.spec.experiment import DatasetSpec


class _RowLoader(Loader):
    def __init__(self, text: TextReader, path: Path) -> None:
        self._text, self._row_where, self._row_size = text, f"{path}:1", 0
        super().__init__(self, str(path))

    def read(self, size: int) -> str:
        """Feeds the parser, and stops it at the size limit, since it would read a value of any length into memory."""
        if self._row_size > MAX_ROW_BYTES + size:
            raise too_large(self._row_where)
        text = self._text.read(size)
        self._row_size += len(text)
        return text

    def take_row(self) -> tuple[str, Any]:
        self._row_where, self._row_size = self.where, 0
        return self._row_where, self.take_value()

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        """Keeps 1.10, 1e5 and True as text, since they would not be written back the same."""
        tag: str = super().resolve(kind, value, implicit)
        if tag == TAG + "bool":
            return tag if value.islower() else TAG + "str"
        if convert := {TAG + "int": int, TAG + "float": float}.get(tag):
            with suppress(ValueError):
                if as_text(to_json_value(convert(value))) == value:
                    return tag
            return TAG + "str"
        return tag


def read_yaml(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    with open_text(path, spec.encoding) as text, refusing_bad_yaml(str(path)):
        entries = _entries(_RowLoader(text, path))
        for number, (where, value, in_list) in enumerate(entries):
            if number or in_list:
                yield row_of(where, value)
            elif second := next(entries, None):
                yield from (row_of(where, value), row_of(*second[:2]))
            else:
                yield from rows_inside(value, path)


def _entries(loader: _RowLoader) -> Iterator[tuple[str, Any, bool]]:
    """Yields each non-blank entry's location, its value, and whether it is in a list."""
    for _ in loader.documents():
        in_list = loader.check_event(yaml.SequenceStartEvent)
        if in_list:
            loader.get_event()
        while not loader.check_event(yaml.SequenceEndEvent, yaml.DocumentEndEvent):
            where, value = loader.take_row()
            if value is not None:
                yield where, value, in_list
        if in_list:
            loader.get_event()
