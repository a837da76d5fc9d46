"""Finds a module's file in some folders, without importing anything."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Location(NamedTuple):
    file: Path | None
    directories: Sequence[Path]  # in which its submodules are


def locate(folders: Sequence[Path], name: str) -> Location:
    """Searches as Python does: a package, then a module, and only then the parts of a namespace package."""
    location = Location(None, folders)
    if name in sys.builtin_module_names or name == "__main__":
        return Location(None, ())
    for part in name.split("."):
        location = locate_child(location.directories, part)
    return location


def locate_child(directories: Sequence[Path], name: str) -> Location:
    is_a_name = name.replace("-", "_").isidentifier() or name.replace("_", "").isalnum()
    stems = [directory / name for directory in directories if is_a_name]
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
    if (file := next(filter(_is_file, files), None)) is None:
        return Location(None, list(filter(os.path.isdir, stems)))
    return Location(file, [file.parent] if file.stem == "__init__" else [])


def find_source(folders: Sequence[Path], name: str) -> Path | None:
    return locate(folders, name).file


def root_of(file: Path, name: str) -> Path:
    """Returns the folder from which that file is imported under that name."""
    return file.parents[min(name.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]


def module_names(directories: Iterable[Path]) -> set[str]:
    """Returns the names of the modules and regular packages that are directly in the directories."""
    names = set()
    for directory in directories:
        with suppress(OSError):
            for entry in directory.iterdir():
                if entry.suffix == ".py" or _is_file(entry / "__init__.py"):
                    names.add(entry.name.removesuffix(".py"))
    return names - {"__init__", "__main__"}


def top_level(name: str) -> str:
    return name.partition(".")[0]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path raises for a long name, or a directory that cannot be read)
