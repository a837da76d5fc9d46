"""Reads the images that a cell names, and gives their bytes again when the experiment is stored."""

import os
import re
import stat
import tempfile
from base64 import b64decode
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError

from evalfleet.datasets.cells import is_broken_list
from evalfleet_collector.store import images
from evalfleet_collector.store.database import Database
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.images import (
    MAX_IMAGE_BYTES,
    MAX_IMAGES,
    RowImage,
    digest_in,
    digest_of,
    media_type_of,
    reference_to,
)
from evalfleet_shared.spec.values import HttpUrl

_LIMIT = f"the limit of {MAX_IMAGE_BYTES >> 20} MiB"
_SEVERAL = 'Write several as a list, ["a.png", "b.png"], or name their separator in dataset.lists.'
_URL = TypeAdapter[str](HttpUrl, config={"defer_build": True})
_SCHEME = re.compile(r"(file|data)(?=:)|[a-z][-+.a-z0-9]+(?=://)", re.IGNORECASE)
_JOINED_PATHS = re.compile(r"\.(png|jpe?g|gif|webp)[\s,;|]+\S|^\[.*\]$", re.IGNORECASE | re.DOTALL)
_JOINED_URLS = re.compile(r"[\s,;|]https?://|\.(png|jpe?g|gif|webp)[\s,;|]+\S+\.(png|jpe?g|gif|webp)$", re.IGNORECASE)


def entries_in(cell: Any) -> list[str]:
    """Returns the paths and URLs in a cell, which may hold a list as text. Raises Refused."""
    value = parse_cell(cell)
    if isinstance(value, str) and is_broken_list(value):
        what = "the cell of images looks like a list, but is cut short or wrongly quoted."
        raise Refused(Problem(what, "Write it as JSON, with / between folders."))
    entries = [entry for entry in (value if isinstance(value, list) else [value]) if entry is not None]
    if odd := [entry for entry in entries if not isinstance(entry, str)]:
        what = f"the cell of images holds {shorten(as_text(odd[0]), 40)}, which is not a path or a URL."
        raise Refused(Problem(what, "Save the image as a file, and give its path."))
    if len(entries := list(filter(None, map(str.strip, entries)))) > MAX_IMAGES:
        raise Refused(Problem(f"this row has more than {MAX_IMAGES} images.", "Split it."))
    return entries


class ImageFiles(ExitStack):
    """It holds no image in memory. A file is read once to be checked, and again only if the store lacks it."""

    def __init__(self, db: Database, folder: Path) -> None:
        """`folder` is the dataset's."""
        super().__init__()
        self._db, self._folder = db, Path(os.path.realpath(folder))
        self._by_name: dict[str, RowImage] = {}
        self._places: dict[str, Path | tuple[int, int]] = {}  # by digest: a file, or an offset and a size in `_inline`

    def of_row(self, entries: list[str], saved: dict[str, str]) -> list[RowImage]:
        """`saved` has a reference for each path of a saved example, in case its file is gone. Raises Refused."""
        found, size = [], 0
        for entry in entries:
            found.append(self._image(entry, saved))
            if (size := size + found[-1].size) > MAX_IMAGE_BYTES:
                raise Refused(Problem(f"this row's images are together over {_LIMIT}.", "Scale them down."))
        return found

    def load(self, digest: str) -> bytes:
        """Raises Refused if the image is no longer what was checked."""
        place = self._places.get(digest)
        if isinstance(place, tuple):
            self._inline.seek(place[0])
            return self._inline.read(place[1])
        data = _content(place, str(place)) if place else images.read(self._db, digest)
        if data is None or digest_of(data) != digest:
            what = f"{place} changed" if place else "The experiment that had these images was deleted"
            raise Refused(Problem(f"{what} while this one was being stored.", "Run it again."))
        return data

    @cached_property
    def _inline(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def _image(self, entry: str, saved: dict[str, str]) -> RowImage:
        match scheme[0].lower() if (scheme := _SCHEME.match(entry)) else None:
            case None:
                return self._file(entry.replace("\\", "/"), saved)
            case "http" | "https":
                return _remote(entry)
            case "data":
                return self._decoded(entry)
            case other:
                fix = "Give a path under the dataset's folder, or an http(s) URL."
                raise Refused(Problem(f"an image cannot be given by a URL that starts with {other}:.", fix))

    def _file(self, name: str, saved: dict[str, str]) -> RowImage:
        if name in self._by_name:
            return self._by_name[name]
        if name in saved and not os.path.lexists(self._folder / name) and (stored := self._stored(saved[name], name)):
            return stored
        path = Path(os.path.realpath(self._folder / name.replace("\0", "\\0")))
        if not path.is_relative_to(self._folder) or (os.name != "nt" and PureWindowsPath(name).drive):
            what = f"the image {shorten(name)!r} is outside the dataset's folder, {self._folder}."
            raise Refused(Problem(what, "Copy it into that folder, and give its path from there. A link will not do."))
        data = _content(path, name)
        image = self._by_name[name] = RowImage(url=_checked(data, repr(shorten(name))), name=name, size=len(data))
        self._places.setdefault(image.digest or "", path)
        return image

    def _stored(self, reference: str, name: str | None) -> RowImage | None:
        data = images.read(self._db, digest_in(reference) or "")
        return RowImage(url=reference_to(data), name=name, size=len(data)) if data else None

    def _decoded(self, url: str) -> RowImage:
        if digest_in(url):  # as in the JSONL export of a row that had a data URL
            if stored := self._stored(url, None):
                return stored
            fix = "Export its experiment with --format dataset, or import its archive."
            raise Refused(Problem("this row refers to an image that is not in this store.", fix))
        try:
            data = b64decode("".join(url.split(";base64,", 1)[1].split()), validate=True)
        except (IndexError, ValueError):
            fix = f"Write it as data:image/png;base64,DATA. {_SEVERAL}"
            raise Refused(Problem("an image's data URL is not in base64, or is cut short.", fix)) from None
        image = RowImage(url=_checked(data, "in a data URL"), size=len(data))
        if (digest := image.digest or "") not in self._places:
            self._places[digest] = self._inline.seek(0, os.SEEK_END), self._inline.write(data)
        return image


def _remote(url: str) -> RowImage:
    """No message shows the URL, which may hold a key."""
    if _JOINED_URLS.search(url):
        raise Refused(Problem("the cell of images holds several URLs as one.", _SEVERAL))
    scheme, _, rest = url.partition(":")
    try:
        return RowImage(url=_URL.validate_python(f"{scheme.lower()}:{rest}"))
    except ValidationError as error:
        cause = str(error.errors()[0]["ctx"]["error"]).partition(". ")[0]  # the rest is advice for an endpoint
        raise Refused(Problem(f"an image's URL {cause}.", "Download the image into the dataset's folder.")) from None


def _content(path: Path, name: str) -> bytes:
    """The size is looked at first, so that a huge file is refused unread. Raises Refused."""
    what = f"the image {shorten(name)!r}"
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise Refused(Problem(f"{what} is not a file.", "Name each image by itself."))
        if status.st_size > MAX_IMAGE_BYTES:
            raise Refused(Problem(f"{what} has {status.st_size:,} bytes, which is over {_LIMIT}.", "Scale it down."))
        with path.open("rb") as file:
            return file.read(status.st_size)
    except OSError as error:
        fix = _SEVERAL if _JOINED_PATHS.search(name) else f"It was looked for at {shorten(str(path), 300)}."
        raise Refused(Problem(f"{what} cannot be read ({error.strerror}).", fix)) from None


def _checked(data: bytes, shown: str) -> str:
    """Returns the reference to an image. Raises Refused for anything else, whatever its name says."""
    if media_type_of(data):
        return reference_to(data)
    if data.startswith(b"version https://git-lfs"):
        raise Refused(Problem(f"the image {shown} is a Git LFS pointer.", "Run `git lfs pull`."))
    kind = "empty" if not data else "SVG" if b"<svg" in data[:2000] else "not PNG, JPEG, GIF or WebP by its content"
    raise Refused(Problem(f"the image {shown} is {kind}.", "Save it as PNG, JPEG, GIF or WebP."))
