"""Finds the modules of installed packages, regular or editable, without importing any."""

import sys
import sysconfig
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from pathlib import Path

from evalfleet_worker.user_code.libraries import is_installed
from evalfleet_worker.user_code.locations import Location, locate_child, root_of, top_level

_OUR_PACKAGES = ("evalfleet", "evalfleet_worker", "evalfleet_collector", "evalfleet_shared")


class ProjectFinder:
    """The base of the finders that import experiments' own folders, whose modules are not installed."""

    def added_to_path(self) -> list[str]:
        return []


def is_standard(name: str) -> bool:
    """Returns whether the module is of Python's standard library."""
    return top_level(name) in sys.stdlib_module_names or name == "__main__"


def is_editable(name: str, file: Path) -> bool:
    """Returns whether the module runs from a source tree, as after `pip install -e` or through PYTHONPATH."""
    return not is_installed(file) and top_level(name) not in _OUR_PACKAGES


def locate_installed(name: str) -> Location:
    """Returns where this Python would find the module, if no experiment had added its folders."""
    if is_standard(name):
        return Location(None, ())
    finders, standard = list(sys.meta_path), sysconfig.get_path("stdlib")
    projects = {entry for each in finders if isinstance(each, ProjectFinder) for entry in each.added_to_path()}
    location = Location(None, [Path(entry).absolute() for entry in sys.path if entry not in ("", standard, *projects)])
    parts = name.split(".")
    for depth, part in enumerate(parts, 1):
        parent, location = location, locate_child(location.directories, part)
        if location.file is None and part.isidentifier():
            hooked = _from_hooks(".".join(parts[:depth]), list(map(str, parent.directories)) if depth > 1 else None)
            location = hooked if hooked.file else Location(None, [*location.directories, *hooked.directories])
    return location


def _from_hooks(name: str, path: list[str] | None) -> Location:
    """An editable install may bring a finder of its own, in place of an entry of `sys.path`."""
    for finder in list(sys.meta_path):
        if finder in (BuiltinImporter, FrozenImporter, PathFinder) or isinstance(finder, ProjectFinder):
            continue
        if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path):
            file = Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
            return Location(file, list(map(Path, spec.submodule_search_locations or ())))
    return Location(None, ())


def release_of(name: str, file: Path) -> str | None:
    """Returns the version of the distribution that installed the module. An editable one has only its source."""
    if not is_installed(file):
        return None
    from importlib.metadata import distributions

    root = root_of(file, name)
    entry = f"\n{file.relative_to(root).as_posix()},"
    owners = (each for each in distributions(path=[str(root)]) if entry in f"\n{each.read_text('RECORD')}")
    return ", ".join(sorted(each.version for each in owners)) or None
