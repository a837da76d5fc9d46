"""A row's images. A stored one is known everywhere by a reference, and only the store and a worker hold its bytes."""

import hashlib
import re
from base64 import b64encode

from pydantic import BaseModel

from evalfleet_shared.records.parts import Image

MAX_IMAGE_BYTES = 20 * 2**20  # of one image, and of one row's together
MAX_IMAGES = 100  # of one row

# It has the form of a data URL, so that code which only passes an image on need not know of it.
REFERENCE = re.compile(r"data:image/(?:png|jpeg|gif|webp);sha256,([0-9a-f]{64})")

_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL
)


class RowImage(BaseModel, frozen=True):
    url: str  # a reference, or an address on the web
    name: str | None = None  # the path of the file that it was read from
    size: int = 0  # bytes, if it is stored

    @property
    def digest(self) -> str | None:
        return digest_in(self.url)

    @property
    def part(self) -> Image:
        return Image({"type": "image_url", "image_url": {"url": self.url}})


def media_type_of(data: bytes) -> str | None:
    """Returns None unless the bytes start as a PNG, JPEG, GIF or WebP image does."""
    found = _SIGNATURES.match(data)
    return f"image/{found.lastgroup}" if found else None


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def reference_to(data: bytes) -> str:
    return f"data:{media_type_of(data)};sha256,{digest_of(data)}"


def digest_in(url: str) -> str | None:
    """Returns None unless the URL is a reference."""
    found = REFERENCE.fullmatch(url)
    return found[1] if found else None


def data_url(data: bytes) -> str:
    return f"data:{media_type_of(data)};base64,{b64encode(data).decode()}"
