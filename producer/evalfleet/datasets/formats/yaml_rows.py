"""YAML datasets: a list of rows, or a row to a document."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evalfleet.config.yaml_loader import TAG, Loader, refusing_bad_yaml
from evalfleet.datasets.formats.text import Text, open_text
from evalfleet.datasets.formats.wrapped import rows_inside
from evalfleet.datasets.rows import Row, row_of, too_large
from evalfleet_shared.json_values import MAX_ROW_BYTES, as_text, to_json_value
from evalfleet_shared.spec.experiment import DatasetSpec


class _RowLoader(Loader):
    def __init__(self, text: Text, path: Path) -> None:
        self._text, self._row_place, self._read_for_row = text, f"{path}:1", 0
        super().__init__(self, str(path))

    def read(self, size: int) -> str:
        """Called by the parser, which would hold an endless value whole."""
        if self._read_for_row > MAX_ROW_BYTES + size:
            raise too_large(self._row_place)
        text = self._text.read(size)
        self._read_for_row += len(text)
        return text

    def take(self) -> tuple[str, Any]:
        self._row_place, self._read_for_row = self.where, 0
        return self._row_place, self.construct_document(self.take_node())

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        """1.10, 1e5 and True stay text, as they would not be written back the same."""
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
    """Each one's place, its value, and whether it is in a list. Blank ones are left out."""
    for _ in loader.documents():
        in_list = loader.check_event(yaml.SequenceStartEvent)
        if in_list:
            loader.get_event()
        while not loader.check_event(yaml.SequenceEndEvent, yaml.DocumentEndEvent):
            where, value = loader.take()
            if value is not None:
                yield where, value, in_list
        if in_list:
            loader.get_event()
