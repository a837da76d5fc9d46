"""Notices that an installed package has changed under a process that runs it. A package is never loaded again."""

import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from evalfleet_worker.user_code.isolation import edited_since_import
from evalfleet_worker.user_code.locations import top_level
from evalfleet_worker.user_code.snapshot import Snapshot

_used: dict[Path, tuple[bytes, str | None]] = {}  # the source and release of each file, when a run first used it
_imported_by: dict[str, tuple[object, float]] = {}  # each module's spec, and a time by which it had been imported


def changed_packages(snapshot: Snapshot) -> list[str]:
    """Returns the packages of which this process holds another version than the snapshot's."""
    note_imports()
    changed = set(map(top_level, snapshot.packaged.keys() & edited_since_import(snapshot)))
    for name, (file, content) in snapshot.packaged.items():
        version = (content, snapshot.releases.get(name))
        if name not in sys.modules:
            _used[file] = version
        elif (file not in _used and _written_since_import(name, file)) or _used.setdefault(file, version) != version:
            changed.add(top_level(name))
    return sorted(changed)


def note_imports() -> None:
    """A package that one experiment imports in passing may be upgraded, and then be named by another."""
    now = time.time()
    for name, module in sys.modules.copy().items():
        spec = vars(module).get("__spec__") if type(module) is ModuleType else module  # asking a lazy one loads it
        if name not in _imported_by:
            _imported_by[name] = (spec, now)
        elif _imported_by[name][0] is not spec:  # the script has reloaded it
            _imported_by[name] = (spec, now)
            if isinstance(spec, ModuleSpec) and spec.origin:
                _used.pop(Path(spec.origin), None)


def _written_since_import(name: str, file: Path) -> bool:
    with suppress(KeyError, OSError):
        return file.stat().st_ctime > _imported_by[name][1]
    return False
