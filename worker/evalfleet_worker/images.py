"""An item's stored images. A reference becomes data only on its way to a model, a function or an endpoint."""

import io
import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from evalfleet_shared.fleet.backend import WorkerBackend
from evalfleet_shared.fleet.messages import Task
from evalfleet_shared.json_values import MAX_DEPTH
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.images import REFERENCE
from evalfleet_worker.errors import StepError

_IN_JSON = re.compile(f'"({REFERENCE.pattern})"')


class ImageReader(io.BytesIO):
    """It cannot be iterated, since a trace that records a function's arguments would then read it to its end."""

    __iter__ = __next__ = None  # type: ignore[assignment]

    def close(self) -> None:
        """It stays open for another attempt."""


def rewind_readers(value: object) -> None:
    """Takes a call that is to be tried again, which would otherwise read each of its images as empty."""
    if isinstance(value, ImageReader):
        value.seek(0)
    elif isinstance(value, partial):
        _changed((value.args, value.keywords), rewind_readers)
    elif attachments := getattr(value, "attachments", None):  # of an evaluator's `example`
        _changed(attachments, rewind_readers)


class ItemImages:
    def __init__(self, data_urls: dict[str, str] | None = None) -> None:
        self._data_urls = data_urls or {}  # by reference

    def release(self) -> None:
        """A finished item is in reference cycles, and the garbage collector does not know how much it holds."""
        self._data_urls = {}

    def inlined_json(self, text: str) -> str:
        """Returns a request with data for each reference. Raises StepError for one to any other image."""

        def data(found: re.Match[str]) -> str:
            if found[1] not in self._data_urls:
                raise StepError("a message refers to a stored image that is not among this row's `target.images`")
            return f'"{self._data_urls[found[1]]}"'

        return _IN_JSON.sub(data, text)

    def inlined(self, value: Any) -> Any:
        """Returns the value with data for each reference."""

        def data(leaf: object) -> object:
            return self._data_urls.get(leaf, leaf) if type(leaf) is str else leaf

        return _changed(value, data) if self._data_urls else value

    def referenced(self, value: Any) -> Any:
        """Undoes `inlined`, so that an answer or a trace that holds an image does not store it again."""

        def reference(leaf: object) -> object:
            if type(leaf) is str:
                return next((key for key, data in self._data_urls.items() if data == leaf), leaf)
            return "<reader>" if isinstance(leaf, ImageReader) else leaf

        return _changed(value, reference) if self._data_urls else value

    def attachments(self, example: Example) -> dict[str, Any]:
        """Returns the images in LangSmith's form. One on the web has no reader, since evalfleet fetches nothing."""
        found = {}
        for number, image in enumerate(example.images or (), 1):
            url = self._data_urls[image.url] if image.digest else image.url
            head, _, data = url.partition(";base64,") if image.digest else ("", "", "")
            found[f"image_{number}"] = {
                "presigned_url": url,
                "reader": ImageReader(b64decode(data)) if data else None,
                "mime_type": head.removeprefix("data:") or mimetypes.guess_type(urlsplit(url).path)[0],
            }
        return found


async def fetch_images(backend: WorkerBackend, key: str, tasks: Sequence[Task]) -> dict[int, ItemImages]:
    """Returns each item's images, and leaves out an item that lacks one. Raises RedisUnavailable."""
    fetched: dict[str, str | None] = {}
    complete = {}
    for task in tasks:
        stored = {image.url: digest for image in task.example.images or () if (digest := image.digest)}
        for digest in set(stored.values()).difference(fetched):
            fetched[digest] = await backend.image(key, digest)
        if len(own := {url: data for url, digest in stored.items() if (data := fetched[digest])}) == len(stored):
            complete[task.item] = ItemImages(own)
    return complete


def _changed(value: Any, change: Callable[[object], object], depth: int = MAX_DEPTH) -> Any:
    """Only plain containers are entered, and only so far, since a user's function may return anything."""
    if depth and type(value) is dict:
        return {key: _changed(inner, change, depth - 1) for key, inner in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(_changed(inner, change, depth - 1) for inner in value)
    return change(value)
