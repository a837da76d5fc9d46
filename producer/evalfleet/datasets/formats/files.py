"""Opens dataset files, and checks their compression and their encoding."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, TextIO

from evalfleet_shared.errors import Problem, Refused

ENCODING_FIX = "Save it as UTF-8, or name its encoding in dataset.encoding, such as cp1252, gb18030 or utf-16."
MAX_COMPRESSION_RATIO = 300  # the same long passage in every row compresses about 130 times
_ALWAYS_ALLOWED_BYTES = 4 * 2**20
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_compression(packed: int, unpacked: int, path: Path) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * packed):
        fix = "If that is meant, save it as plain JSONL or CSV."
        raise Refused(Problem(f"unpacks to more than {MAX_COMPRESSION_RATIO} times its size.", fix, str(path)))


class _BoundedGzipFile(gzip.GzipFile):
    def __init__(self, path: Path, packed: BinaryIO) -> None:
        super().__init__(fileobj=packed)
        self._path, self._packed = path, packed

    def read1(self, size: int = -1) -> bytes:
        check_compression(self._packed.tell(), self.tell(), self._path)
        return super().read1(size)


class TextReader:
    """Reads text and counts lines, so that an encoding error can name its line."""

    def __init__(self, path: Path, file: TextIO, encoding: str) -> None:
        self._path, self._file, self._encoding = path, file, encoding
        self._line, self._started = 1, False

    def read(self, size: int) -> str:
        return self._check(self._file.read(size))

    def readline(self, size: int) -> str:
        return self._check(self._file.readline(size))

    def encoding_error(self, line_offset: int = 0) -> Refused:
        where = f"{self._path}:{self._line + line_offset}"
        return Refused(Problem(f"this is not {self._encoding} text.", ENCODING_FIX, where))

    def _check(self, text: str) -> str:
        if not self._started:
            self._started, text = True, text.removeprefix("\ufeff")
        if not text.isascii() and (bad_byte := _UNDECODED.search(text)):
            raise self.encoding_error(text.count("\n", 0, bad_byte.start()))
        self._line += text.count("\n")
        return text


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextReader]:
    """Reads every line break as LF, even in a quoted cell, so a checkout on Windows gives the same rows and ids."""
    encoding = encoding or "UTF-8"
    with (
        path.open("rb") as stored,
        _BoundedGzipFile(path, stored) if path.suffix.lower() == ".gz" else stored as binary,
        io.TextIOWrapper(binary, encoding, errors="surrogateescape") as file,
    ):
        text = TextReader(path, file, encoding)
        try:
            yield text
        except UnicodeError:
            raise text.encoding_error() from None


def check_binary_format(path: Path, module: str, extra: str) -> None:
    """Refuses a gzipped workbook or Parquet file, and one whose library is not installed."""
    if path.suffix.lower() == ".gz":
        raise Refused(Problem("is compressed twice.", f"Unpack it, and name the .{extra} file.", str(path)))
    if find_spec(module) is None:
        raise Refused(Problem(f"reading it needs {module}.", f"Install evalfleet[{extra}].", str(path)))
