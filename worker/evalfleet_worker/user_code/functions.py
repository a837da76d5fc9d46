"""Finds users' functions: live ones in embedded mode, else only in the allowed folders and packages."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

from evalfleet_shared.errors import suggest
from evalfleet_shared.spec.plan import LIVE_MODULE
from evalfleet_worker.user_code import duplicates, isolation, upgrades
from evalfleet_worker.user_code.access import AllowList, foreign_origin, how_to_allow
from evalfleet_worker.user_code.importers import Importer
from evalfleet_worker.user_code.libraries import is_installed
from evalfleet_worker.user_code.locations import find_source, locate, root_of, top_level
from evalfleet_worker.user_code.names import method_of
from evalfleet_worker.user_code.packages import is_standard, locate_installed
from evalfleet_worker.user_code.snapshot import RELEASE_SUFFIX, Snapshot
from evalfleet_worker.user_code.tracebacks import described

T = TypeVar("T")
LiveFunctions = Mapping[str, Callable[..., Any]]  # passed in Python; by the "module:name" that stands for each


class CodeLoadError(Exception):
    """A function cannot be loaded. The message says why."""


class UserCode:
    """One version of an experiment's code. Until it is closed, no other experiment can displace its modules."""

    def __init__(
        self,
        folders: Path | Sequence[Path],
        live: LiveFunctions | None = None,
        functions: Iterable[str] = (),
        allowed: AllowList | None = None,
        drivers_digests: Mapping[str, str] | None = None,
    ) -> None:
        """`functions` holds every "module:name" that it is for. Without `allowed`, any installed package is."""
        self.folders = tuple(dict.fromkeys(map(Path.resolve, [folders] if isinstance(folders, Path) else folders)))
        self._live, self._functions = dict(live or {}), list(functions)
        self._allowed, self._drivers_digests = allowed, drivers_digests or {}
        self._is_worker = allowed is not None  # whose folders are its own, not the plan's
        self._changed_packages: list[str] = []
        self._loaded: dict[str, Callable[..., Any]] = {}
        self._inspected: dict[tuple[Callable[..., Any], str], Any] = {}
        self._importer: Importer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        importer, self._importer, self._loaded, self._inspected = self._importer, None, {}, {}
        if importer:
            isolation.release(importer)
            upgrades.note_imports()

    @cached_property
    def snapshot(self) -> Snapshot:
        snapshot = self._read(self._functions)
        if self._live.keys() >= set(self._functions):  # nothing will be imported, so what is loaded is what runs
            running = snapshot.sources | isolation.edited_since_import(snapshot)
            modules, packaged = (
                {name: running[name] for name in part} for part in (snapshot.modules, snapshot.packaged)
            )
            return replace(snapshot, modules=modules, packaged=packaged)
        return snapshot

    @property
    def running_digest(self) -> str | None:
        """The snapshot's digest, with a mark once a module has been imported that was edited after the snapshot."""
        digest = self.snapshot.digest
        return f"{digest}-edited" if digest and self._importer and self._importer.has_run_edits else digest

    def stale_modules(self) -> list[str]:
        """Returns the modules behind the live functions that were edited after the script had imported them."""
        return sorted(isolation.edited_since_import(self._read(filter(self._live.__contains__, self._functions))))

    def is_outdated(self) -> bool:
        """Returns whether a file has changed since the code was imported."""
        return self._importer is not None and self._importer.is_outdated()

    def is_live(self, path: str) -> bool:
        return path in self._live

    def file_of(self, path: str) -> Path | None:
        """Returns the source of the module of "module:name", if it is in the folders or is installed."""
        module = path.partition(":")[0]
        if path in self._live or not all(part.isidentifier() for part in module.split(".")):
            return None
        if (file := find_source(self.folders, module)) or find_source(self.folders, top_level(module)):
            return file
        return locate_installed(module).file

    def function(self, path: str) -> Callable[..., Any]:
        if path not in self._loaded:
            self._loaded[path] = self._load(path)
        return self._loaded[path]

    def inspected(self, path: str, read: Callable[[Callable[..., Any]], T]) -> T:
        """Returns what `read` makes of the function. It is worked out once, since reading a signature is slow."""
        if (read, path) not in self._inspected:
            self._inspected[read, path] = read(self.function(path))
        result: T = self._inspected[read, path]
        return result

    def refusal(self, path: str) -> str | None:
        """Returns why its module may not be imported, as far as that shows before anything is."""
        module = path.partition(":")[0]
        if path in self._live or module == LIVE_MODULE:
            return None
        if self.file_of(path) is None:
            return self._missing(module)
        if self._allowed and not self._is_in_folders(module) and not self._allowed.allows(module):
            return f"{module} is installed, but is not allowed. {how_to_allow(module)}"
        return self._ambiguity

    def warnings(self) -> list[str]:
        """Returns a warning for each of the user's packages whose installed copy differs from its source."""
        warnings: dict[str, str] = {}
        for name, own, other in self._also_installed:
            used = "The installed one is used." if duplicates.runs_as_installed(name) else "The first is used."
            warnings.setdefault(top_level(name), f"{name} is both {own} and {other}, which differ. {used}")
        for name, own, _ in duplicates.installed_from(self._nearby_folders(), self.snapshot):
            fix = f"Install it again, or add {self._code_key(root_of(own, name))}."
            warnings.setdefault(top_level(name), f"The installed {name} is used, and it differs from {own}. {fix}")
        return list(warnings.values())

    def _is_in_folders(self, module: str) -> bool:
        return find_source(self.folders, module) is not None

    @cached_property
    def _also_installed(self) -> list[tuple[str, Path, Path]]:
        return list(duplicates.also_installed(self.snapshot))

    @cached_property
    def _ambiguity(self) -> str | None:
        for name, first, second in duplicates.in_two_folders(self.snapshot):
            return f"the module {name} is both {first} and {second}. Rename one, or leave one of the folders out."
        for name, own, other in self._also_installed:
            if self._allowed and self._allowed.allows(name):
                fix = "Leave out its --package, or give a --code that does not hold it."
                return f"the module {name} is both {own} and {other}, which differ. {fix}"
            if duplicates.runs_as_installed(name) and root_of(own, name) in self.folders[1:]:
                fix = "Install it with `pip install -e`, or uninstall it."
                return f"this process has imported {name} from {other}, which differs from {own}. {fix}"
        return None

    def _missing(self, module: str) -> str:
        if is_standard(module):
            return f"{module} is of Python's standard library, which is never called. Name a function of your own."
        what = f"there is no module {module!r} in {', '.join(map(str, self.folders))}, and none is installed."
        flags = f"Start `evalfleet worker` with --code DIR, or install it and add --package {top_level(module)}."
        fix = flags if self._is_worker else "If it is in another folder, name that under `code:`."
        return f"{what} {self._where_is(module) or fix}"

    def _where_is(self, module: str) -> str:
        """Returns how to reach the module, if it is in a folder where a project usually has its code."""
        found = next((each for each in self._nearby_folders() if any(locate([each], module))), None)
        if found is None:
            return ""
        if self._is_worker:
            return f"It is in {found}, so start `evalfleet worker` with --code {found} too."
        return f"It is in {found}, so add {self._code_key(found)}."

    def _nearby_folders(self) -> list[Path]:
        near = (above / inner for above in (self.folders[0], *self.folders[0].parents[:2]) for inner in ("src", "."))
        return [each for each in near if each not in self.folders]

    def _code_key(self, folder: Path) -> str:
        return f"`code: [{Path(os.path.relpath(folder, self.folders[0])).as_posix()}]`"

    def _read(self, paths: Iterable[str]) -> Snapshot:
        modules = {path.partition(":")[0] for path in paths}
        # Whatever the driver digests is digested here too, wherever this process has it.
        named = (*modules, *self._drivers_digests, *(self._allowed.packages if self._allowed else ()))
        packages = {top_level(name.removesuffix(RELEASE_SUFFIX)) for name in named}
        snapshot = Snapshot.take(self.folders, modules, packages)
        # A driver that has a package as source knows no release of it.
        drivers = self._drivers_digests
        kept = [name for name in snapshot.releases if name not in drivers or name + RELEASE_SUFFIX in drivers]
        return replace(snapshot, releases={name: snapshot.releases[name] for name in kept})

    def _load(self, path: str) -> Callable[..., Any]:
        if path in self._live:
            isolation.make_way(self.snapshot)
            return self._live[path]
        module_name, _, name = path.partition(":")
        if module_name == LIVE_MODULE:
            fix = "Repeat that call, with resume= and the experiment's id."
            raise CodeLoadError(f"it was passed to evaluate() in Python, and cannot be imported. {fix}")
        value: Any = self._import(module_name, path)
        named = []
        for attribute in name.split("."):
            if not hasattr(value, attribute):
                known = [key for key in dir(value) if not key.startswith("_")]
                raise CodeLoadError(f"{module_name} has no {name!r}. {suggest(attribute, known)}".strip())
            named.append(value := getattr(value, attribute))
            if isinstance(value, ModuleType) or attribute.startswith("__"):
                raise CodeLoadError(f"{path} reaches outside {module_name}. Name a function of that module.")
        if (function := method_of(value)) is None:
            raise CodeLoadError(f"{path} is not a function.")
        is_users_own = self._allowed is None and self._is_in_folders(module_name)
        if not is_users_own and (origin := foreign_origin(function, named, self._may_call)):
            fix = "The standard library is never called: wrap it in a function of your own."
            if self._allowed and not is_standard(origin):
                fix = f"{how_to_allow(origin)} Or wrap it in a function of your own."
            raise CodeLoadError(f"{name} is defined in {origin}, which is not allowed. {fix}")
        return function

    def _may_call(self, module: ModuleType) -> bool:
        name, file = module.__name__, getattr(module, "__file__", None)
        if self._importer and self._importer.has_loaded(name):
            return True
        own = find_source(self.snapshot.roots, name) if file else None
        if own and own.resolve() == Path(file or "").resolve() and (self._is_in_folders(name) or not is_installed(own)):
            return True
        return self._allowed.allows(name) if self._allowed else not is_standard(name)

    def _import(self, name: str, path: str) -> ModuleType:
        if (refusal := self.refusal(path)) or (file := self.file_of(path)) is None:
            raise CodeLoadError(refusal)
        with isolation.importing:
            if self._importer is None:
                self._importer = isolation.acquire(self.snapshot)
                self._changed_packages = upgrades.changed_packages(self.snapshot)
            if changed := ", ".join(self._changed_packages):
                raise CodeLoadError(f"{changed} has changed since this process imported it. Restart the process.")
            try:
                module = self._importer.load(name)
            except (Exception, SystemExit) as error:
                is_missing = isinstance(error, ModuleNotFoundError) and error.name and not is_standard(error.name)
                hint = f" {self._where_is(getattr(error, 'name', ''))}" if is_missing else ""
                cause = described(error, self.folders, [path])
                raise CodeLoadError(f"importing {name} failed: {cause}{hint}".rstrip()) from error
            finally:
                upgrades.note_imports()
        if Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
            raise CodeLoadError(f"{file.name} has the name of another module that is already in use. Rename it.")
        return module
