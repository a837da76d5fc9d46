"""Draws images in a report or a served page. One on the web is only a link, since loading it would tell its host."""

import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress

from markupsafe import Markup

from evalfleet_collector.present import links
from evalfleet_collector.store import images
from evalfleet_collector.store.database import Database
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.images import data_url, digest_in, digest_of, media_type_of
from evalfleet_shared.records.parts import Image, Message, read_block

MAX_REPORT_BYTES = 32 * 2**20  # of all its images

_IMAGE = Markup('<img {}="{}" alt="{}" loading="lazy">')
_LINK = Markup('<a href="{}" rel="noreferrer">{}</a>')
_LEFT_OUT = Markup("<small>{} is left out, since a report holds at most {} MiB of images.</small>")
_PLACE = re.compile(r'<img data-image="([0-9a-f]{64})"')


def with_named_images(example: Example, messages: list[Message]) -> list[Message]:
    """Returns the messages with the row's images, each under its file's name, which no model is sent."""
    names = {image.url: image.name for image in example.images or ()}

    def named(block: object) -> object:
        part = read_block(block)
        return part.raw | {"name": names[part.url]} if isinstance(part, Image) and part.url in names else block

    return [
        Message(m.root | {"content": list(map(named, m.root["content"]))}) if names and m.media else m
        for m in example.with_images(messages)
    ]


class Gallery:
    """A served page's, which loads a stored image from the server."""

    def draw(self, parts: Iterable[Image]) -> Markup:
        drawn = Markup().join(self._draw(part.url, part.raw.get("name") or "An image") for part in parts if part.url)
        return drawn and Markup('<div class="images">{}</div>').format(drawn)

    def _draw(self, url: str, name: str) -> Markup:
        if not url.startswith("data:"):
            return _LINK.format(url, f"Open {shorten(url.partition('://')[2], 80)}")
        if digest := digest_in(url):
            return self._stored(digest, name)
        with suppress(ValueError):
            if media_type_of(data := b64decode(url.partition(";base64,")[2])):  # so never SVG
                return self._inline(data, name)
        return Markup()

    def _stored(self, digest: str, name: str) -> Markup:
        return _LINK.format(links.image(digest), _IMAGE.format("src", links.image(digest), name))

    def _inline(self, data: bytes, name: str) -> Markup:
        return _IMAGE.format("src", data_url(data), name)


class ReportGallery(Gallery):
    """A report's, which holds each image once. Those that are drawn first have the room."""

    def __init__(self, db: Database) -> None:
        self._db, self._room = db, MAX_REPORT_BYTES
        self._held: dict[str, bytes] = {}

    def filled(self, html: str) -> str:
        """Gives the first of each image its data. The page's script passes it on to the others."""

        def with_data(place: re.Match[str]) -> str:
            data = self._held.pop(place[1], None)
            return f'{place[0]} src="{data_url(data)}"' if data else place[0]

        return _PLACE.sub(with_data, html)

    def _stored(self, digest: str, name: str) -> Markup:
        if digest not in self._held and (images.size(self._db, digest) or 0) > self._room:
            return _left_out(name)
        data = self._held.get(digest) or images.read(self._db, digest)
        return self._inline(data, name) if data else Markup()

    def _inline(self, data: bytes, name: str) -> Markup:
        if (digest := digest_of(data)) not in self._held:
            if len(data) > self._room:
                return _left_out(name)
            self._held[digest], self._room = data, self._room - len(data)
        return _IMAGE.format("data-image", digest, name)


def _left_out(name: str) -> Markup:
    return _LEFT_OUT.format(name, MAX_REPORT_BYTES >> 20)
