"""Imports one version of the user's code: under the modules' own names, or under a prefix where those are taken."""

import builtins
import importlib
import inspect
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import wraps
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from evalfleet_shared.once import once
from evalfleet_worker.user_code.data_files import DataFiles
from evalfleet_worker.user_code.libraries import is_installed, is_library, places_of
from evalfleet_worker.user_code.loading import SourceLoader
from evalfleet_worker.user_code.locations import module_names
from evalfleet_worker.user_code.packages import ProjectFinder
from evalfleet_worker.user_code.snapshot import Snapshot, read

_numbers = itertools.count(1)


def spec_of(name: str) -> ModuleSpec | None:
    """Returns the spec of a module that is already imported."""
    return getattr(sys.modules.get(name), "__spec__", None)


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


class Importer(ProjectFinder, ABC):
    """A finder on `sys.meta_path` that remembers what it has imported, so that it can take it all out again."""

    def __init__(self, folders: tuple[Path, ...], others: Sequence["Importer"]) -> None:
        """`others` is the live list of the process's importers."""
        self.folders, self._others = folders, others
        self.users = 0
        self.imported: set[str] = set()  # the top-level names that its code imports
        self.has_run_edits = False  # it has imported a file that had changed since its snapshot
        self._contents: dict[Path, bytes] = {}  # as last imported, or else as in the snapshot
        self._data = DataFiles()
        self._files: dict[str, Path] = {}  # by module
        self._declared: list[Path] = []  # the roots that are known before its code runs
        self._absent: set[str] = set()
        self._specs: dict[str, ModuleSpec] = {}
        self._preset: dict[str, Any] = {}  # globals that each module starts with
        self._added: list[str] = []  # what has been put on `sys.path` for its code, or by it
        self._path_before: list[str] | None = None  # while a module is being loaded
        # Here and below, a list of `sys` is replaced and not changed, since another thread may be looping over it.
        place = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else len(sys.meta_path)
        sys.meta_path = [*sys.meta_path[:place], self, *sys.meta_path[place:]]

    @property
    def roots(self) -> list[Path]:
        """Its folders, and any that its code puts on `sys.path`."""
        added = [Path(entry).resolve() for entry in (*self._being_added(), *self._added)]
        return list(dict.fromkeys([*(root for root in added if root not in self._declared), *self._declared]))

    def add(self, snapshot: Snapshot) -> None:
        self._contents.update(dict(snapshot.modules.values()))
        self._files.update({name: source.file for name, source in snapshot.modules.items()})
        self._declared = list(dict.fromkeys([*snapshot.roots, *self._declared]))
        self._absent |= snapshot.absent
        self.imported |= snapshot.imported

    def fits(self, snapshot: Snapshot) -> bool:
        """Returns whether it would run exactly that version."""
        agrees = all(self._contents.get(file, content) == content for file, content in snapshot.modules.values())
        same_modules = self._absent.isdisjoint(snapshot.modules)
        return self.folders == snapshot.folders and agrees and same_modules and not self.is_outdated()

    def is_outdated(self) -> bool:
        edits = (read(file) != content for file, content in list(self._contents.items()))
        return self.has_run_edits or self._data.have_changed() or any(edits)

    def has_loaded(self, name: str) -> bool:
        return name in self._specs and spec_of(name) is self._specs[name]

    def load(self, name: str) -> ModuleType:
        importlib.invalidate_caches()
        self._path_before = list(sys.path)
        try:
            return self._import_module(name)
        finally:
            self._added, self._path_before = self._being_added() + self._added, None

    def unload(self) -> None:
        for name in list(filter(self.has_loaded, list(self._specs))):
            module, (parent, _, last) = sys.modules.pop(name), name.rpartition(".")
            if parent not in self._specs and getattr(sys.modules.get(parent), last, None) is module:
                delattr(sys.modules[parent], last)  # the package stays, since the script imported it
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (spec := self._find(name, path)) is None:
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = SourceLoader(name, spec.loader.path, self._note_source, self._preset, self._data)
        self._specs[name] = spec
        return spec

    def _note_source(self, file: Path, content: bytes) -> None:
        """The snapshot's source is not run in its place, since a function may write a module and then import it."""
        if self._contents.get(file, content) != content and file in list(self._files.values()):
            self.has_run_edits = True
        self._contents[file] = content

    def _being_added(self) -> list[str]:
        before = self._path_before
        added = [] if before is None else [entry for entry in sys.path if entry not in before]
        places = {entry: Path(entry).resolve() for entry in added}
        return [entry for entry, place in places.items() if not (is_installed(place) or self._is_anothers(place))]

    def _is_anothers(self, place: Path) -> bool:
        """Another project's function may add its folder to `sys.path` while this one's module is being loaded."""
        # What lies in a folder around this one's, such as a repository's root, may as well be this one's.
        running = (other for other in list(self._others) if other.users and not any(map(other._holds, self.folders)))
        return not self._holds(place) and any(other._holds(place) for other in running)

    def _holds(self, place: Path) -> bool:
        return place in self._declared or any(map(place.is_relative_to, self.folders))

    def _snapshots_copy(self, name: str) -> list[str] | None:
        """Returns where to find the module, if the snapshot has it. Another project may have put its own copy first."""
        if (file := self._files.get(name)) and file.is_file():
            return [str(file.parents[1] if file.stem == "__init__" else file.parent)]
        return None

    def _leave_path(self) -> None:
        sys.path = [entry for entry in sys.path if entry not in self._added]

    @abstractmethod
    def _import_module(self, name: str) -> ModuleType: ...

    @abstractmethod
    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Returns the module's spec, if the module is this importer's to load."""


class PlainImporter(Importer):
    """It puts its folders on `sys.path`, so the code behaves as in any program, and shares the script's modules."""

    def offered(self) -> set[str]:
        """Returns the top-level names that it has taken, or could take."""
        return module_names(self.roots) | {name.partition(".")[0] for name in (*list(self._files), *list(self._specs))}

    def added_to_path(self) -> list[str]:
        return list(self._added)

    def load(self, name: str) -> ModuleType:
        entries = list(map(str, self.folders))
        self._added += [entry for entry in entries if entry not in sys.path]
        if not set(entries) <= set(sys.path) or not self._specs:
            sys.path = [*entries, *(entry for entry in sys.path if entry not in entries)]
        return super().load(name)

    def unload(self) -> None:
        super().unload()
        self._leave_path()

    def _import_module(self, name: str) -> ModuleType:
        return importlib.import_module(name)

    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if not (self.users or self._is_running()):
            return None
        if (spec := PathFinder.find_spec(name, path)) is None or is_library(spec):
            return None
        if own := self._snapshots_copy(name):
            return PathFinder.find_spec(name, own)
        above = places_of(spec)[0].parents[name.count(".") :]
        return spec if above and above[0].resolve() in self.roots else None

    def _is_running(self) -> bool:
        """Between runs an import is the script's own, unless it comes from a function that has outlived its run."""
        return any(self.has_loaded(frame.f_globals.get("__name__", "")) for frame in _callers())


class PrefixedImporter(Importer):
    """Its modules are in a package of their own, to which their `import` statements and `import_module` lead."""

    def __init__(self, folders: tuple[Path, ...], others: Sequence[Importer]) -> None:
        self._prefix = f"_evalfleet_{next(_numbers)}"
        super().__init__(folders, others)
        self._preset = {"__builtins__": vars(builtins) | {"__import__": self._import}}
        _redirect_import_module()
        self._specs[self._prefix] = ModuleSpec(self._prefix, None, is_package=True)
        sys.modules[self._prefix] = module_from_spec(self._specs[self._prefix])
        # Code may leave off `sys.path` what another version of it has already put there.
        self._declared = [root for other in self._plain() if other.folders == folders for root in other.roots]

    def load(self, name: str) -> ModuleType:
        try:
            return super().load(name)
        finally:
            self._leave_path()

    def _plain(self) -> list[PlainImporter]:
        return [other for other in list(self._others) if isinstance(other, PlainImporter)]

    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if not name.startswith(f"{self._prefix}."):
            return None
        own = self._snapshots_copy(name.partition(".")[2])
        return PathFinder.find_spec(name, own or (list(map(str, self.roots)) if name.count(".") == 1 else path))

    def _import_module(self, name: str) -> ModuleType:
        return importlib.import_module(self.full_name(name))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        full_name = name if level else self.full_name(name)
        module = builtins.__import__(full_name, globals, locals, fromlist, level)
        if full_name == name:
            return module
        if fromlist == [] and globals is not None and globals is locals:
            # Only C code, such as pickle's, calls it so. It would go on to take the plain name from `sys.modules`.
            raise ImportError(f"{name} cannot be found by name, since other code in this process has taken the name")
        return module if fromlist else sys.modules[f"{self._prefix}.{name.partition('.')[0]}"]

    def full_name(self, name: str) -> str:
        """Returns the name under which its code finds the module."""
        top = name.partition(".")[0]
        return f"{self._prefix}.{name}" if f"{self._prefix}.{top}" in sys.modules or self._is_own(top) else name

    def _is_own(self, top: str) -> bool:
        """Decides as a process of its own would. Raises ModuleNotFoundError if only another project has it."""
        loaded = spec_of(top)
        if top == self._prefix or not top:
            return False
        if (loaded and is_library(loaded)) or BuiltinImporter.find_spec(top) or FrozenImporter.find_spec(top):
            return False
        if (own := PathFinder.find_spec(top, list(map(str, self.roots)))) and own.origin:
            return True
        theirs = {entry for other in self._plain() for entry in other.added_to_path()}
        elsewhere = PathFinder.find_spec(top, [entry for entry in sys.path if entry not in theirs])
        if elsewhere and (elsewhere.origin or is_library(elsewhere) or not own):
            return False
        folders = [str(folder) for other in self._plain() for folder in other.folders]
        if not own and (other := PathFinder.find_spec(top, folders)) and (other.origin or loaded):
            raise ModuleNotFoundError(f"No module named {top!r}", name=top)
        return own is not None


@once
def _redirect_import_module() -> None:
    """Has `import_module` follow the prefix of the code that calls it, even through a library, as for a resource."""
    original = importlib.import_module

    @wraps(original)
    def import_module(name: str, package: str | None = None) -> ModuleType:
        for frame in _callers():
            importer = getattr(frame.f_builtins.get("__import__"), "__self__", None)
            if isinstance(importer, PrefixedImporter):
                if name.startswith("."):
                    return original(name, package and importer.full_name(package))
                return original(importer.full_name(name))
        return original(name, package)

    importlib.import_module = import_module
