"""Stores an archive's experiments. They are marked as imported, which keeps them out of every run and history."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

from evalfleet_collector.analysis.archives.contents import Archived, experiments_in
from evalfleet_collector.analysis.archives.labels import LabelChanges, merge_labels
from evalfleet_collector.analysis.archives.reading import open_archive
from evalfleet_collector.analysis.archives.writing import digest_of
from evalfleet_collector.store import archives, experiments, matrices
from evalfleet_collector.store.archives import Arrival
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused

_OTHER_ID = "Nothing was imported. Give this one another id with --id, or delete that one."


class Imported(BaseModel):
    id: str  # of the experiment, or of the matrix
    name: str
    experiments: list[str]  # their ids
    added: list[str]  # those that the store did not yet hold
    labels: LabelChanges = Field(default_factory=LabelChanges, exclude=True)


def import_archive(db: Database, path: Path, new_id: str | None = None) -> Imported:
    """Stores all that the store lacks, or nothing. Raises Refused."""
    if new_id is not None and not experiments.is_valid_id(new_id):
        raise Refused(Problem(f"{new_id!r} cannot be an id.", "Use letters, digits, dots and hyphens."))
    with open_archive(path) as archive:
        members, matrix = experiments_in(archive), archive.manifest.matrix
        whole = matrix or members[0].record
        whole_id = new_id or whole.id
        ids = [_renamed(each, whole.id, new_id) if new_id else each.record.id for each in members]
        held = {id: found for id, each in zip(ids, members, strict=True) if (found := _held(db, path, each, id))}
        stored_matrix = matrices.by_id(db, whole_id)
        is_same_matrix = matrix and stored_matrix and any(each.matrix_pk == stored_matrix.pk for each in held.values())
        if (stored_matrix and not is_same_matrix) or (matrix and experiments.by_id(db, whole_id)):
            raise _taken(path, whole_id)
        if matrix and any(not stored_matrix or each.matrix_pk != stored_matrix.pk for each in held.values()):
            raise _taken(path, next(iter(held)))
        added = [id for id in ids if id not in held]
        for id in [*added, *([whole_id] if added else [])]:
            if archives.is_own_name(db, id):  # an id wins over a name, so commands would then read the archive's run
                raise Refused(Problem(f"its id, {id!r}, is the name of runs in this store.", _OTHER_ID, str(path)))
        arrivals = []
        for id, each in zip(ids, members, strict=True):
            if id in held:
                each.verify()
            else:
                arrivals.append(_arrival(each, id, each.record.name))
        if arrivals:
            archives.add(db, arrivals, matrix.model_dump() | {"id": whole_id} if matrix else None, stored_matrix)
        changes = LabelChanges()
        for id, each in zip(ids, members, strict=True):
            if stored := experiments.by_id(db, id):
                changes += merge_labels(db, stored, each.labels())
    return Imported(id=whole_id, name=whole.name, experiments=ids, added=added, labels=changes)


def store_copy(db: Database, archived: Archived) -> Experiment:
    """Returns the experiment from the store, where a baseline must be, so that the file may then change or go.

    Unless it was imported, it is a copy whose id and name no run has, so that neither is ever taken for the other.
    """
    copy = _held_or_copied(db, archived)
    merge_labels(db, copy, archived.labels())
    return copy


def _held_or_copied(db: Database, archived: Archived) -> Experiment:
    if held := archives.with_digest(db, archived.digest):
        archived.verify()
        return held
    id, name = f"{archived.record.id[:240]}{_copy_suffix(archived.digest)}", f"{archived.record.name} (archive)"
    # Feedback is found by its id, and a copy must not take an update that is meant for the original.
    rows = ((part, row) for part, row in archived.rows() if part != "feedback")
    try:
        return archives.add(db, [replace(_arrival(archived, id, name), rows=rows)])[0]
    except Refused:
        if held := archives.with_digest(db, archived.digest):  # another process was quicker
            return held
        raise


def is_copy(experiment: Experiment) -> bool:
    """Returns whether it was stored only to be a baseline."""
    return experiment.imported is not None and experiment.id.endswith(_copy_suffix(experiment.imported))


def _copy_suffix(digest: str) -> str:
    return f"@{digest[:8]}"


def _renamed(archived: Archived, old: str, new: str) -> str:
    id = archived.record.id
    return new + id.removeprefix(old) if id.startswith(old) else f"{new}-{archived.index + 1}"


def _held(db: Database, path: Path, archived: Archived, id: str) -> Experiment | None:
    """Returns the same experiment, if the store has it. Raises Refused if another has the id."""
    if (holder := experiments.by_id(db, id)) is None:
        return None
    if archived.digest == holder.imported:
        return holder
    if holder.created_at != archived.record.created_at:
        raise _taken(path, id)
    if archived.digest != digest_of(db, holder):
        what = f"the store has {id} with other content: one of the two has been resumed, or given feedback, since."
        raise Refused(Problem(what, _OTHER_ID, str(path)))
    return holder


def _taken(path: Path, id: str) -> Refused:
    return Refused(Problem(f"the store has a different experiment with the id {id!r}.", _OTHER_ID, str(path)))


def _arrival(archived: Archived, id: str, name: str) -> Arrival:
    columns: dict[str, Any] = archived.record.model_dump(exclude={"id"}) | {"name": name, "imported": archived.digest}
    if id != archived.record.id and archived.record.summary:
        columns["summary"] = to_json(json.loads(archived.record.summary) | {"id": id}).decode()
    return Arrival(id, archived.plan, columns, archived.rows())
