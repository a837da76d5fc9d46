"""Writes experiments as an archive. The same experiments always give the same content."""

import hashlib
import json
import os
import zipfile
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import chain
from typing import IO, Any

from pydantic_core import to_json

from evalfleet_collector.analysis.archives import format, labels
from evalfleet_collector.analysis.archives.format import Part
from evalfleet_collector.store import archives, experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.secrets import Masker, register_secret
from evalfleet_shared.spec.plan import Plan

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_BLOCK_BYTES = 2**18
_TOO_LARGE = "Export it as JSONL, or share the store."


def write_archive(db: Database, members: Sequence[Experiment], matrix: Matrix | None, file: IO[bytes]) -> int:
    """Returns the number of texts in which a secret was masked. Raises Refused."""
    for experiment in members:
        if experiment.leased:
            raise Refused(Problem(f"{experiment.id} is still running.", "Let it finish, or cancel it."))
        if experiment.total > format.MAX_ITEMS:
            raise Refused(Problem(f"An archive holds at most {format.MAX_ITEMS:,} items of a run.", _TOO_LARGE))
    masker, entries, size = _masker(members), [], format.MAX_MANIFEST_BYTES
    with zipfile.ZipFile(file, "w") as archive:
        for index, experiment in enumerate(members):
            digests = {}
            for part, blocks in chain(_parts(db, experiment, masker), _labels(db, experiment, masker)):
                digest = hashlib.sha256()
                with archive.open(_entry(format.member_name(index, part)), "w", force_zip64=True) as member:
                    for block in blocks:
                        if (size := size + len(block)) > format.MAX_UNPACKED_BYTES:
                            limit = format.size_text(format.MAX_UNPACKED_BYTES)
                            raise Refused(Problem(f"An archive holds at most {limit}, unpacked.", _TOO_LARGE))
                        digest.update(block)
                        member.write(block)
                digests[part] = digest.hexdigest()
            entries.append(digests)
            if experiments.refreshed(db, experiment).lease_epoch != experiment.lease_epoch:
                raise Refused(Problem(f"{experiment.id} was resumed while it was read.", "Export it once it is done."))
        archive.writestr(_entry(format.MANIFEST), _manifest(matrix, entries))
    return masker.count


def digest_of(db: Database, experiment: Experiment) -> str:
    """Returns the digest that the experiment would have in an archive."""
    digests = {}
    for part, blocks in _parts(db, experiment, _masker([experiment])):
        digest = hashlib.sha256()
        for block in blocks:
            digest.update(block)
        digests[part] = digest.hexdigest()
    return format.content_digest(digests)


def _manifest(matrix: Matrix | None, entries: list[dict[str, str]]) -> str:
    group = matrix and {name: getattr(matrix, name) for name in format.MatrixRecord.model_fields}
    fields = {"format": format.FORMAT, "version": format.VERSION, "written_by": version("evalfleet")}
    manifest = format.Manifest.model_validate({**fields, "matrix": group, "experiments": entries})
    return manifest.model_dump_json(exclude_none=True, indent=1)


def _entry(name: str) -> zipfile.ZipInfo:
    """Its date and its system are fixed, so that the bytes do not depend on when or where they are written."""
    entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.compress_type, entry.create_system, entry.external_attr = zipfile.ZIP_DEFLATED, 3, 0o644 << 16
    return entry


def _masker(members: Sequence[Experiment]) -> Masker:
    for experiment in members:
        for variable in () if experiment.imported else _secret_variables(experiment.plan):
            register_secret(os.environ.get(variable, "").strip())
    return Masker()


def _secret_variables(plan: Plan) -> Iterator[str]:
    spec = plan.spec
    yield from (model.api_key_env for model in spec.models.values() if model.api_key_env)
    for http in (owner.http for owner in (spec.target, *plan.sources()) if owner and owner.http):
        yield from filter(None, [http.bearer_env, *http.headers_env.values()])
    if spec.notify:
        yield spec.notify.url_env


def _parts(db: Database, experiment: Experiment, masker: Masker) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yields the name and the content of each part that is not empty."""
    yield format.EXPERIMENT.name, _blocks(experiment, [_own_row(experiment)], masker)
    for part in format.PARTS:
        if archives.has_rows(db, experiment, part.name):
            yield part.name, _blocks(experiment, _rows(db, experiment, part), masker)


def _labels(db: Database, experiment: Experiment, masker: Masker) -> Iterator[tuple[str, Iterator[bytes]]]:
    if rows := list(labels.records_of(db, experiment)):
        yield format.LABELS.name, _blocks(experiment, rows, masker)


def _rows(db: Database, experiment: Experiment, part: Part) -> Iterator[dict[str, Any]]:
    for page in archives.pages(db, experiment, part.name, list(part.record.model_fields)):
        # Two databases may sort text differently.
        yield from sorted(page, key=lambda row: [row[name] for name in part.order])


def _own_row(experiment: Experiment) -> dict[str, Any]:
    status, reason = experiment.shown_status
    own = {
        "status": "paused" if status == "queued" else status,
        "reason": reason,
        # The folder of the user's code means nothing elsewhere, and names the user.
        "plan": to_json(json.loads(experiment.plan_json) | {"code_dir": "."}).decode(),
        "summary": experiment.summary if status == "completed" else None,  # that of any other is only a cache
        "sick_workers": experiment.sick_workers_json,
    }
    return {
        name: own[name] if name in own else getattr(experiment, name) for name in format.EXPERIMENT.record.model_fields
    }


def _blocks(experiment: Experiment, rows: Iterable[dict[str, Any]], masker: Masker) -> Iterator[bytes]:
    block = bytearray()
    for row in rows:
        fields = {name: _portable(name, value, masker) for name, value in row.items() if value is not None}
        line = f"{_ENCODER.encode(fields)}\n".encode()
        if len(line) > format.MAX_RECORD_BYTES:
            limit = format.size_text(format.MAX_RECORD_BYTES)
            raise Refused(Problem(f"{experiment.id} has a record of over {limit}, an archive's limit.", _TOO_LARGE))
        block += line
        if len(block) >= _BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _portable(name: str, value: Any, masker: Masker) -> Any:
    if isinstance(value, float):
        return value + 0.0  # SQLite does not keep the sign of a zero
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, str):
        return masker.in_json(value) if name in format.DOCUMENTS else masker.in_text(value)
    return value
