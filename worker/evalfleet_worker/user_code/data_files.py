"""Notes the files that a module reads while it is imported, such as prompts, so that an edit to one reloads it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from stat import S_ISREG
from typing import Any

from evalfleet_shared.once import once
from evalfleet_worker.user_code.libraries import is_installed

Stamp = tuple[int, int, int]

_MADE_BY_THE_KERNEL = ("/proc", "/sys")  # their files' times change though nobody edits them

_noting: ContextVar["DataFiles | None"] = ContextVar("noting", default=None)


class DataFiles:
    def __init__(self) -> None:
        self._stamps: dict[Path, Stamp | None] = {}  # one that was missing may be made later

    @contextmanager
    def noting(self) -> Iterator[None]:
        _listen()
        earlier = set(self._stamps)
        with _noted_by(self):
            yield
        for file, stamp in list(self._stamps.items()):
            if file not in earlier and not (stamp and stamp[0]):  # the module may have filled it itself, as a cache
                self._stamps[file] = _stamp(file)

    def note(self, file: Path) -> None:
        if file.suffix not in (".py", ".pyc") and not is_installed(file):
            self._stamps.setdefault(file, _stamp(file))

    def have_changed(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in list(self._stamps.items()))


@contextmanager
def _noted_by(files: DataFiles | None) -> Iterator[None]:
    token = _noting.set(files)
    try:
        yield
    finally:
        _noting.reset(token)


def _stamp(file: Path) -> Stamp | None:
    """The content is not read, since it may be a model's weights."""
    with suppress(OSError, ValueError):
        if S_ISREG((status := file.stat()).st_mode) and not any(map(file.is_relative_to, _MADE_BY_THE_KERNEL)):
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


@once
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (files := _noting.get()):
            path, mode, flags = arguments
            if mode and not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                with _noted_by(None):  # telling whether a file is a library's opens others
                    files.note(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(on_event)
