"""Reads JSON Lines and JSON arrays. Either may have the other's suffix, so the content decides."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalfleet.datasets.formats.files import TextReader, format_of, open_text
from evalfleet.datasets.rows import Row, check_unique, row_of, rows_inside, too_large
from evalfleet_shared.errors import Problem, Refused, too_deep
from evalfleet_shared.json_values import MAX_ROW_BYTES
from evalfleet_shared.spec.experiment import DatasetSpec

_CHUNK = 2**16
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # concatenated files leave byte-order marks
_MAX_WORD_LENGTH = len("-Infinity")


def read_json(path: Path, spec: DatasetSpec) -> Iterator[Row]:
    with open_text(path, spec.encoding) as text:
        stream = _Stream(text, path)
        if stream.peek() == "[":
            yield from _array(stream)
        elif stream.peek():
            where, first = stream.where, stream.decode()
            if format_of(path) == ".json" and not stream.peek():
                yield from rows_inside(first, path)
                return
            yield row_of(where, first)
            while stream.peek():
                yield row_of(stream.where, stream.decode())


def _array(stream: "_Stream") -> Iterator[Row]:
    stream.skip()
    while (character := stream.peek()) != "]":
        if not character:
            raise Refused(Problem("the file ends before its list is closed.", "Was it cut short?", stream.where))
        yield row_of(stream.where, stream.decode())
    stream.skip()
    if stream.peek():
        fix = 'Write one list of rows, or one {"column": value, ...} to a line.'
        raise Refused(Problem("there is more after the list of rows.", fix, stream.where))


class _Stream:
    """Decodes one JSON value at a time, and tracks the line number."""

    def __init__(self, text: TextReader, path: Path) -> None:
        self._text, self._path = text, str(path)
        self._buffer, self._position, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)

    @property
    def where(self) -> str:
        return f"{self._path}:{self._line}"

    def peek(self) -> str:
        """Skips separators, and returns the next character, or an empty string at the end."""
        while True:
            if gap := _BETWEEN_ROWS.match(self._buffer, self._position):
                self._advance(gap.end())
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def skip(self) -> None:
        self._position += 1

    def decode(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                refusal = self._malformed(error)
                cut_short = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos <= _MAX_WORD_LENGTH
                if not (cut_short and self._read_more()):
                    raise refusal from None
            except RecursionError:
                raise too_deep(self.where) from None
            except Refused:  # from `_object`; it is a ValueError too
                raise
            except ValueError:
                raise Refused(Problem("a number here has too many digits.", "Put it in quotes.", self.where)) from None
            else:
                self._advance(end)
                return value

    def _advance(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        pending = self._buffer[self._position :]
        if len(pending) > MAX_ROW_BYTES:
            raise too_large(self.where, "If it holds all the rows, make their list the whole file.")
        more = self._text.read(max(_CHUNK, len(pending)))
        self._buffer, self._position = pending + more, 0
        return bool(more)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            check_unique((name for name, _ in pairs), self.where)
        return values

    def _malformed(self, error: json.JSONDecodeError) -> Refused:
        line = self._line + self._buffer.count("\n", self._position, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if line != self._line:
            cause += f", on line {line}"
        fix = "JSON needs double quotes and closed brackets, and has no comments, and no comma before a }."
        return Refused(Problem(f"this row is not valid JSON ({cause}).", fix, self.where))
