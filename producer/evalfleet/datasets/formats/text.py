"""Opens a text file, gzipped or not."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from evalfleet_shared.errors import Problem, Refused

ENCODING_FIX = "Save it as UTF-8, or name its encoding in dataset.encoding, such as cp1252, gb18030 or utf-16."
MAX_GROWTH = 300  # the same long passage in every row compresses about 130 times
_ALWAYS_UNPACKED = 4 * 2**20
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_growth(packed: int, unpacked: int, path: Path) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, MAX_GROWTH * packed):
        fix = "If that is meant, save it as plain JSONL or CSV."
        raise Refused(Problem(f"unpacks to more than {MAX_GROWTH} times its size.", fix, str(path)))


class _Unpacking(gzip.GzipFile):
    def __init__(self, path: Path, packed: BinaryIO) -> None:
        super().__init__(fileobj=packed)
        self._path, self._packed = path, packed

    def read1(self, size: int = -1) -> bytes:
        check_growth(self._packed.tell(), self.tell(), self._path)
        return super().read1(size)


class Text:
    """Counts lines, so that a byte which is not in the encoding can be placed."""

    def __init__(self, path: Path, file: TextIO, encoding: str) -> None:
        self._path, self._file, self._encoding = path, file, encoding
        self._line, self._started = 1, False

    def read(self, size: int) -> str:
        return self._checked(self._file.read(size))

    def readline(self, size: int) -> str:
        return self._checked(self._file.readline(size))

    def wrong_encoding(self, lines_on: int = 0) -> Refused:
        where = f"{self._path}:{self._line + lines_on}"
        return Refused(Problem(f"this is not {self._encoding} text.", ENCODING_FIX, where))

    def _checked(self, text: str) -> str:
        if not self._started:
            self._started, text = True, text.removeprefix("\ufeff")
        if not text.isascii() and (found := _UNDECODED.search(text)):
            raise self.wrong_encoding(text.count("\n", 0, found.start()))
        self._line += text.count("\n")
        return text


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[Text]:
    """Every line break is read as LF, in a quoted cell too, so a checkout on Windows gives the same rows and ids."""
    encoding = encoding or "UTF-8"
    with (
        path.open("rb") as stored,
        _Unpacking(path, stored) if path.suffix.lower() == ".gz" else stored as binary,
        io.TextIOWrapper(binary, encoding, errors="surrogateescape") as file,
    ):
        text = Text(path, file, encoding)
        try:
            yield text
        except UnicodeError:
            raise text.wrong_encoding() from None
