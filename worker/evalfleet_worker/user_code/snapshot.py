"""Reads the user's modules that some functions reach, without importing any."""

import hashlib
import threading
from collections import deque
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from evalfleet_worker.user_code.libraries import is_installed
from evalfleet_worker.user_code.locations import Location, locate, module_names, top_level
from evalfleet_worker.user_code.packages import is_editable, locate_installed, release_of
from evalfleet_worker.user_code.parsing import ANY_MODULE, imports_of

RELEASE_SUFFIX = " (release)"  # after a module's name, among the digests: the version of its distribution

_DIGEST_LENGTH = 16
_parsing = threading.Lock()  # it changes the process's warning filters, and threads would each parse the same files


class Source(NamedTuple):
    file: Path
    content: bytes


@dataclass(frozen=True)
class Snapshot:
    """One version of the user's code, as its files were at one moment."""

    folders: tuple[Path, ...]
    roots: tuple[Path, ...]  # the folders, and those that the code is seen to put on `sys.path`
    modules: dict[str, Source]
    absent: frozenset[str]  # imported, but no file in the folders: libraries, attributes and namespace packages
    packaged: dict[str, Source]  # those of the absent ones that are in the user's own installed packages
    releases: dict[str, str]  # the version of its distribution, by each outermost one of those

    @classmethod
    def take(cls, folders: Sequence[Path], names: Iterable[str], packages: Container[str] = ()) -> Self:
        """Follows the imports of these modules, at any depth, through the folders, `packages` and editable ones."""
        roots, modules, absent, pending = list(folders), dict[str, Source](), set[str](), deque(sorted(names))
        packaged: dict[str, Source] = {}
        while pending:
            if not (name := pending.popleft()) or name in modules or name in absent:
                continue
            parent, _, last = name.rpartition(".")
            pending.append(parent)
            if last == ANY_MODULE:
                siblings = module_names(_locate(roots, parent)[0].directories)
                pending += [f"{parent}.{each}" for each in sorted(siblings)]
            (file, _), is_packaged = _locate(roots, name)
            is_own = not is_packaged or top_level(name) in packages or (file and is_editable(name, file))
            content = read(file) if file and is_own else None
            if is_packaged or content is None:
                absent.add(name)
            if file is None or content is None:
                continue
            (packaged if is_packaged else modules)[name] = Source(file, content)
            with _parsing:
                imports = imports_of(file, content, name if file.stem == "__init__" else parent)
            pending += imports.names
            if not is_packaged and not {*imports.inserted, *imports.appended} <= set(roots):
                roots = list(dict.fromkeys([*reversed(imports.inserted), *roots, *imports.appended]))
                pending += sorted(absent)
                absent.clear()
                packaged.clear()
        outermost = {name: each.file for name, each in packaged.items() if name.rpartition(".")[0] not in packaged}
        releases = {name: release for name, file in outermost.items() if (release := release_of(name, file))}
        return cls(tuple(folders), tuple(roots), modules, frozenset(absent), packaged, releases)

    @property
    def sources(self) -> dict[str, Source]:
        return self.modules | self.packaged

    @cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each module. Line ends are normalized, since a checkout may change them."""
        digests = {name: _digest(each.content.replace(b"\r\n", b"\n")) for name, each in sorted(self.sources.items())}
        return digests | {name + RELEASE_SUFFIX: release for name, release in sorted(self.releases.items())}

    @cached_property
    def digest(self) -> str | None:
        lines = [f"{name} {digest}" for name, digest in self.digests.items()]
        return _digest("\n".join(lines).encode(errors="replace")) if lines else None

    @property
    def imported(self) -> set[str]:
        """The top-level names that the code imports, whether or not the folders hold them."""
        return set(map(top_level, (*self.modules, *self.absent)))


def read(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None


def _locate(roots: Sequence[Path], name: str) -> tuple[Location, bool]:
    """Also returns whether the place is an installed package's. The folders come first, as they do on `sys.path`."""
    location = locate(roots, name)
    if location.file:
        return location, is_installed(location.file)
    if locate(roots, top_level(name)).file:
        return location, False
    installed = locate_installed(name)
    return Location(installed.file, [*location.directories, *installed.directories]), True


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
