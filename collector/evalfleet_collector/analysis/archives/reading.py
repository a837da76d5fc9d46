"""Opens an archive, which is untrusted input, and reads its records within the format's limits."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalfleet_collector.analysis.archives import format
from evalfleet_collector.analysis.archives.format import Manifest, Part
from evalfleet_shared.errors import Problem, Refused, unreadable_file
from evalfleet_shared.json_values import shorten

_WRITE_ONE = "`evalfleet export ID --format archive` writes one."
_AGAIN = "Download or export it again."
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, UnicodeError, OverflowError)
_ENCRYPTED = 1  # among a member's flags
_LOOKALIKES = {  # by their first bytes
    b"version https://git-lfs": ("is a Git LFS pointer, and not the archive itself.", "Run `git lfs pull`."),
    b"\x1f\x8b": ("is compressed with gzip, so it is not an archive.", "Unpack it first."),
    b"SQLite format 3": ("is a SQLite store, not an archive.", _WRITE_ONE),
    b"{": ("holds JSON, so it is not an archive.", _WRITE_ONE),
    b"<": ("holds HTML or XML, as a failed download may, so it is not an archive.", _AGAIN),
    b"\xff\xfe": ("was saved as UTF-16 text, as `>` does in Windows PowerShell.", "Export it with --output."),
}


class Damaged(ValueError):
    """The content breaks a rule of the format. The message says which."""


@dataclass(frozen=True)
class Archive:
    path: Path
    manifest: Manifest
    _zip: zipfile.ZipFile

    @contextmanager
    def refusing(self, place: str) -> Iterator[None]:
        """Turns a fault in the content into Refused."""
        with _refusing(self.path, place, self.manifest.written_by):
            yield

    def records(self, index: int, part: Part) -> Iterator[dict[str, Any]]:
        """Yields one part of an experiment. Its digest is checked at the end."""
        if (expected := self.manifest.experiments[index].get(part.name)) is None:
            return
        digest, last = hashlib.sha256(), None
        with self._zip.open(format.member_name(index, part.name)) as member:
            while line := member.readline(format.MAX_RECORD_BYTES + 1):
                if len(line) > format.MAX_RECORD_BYTES:
                    raise Damaged(f"a record is over the limit of {format.size_text(format.MAX_RECORD_BYTES)}")
                digest.update(line)
                record = vars(part.record.model_validate_json(line))
                key = [record[name] for name in part.order]
                if last is not None and key <= last:
                    raise Damaged("a record is repeated or out of order")
                last = key
                yield record
        if digest.hexdigest() != expected:
            raise Damaged("it does not match its digest")


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Raises Refused for any file but an archive of a known version and an allowed size. Nothing is unpacked yet."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            start = file.read(64)
        except OSError as error:
            raise Refused(unreadable_file(path, error)) from None
        _check_start(path, start)
        if not file.seekable():
            raise _refusal(path, "is a pipe, and an archive is not read in order.", "Save it as a file first.")
        try:
            packed = stack.enter_context(zipfile.ZipFile(file))
        except (*_ZIP_ERRORS, ValueError):
            raise _refusal(path, "is cut short or damaged: its table of contents is missing.", _AGAIN) from None
        _check_members(path, packed.infolist())
        yield Archive(path, _manifest(path, packed), packed)


def _refusal(path: Path, what: str, fix: str) -> Refused:
    return Refused(Problem(what, fix, str(path)))


def _check_start(path: Path, start: bytes) -> None:
    if not start:
        raise _refusal(path, "is empty.", f"The export or the download may have failed. {_WRITE_ONE}")
    if not start.startswith(b"PK"):
        likely = (words for prefix, words in _LOOKALIKES.items() if start.lstrip().startswith(prefix))
        raise _refusal(path, *next(likely, ("is not an evalfleet archive.", _WRITE_ONE)))


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """A member is never unpacked beyond the size that it states, so the sum of those is a bound."""
    names = [member.filename for member in members]
    if format.MANIFEST not in names:
        if inner := next((name for name in names if name.endswith(format.SUFFIX)), None):
            what = f"is a zip file around the archive {shorten(inner)!r}, as a downloaded artifact is."
            raise _refusal(path, what, "Unzip it first.")
        raise _refusal(path, "is a zip file, but not an evalfleet archive.", _WRITE_ONE)
    if (size := sum(member.file_size for member in members)) > format.MAX_UNPACKED_BYTES:
        limit = format.size_text(format.MAX_UNPACKED_BYTES)
        raise _refusal(path, f"would unpack to {size:,} bytes, which is over the limit of {limit}.", "")
    for member in members:  # zipfile unpacks the other methods in steps of any size
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & _ENCRYPTED:
            raise _refusal(path, "is damaged, or was packed again with a password or another method.", _AGAIN)


def _manifest(path: Path, packed: zipfile.ZipFile) -> Manifest:
    with _refusing(path, format.MANIFEST), packed.open(format.MANIFEST) as member:
        if len(text := member.read(format.MAX_MANIFEST_BYTES + 1)) > format.MAX_MANIFEST_BYTES:
            raise Damaged(f"it is over the limit of {format.size_text(format.MAX_MANIFEST_BYTES)}")
        fields = json.loads(text)
    if not isinstance(fields, dict) or fields.get("format") != format.FORMAT:
        raise _refusal(path, "is a zip file, but not an evalfleet archive.", _WRITE_ONE)
    writer = shorten(str(fields.get("written_by")), 40)
    if isinstance(found := fields.get("version"), int) and found > format.VERSION:
        what = f"is an archive of version {found}, which is newer than this release reads ({format.VERSION})."
        raise _refusal(path, what, _upgrade(writer))
    with _refusing(path, format.MANIFEST, writer):
        manifest = Manifest.model_validate_json(text)
        if manifest.matrix is None and len(manifest.experiments) > 1:
            raise Damaged("it has several experiments, and no matrix")
        listed = {format.member_name(n, part) for n, parts in enumerate(manifest.experiments) for part in parts}
        present = {name for name in packed.namelist() if not name.endswith("/")} - {format.MANIFEST}
        if odd := sorted(listed ^ present):
            raise Damaged(f"{shorten(odd[0])!r} is {'missing' if odd[0] in listed else 'not listed'}")
    known = {part.name for part in (format.EXPERIMENT, *format.PARTS, format.LABELS)}
    if unknown := sorted({part for parts in manifest.experiments for part in parts} - known):
        raise _refusal(path, f"holds {shorten(unknown[0])!r}, which this release does not know.", _upgrade(writer))
    return manifest


def _upgrade(writer: str) -> str:
    return f"Upgrade evalfleet: it was written by {writer}, and this is {version('evalfleet')}."


@contextmanager
def _refusing(path: Path, place: str, writer: str = "") -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = shorten(".".join(map(str, first["loc"])), 100)
        if first["type"] == "extra_forbidden":
            raise _refusal(path, f"holds {field!r}, which this release does not know.", _upgrade(writer)) from None
        cause = f"{field}: {first['msg']}" if field else first["msg"]
        raise _refusal(path, f"is damaged in {place} ({shorten(cause)}).", _AGAIN) from None
    except (*_ZIP_ERRORS, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _refusal(path, f"is damaged in {place} ({shorten(str(error) or 'it ends early')}).", _AGAIN) from None
