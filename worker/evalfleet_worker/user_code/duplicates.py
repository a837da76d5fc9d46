"""Finds the module names that stand for two different files."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalfleet_worker.user_code.importers import spec_of
from evalfleet_worker.user_code.libraries import is_installed, is_library
from evalfleet_worker.user_code.locations import Location, locate, top_level
from evalfleet_worker.user_code.packages import is_standard, locate_installed
from evalfleet_worker.user_code.snapshot import Snapshot, read


def in_two_folders(snapshot: Snapshot) -> Iterator[tuple[str, Path, Path]]:
    """Yields each module that the code reaches and that two of its folders hold, with both places."""
    reached = sorted({*snapshot.modules, *snapshot.absent}) if len(snapshot.folders) > 1 else ()
    for name in reached:
        locations = [locate([folder], name) for folder in snapshot.folders]
        files = list(dict.fromkeys(each.file.resolve() for each in locations if each.file))
        if len(files) > 1:
            yield name, files[0], files[1]
        elif files and (hidden := _hidden_namespace(name, locations, snapshot)):
            yield name, files[0], hidden


def _hidden_namespace(name: str, locations: list[Location], snapshot: Snapshot) -> Path | None:
    """A module or a regular package hides a directory of its name in any other folder."""
    children = [each.removeprefix(f"{name}.") for each in snapshot.absent if each.startswith(f"{name}.")]
    directories = [directory for each in locations if each.file is None for directory in each.directories]
    return next((each for each in directories if any(locate([each], child).file for child in children)), None)


def also_installed(snapshot: Snapshot) -> Iterator[tuple[str, Path, Path]]:
    """Yields each module of the folders of which another version is installed, with both files."""
    for name, (file, content) in sorted(snapshot.modules.items()):
        installed = locate_installed(name).file
        if installed is None or installed.resolve() == file.resolve():
            continue
        if (read(installed) or b"").splitlines() != content.splitlines():
            yield name, file, installed


def installed_from(folders: Sequence[Path], snapshot: Snapshot) -> Iterator[tuple[str, Path, Path]]:
    """Yields each installed module that the code reaches and whose source, in these other folders, has moved on."""
    held = {top for top in snapshot.imported if not is_standard(top) and any(locate(folders, top))}
    reached = [name for name in snapshot.absent if top_level(name) in held and locate_installed(name).file]
    for name, source, installed in also_installed(Snapshot.take(folders, reached)):
        if top_level(name) in held and name not in snapshot.modules and is_installed(installed):
            yield name, source, installed


def runs_as_installed(name: str) -> bool:
    """Returns whether the process has imported the installed copy, which then takes the place of a folder's."""
    top = top_level(name)
    return top in sys.modules and not is_standard(top) and bool((spec := spec_of(top)) and is_library(spec))
