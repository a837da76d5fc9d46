"""Gives each experiment in a process an importer that runs its version of the code, and no other."""

import threading
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import Path

from evalfleet_worker.user_code.importers import Importer, PlainImporter, PrefixedImporter, spec_of
from evalfleet_worker.user_code.libraries import is_library
from evalfleet_worker.user_code.loading import SourceLoader, outdated_bytecode
from evalfleet_worker.user_code.locations import module_names
from evalfleet_worker.user_code.snapshot import Snapshot, Source

importing = threading.RLock()  # held from choosing an importer until its modules are loaded
_counting = threading.Lock()  # a release must not wait for another experiment's slow import
_importers: list[Importer] = []
_first_seen: dict[str, tuple[ModuleSpec, bytes]] = {}  # the source of each module that the script imported itself


def acquire(snapshot: Snapshot) -> Importer:
    """Returns an importer, to be released. Modules keep their own names unless something still uses those."""
    with importing:
        fitting = [each for each in _importers if each.fits(snapshot)]
        others = [each for each in _importers if each not in fitting]
        _unload_idle([each for each in others if each.folders == snapshot.folders])
        prefixed = [each for each in fitting if isinstance(each, PrefixedImporter)]
        rivals = [each for each in others if each in _importers and _competes(each, snapshot)]
        if any(rival.users for rival in rivals) or _script_has_other_code(snapshot):
            return _use(prefixed[0] if prefixed else PrefixedImporter(snapshot.folders, _importers), snapshot)
        _unload_idle([*rivals, *prefixed])
        plain = [each for each in fitting if each not in prefixed]
        return _use(plain[0] if plain else PlainImporter(snapshot.folders, _importers), snapshot)


def release(importer: Importer) -> None:
    """Its modules stay loaded for the next run, until they are edited or another folder needs their names."""
    with _counting:
        importer.users -= 1


def make_way(snapshot: Snapshot) -> None:
    """Unloads other folders' modules that the script's own functions would otherwise import in place of theirs."""
    with importing:
        own = {name.partition(".")[0] for name in snapshot.modules}
        plain = [each for each in _importers if isinstance(each, PlainImporter) and each.folders != snapshot.folders]
        _unload_idle([each for each in plain if own & each.offered()])


def _use(importer: Importer, snapshot: Snapshot) -> Importer:
    if importer not in _importers:
        _importers.append(importer)
    importer.add(snapshot)
    with _counting:
        importer.users += 1
    return importer


def _unload_idle(importers: Iterable[Importer]) -> None:
    for importer in importers:
        if not importer.users:
            importer.unload()
            _importers.remove(importer)


def _competes(importer: Importer, snapshot: Snapshot) -> bool:
    """Returns whether either could be given a module of the other's, if both had their folders on `sys.path`."""
    if not isinstance(importer, PlainImporter):
        return False
    offered = module_names(snapshot.roots)
    return bool(importer.offered() & (offered | snapshot.imported) or offered & importer.imported)


def _script_has_other_code(snapshot: Snapshot) -> bool:
    """Returns whether the script has itself imported one of the names from elsewhere, or before an edit."""
    for name in {*snapshot.modules, *(name.partition(".")[0] for name in snapshot.modules)}:
        spec, source = spec_of(name), snapshot.modules.get(name)
        if not (spec and spec.origin) or is_library(spec) or any(each.has_loaded(name) for each in _importers):
            continue
        if source is None or Path(spec.origin).resolve() != source.file.resolve():
            return True
        if _as_imported(spec, source) != source:
            return True
    return False


def edited_since_import(snapshot: Snapshot) -> dict[str, Source]:
    """Returns the source that is running, of each imported module whose file is known to have changed since."""
    edited = {}
    for name, source in snapshot.sources.items():
        spec = spec_of(name)
        is_imported = spec and spec.origin and Path(spec.origin).resolve() == source.file.resolve()
        if spec and is_imported and (running := _as_imported(spec, source)) != source:
            edited[name] = running
    return edited


def _as_imported(spec: ModuleSpec, source: Source) -> Source:
    """Python keeps no source, so for the script's own module it is what a run first found, or else older bytecode."""
    if isinstance(spec.loader, SourceLoader) and spec.loader.content is not None:
        return Source(source.file, spec.loader.content)
    if spec.name not in _first_seen or _first_seen[spec.name][0] is not spec:  # a reload gives it a new spec
        _first_seen[spec.name] = (spec, outdated_bytecode(spec, source.content) or source.content)
    return Source(source.file, _first_seen[spec.name][1])
