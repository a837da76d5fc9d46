"""Finds users' functions: live ones in embedded mode, else only in modules under one folder."""

import hashlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import chain, count
from pathlib import Path
from types import ModuleType
from typing import Any

from evalfleet_shared.errors import suggest

LIVE_MODULE = "<python>"  # stands for the module of a function that exists only in the caller's process

LiveFunctions = Mapping[str, Callable[..., Any]]  # passed in Python; by the "module:name" that stands for each
_METHODS = ("evaluate_run", "invoke")  # of an evaluator written as a class, and of a LangChain runnable
_importing = threading.RLock()
_imported: dict[str, tuple[Path, str]] = {}  # by module: its file and digest when we imported it


class CodeLoadError(Exception):
    """A function cannot be loaded. The message says why."""


def method_of(value: object) -> Callable[..., Any] | None:
    """Returns what to call: the function itself, or the method of an object that stands for one."""
    if isinstance(value, type):
        return value
    candidates = (*(getattr(value, name, None) for name in _METHODS), value)
    return next(filter(callable, candidates), None)


def name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def numbered(name: str, taken: Container[str]) -> str:
    """Returns the name, or else the first of name_2, name_3, ... that is free."""
    return next(each for each in chain([name], (f"{name}_{n}" for n in count(2))) if each not in taken)


class UserCode:
    def __init__(self, folder: Path, live: LiveFunctions | None = None) -> None:
        self.folder, self._live = folder.resolve(), dict(live or {})
        self._loaded = dict(self._live)

    def file_of(self, path: str) -> Path | None:
        """Returns the source of the module of "module:name", if it is in the folder."""
        parts = path.partition(":")[0].split(".")
        if path in self._live or not all(part.isidentifier() for part in parts):
            return None
        stem = self.folder.joinpath(*parts)
        return next((file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None)

    def digests(self, paths: list[str]) -> dict[str, str]:
        """Returns a digest for each module. Line ends are normalized, since a checkout may change them."""
        files = {path.partition(":")[0]: self.file_of(path) for path in paths}
        return {
            module: hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
            for module, file in files.items()
            if file
        }

    def function(self, path: str) -> Callable[..., Any]:
        if path not in self._loaded:
            self._loaded[path] = self._load(path)
        return self._loaded[path]

    def _load(self, path: str) -> Callable[..., Any]:
        module_name, _, name = path.partition(":")
        if module_name == LIVE_MODULE:
            fix = "Repeat that call, with resume= and the experiment's id."
            raise CodeLoadError(f"it was passed to evaluate() in Python, and cannot be imported. {fix}")
        value: Any = self._import(module_name, path)
        for attribute in name.split("."):
            if not hasattr(value, attribute):
                known = [key for key in dir(value) if not key.startswith("_")]
                raise CodeLoadError(f"{module_name} has no {name!r}. {suggest(attribute, known)}".strip())
            value = getattr(value, attribute)
            if isinstance(value, ModuleType) or attribute.startswith("__"):
                raise CodeLoadError(f"{path} reaches outside {module_name}. Name a function of that module.")
        if (function := method_of(value)) is None:
            raise CodeLoadError(f"{path} is not a function.")
        return function

    def _import(self, name: str, path: str) -> ModuleType:
        file = self.file_of(path)
        if file is None:
            raise CodeLoadError(f"there is no module {name!r} in {self.folder}.")
        version = (file, self.digests([path])[name])
        with _importing:
            if sys.path[:1] != [str(self.folder)]:
                sys.path[:] = [str(self.folder), *(entry for entry in sys.path if entry != str(self.folder))]
            if _imported.get(name, version) != version:  # edited, or another folder's module of that name
                sys.modules.pop(name, None)
                Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)
            importlib.invalidate_caches()
            try:
                module = importlib.import_module(name)
            except (Exception, SystemExit) as error:
                raise CodeLoadError(f"importing {name} failed: {error!r}.") from error
            if Path(module.__file__ or "").resolve() != file.resolve():
                raise CodeLoadError(f"{file.name} has the name of another module that is already in use. Rename it.")
            _imported[name] = version
        return module
