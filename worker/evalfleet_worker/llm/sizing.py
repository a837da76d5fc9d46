"""How large a request is before it is sent: for the token limit, and for the budget."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalfleet_shared.json_values import as_text
from evalfleet_shared.prices import output_cap
from evalfleet_shared.records.parts import Attachment, Image, Media, read_block

BYTES_PER_TOKEN = 4
_FRAMING_BYTES = 8  # a message's role and separators

# An image is charged by its pixels, and not by the length of its base64.
_IMAGE_TOKENS = 1_500  # at high detail gpt-4o counts up to 1,445
_MAX_IMAGE_TOKENS = 6_500  # Together counts up to 6,404, and OpenAI 1,536 patches at up to 2.46 each
_MAX_IMAGE_TOKENS_BY_MODEL = {"gpt-4o-mini": 48_169}  # 2,833, and 5,667 for each of eight tiles
# The characters of base64 to a token, usually and at the least. Gemini counts 32 tokens for a second of audio, which
# is taken to have 128 kbit, or at the least 32. A file's pages cannot be told from its length, so that is a guess.
_AUDIO_DENSITY, _FILE_DENSITY = (660, 165), (130, 13)

_IMAGE_ITEMS = ("computer_screenshot", "image_generation_call")  # of the Responses API
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{2000,}")


class Size(NamedTuple):
    input_tokens: int = 0  # an estimate, made as providers make theirs
    max_input_tokens: int = 0
    max_audio_tokens: int = 0  # a part of those, and dearer
    choices: int = 0  # the outputs that it asks for
    cap: int | None = None  # on each of them
    service_tier: str | None = None

    @property
    def tokens(self) -> int:
        """Returns what a provider charges to its limit up front."""
        return self.input_tokens + (self.cap or 0) * self.choices


def size_of(body: dict[str, Any]) -> Size:
    """Sizes a Chat Completions, Responses, completions or embeddings request. No token is shorter than a byte."""
    prompt = body.get("messages") or body.get("input") or body.get("prompt") or []
    parts = prompt if isinstance(prompt, list) else [prompt]
    text, tokens, max_tokens, audio = len(parts), 1, _FRAMING_BYTES * len(parts), 0
    for piece in _pieces(parts):
        if isinstance(piece, Media):
            usual, most = _media_tokens(piece, as_text(body.get("model")))
            tokens, max_tokens = tokens + usual, max_tokens + most
            audio += most if isinstance(piece, Attachment) and piece.kind == "audio" else 0
        else:
            text += _bytes(piece)
    text += _bytes(body.get("tools")) + _bytes(body.get("instructions"))
    max_tokens += text + _bytes(body.get("response_format") or body.get("text"))
    tokens += text // BYTES_PER_TOKEN
    if "encoding_format" in body:
        return Size(tokens, max_tokens)
    choices, tier = body.get("n"), body.get("service_tier")
    choices = choices if isinstance(choices, int) and choices > 0 else 1
    return Size(tokens, max_tokens, audio, choices, output_cap(body), tier if isinstance(tier, str) else None)


def text_size(text: str, images: int = 0) -> int:
    """Returns the bytes of a row's JSON, with each image in it, and `images` more, as text of the same cost."""
    rest, inline = _BASE64.subn("", text)
    return _bytes(rest) + (inline + images) * _IMAGE_TOKENS * BYTES_PER_TOKEN


def _bytes(value: object) -> int:
    return len(as_text(value).encode(errors="replace"))


def _pieces(value: object) -> Iterator[object]:
    """Yields the media and the texts of messages, at any depth: a tool's result may hold images too."""
    if isinstance(value, list):
        for inner in value:
            yield from _pieces(inner)
    elif not isinstance(value, dict):
        yield value
    elif value.get("type") in _IMAGE_ITEMS:
        yield Image(value)
    elif "type" in value and isinstance(block := read_block(value), Media):
        yield block
    else:
        yield from _pieces([inner for name, inner in value.items() if name not in ("role", "type")])


def _media_tokens(media: Media, model: str) -> tuple[int, int]:
    """Returns the usual count, and the most. What is sent by its address or id counts as one image."""
    most = next((count for name, count in _MAX_IMAGE_TOKENS_BY_MODEL.items() if name in model), _MAX_IMAGE_TOKENS)
    if isinstance(media, Image):
        return _IMAGE_TOKENS, most
    sent = as_text(media.raw)
    if media.kind == "audio":
        return len(sent) // _AUDIO_DENSITY[0], len(sent) // _AUDIO_DENSITY[1]
    if "data:text/" in sent:
        return len(sent) // BYTES_PER_TOKEN, len(sent)
    return _IMAGE_TOKENS + len(sent) // _FILE_DENSITY[0], most + len(sent) // _FILE_DENSITY[1]
