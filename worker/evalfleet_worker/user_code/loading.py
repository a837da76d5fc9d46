"""Runs a module's file as it is, and tells when cached bytecode holds an older version of it."""

import marshal
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from evalfleet_worker.user_code.data_files import DataFiles

_HEADER_BYTES = 16  # of a .pyc file (PEP 552)


class SourceLoader(SourceFileLoader):
    """It reports the source that it runs, and gives the module some globals to start with."""

    def __init__(
        self, name: str, path: str, report: Callable[[Path, bytes], None], preset: dict[str, Any], data: DataFiles
    ) -> None:
        super().__init__(name, path)
        self.content: bytes | None = None
        self._report, self._preset, self._data = report, preset, data

    def get_data(self, path: str) -> bytes:
        if str(path).endswith(".pyc") and _is_older(path, self.path):
            raise FileNotFoundError(path)  # Python's own check misses an edit of the same size in the same second
        return super().get_data(path)

    def get_code(self, fullname: str) -> CodeType | None:
        self.content = self.get_data(self.path)
        self._report(Path(self.path), self.content)
        return super().get_code(fullname)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self._preset)
        with self._data.noting():
            super().exec_module(module)


def outdated_bytecode(spec: ModuleSpec, content: bytes) -> bytes | None:
    """Returns the bytecode that importing the module left, if that shows its file to have held other code then."""
    loader, cached = spec.loader, spec.cached
    if type(loader) is not SourceFileLoader or not cached:
        return None
    if sys.dont_write_bytecode or not os.access(Path(cached).parent, os.W_OK):  # so the import did not renew it
        return None
    with suppress(OSError, EOFError, ValueError, TypeError):
        if _is_older(cached, loader.path):
            bytecode = Path(cached).read_bytes()[_HEADER_BYTES:]
            with suppress(SyntaxError):
                if marshal.loads(bytecode) == loader.source_to_code(content, loader.path):
                    return None
            return bytecode
    return None


def _is_older(bytecode: str, source: str) -> bool:
    status = Path(source).stat()
    return Path(bytecode).stat().st_mtime_ns <= max(status.st_mtime_ns, status.st_ctime_ns)
