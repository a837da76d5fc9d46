"""How large a request is before it is sent: for the token limit, and for the budget."""

from typing import Any, NamedTuple

from evalfleet_shared.json_values import as_text
from evalfleet_shared.prices import ASSUMED_OUTPUT_CAP, output_cap

_FRAMING_BYTES = 8  # a message's role and separators


class Size(NamedTuple):
    input_tokens: int = 0  # an estimate, made as providers make theirs
    tokens: int = 0  # what a provider charges to its limit up front: that, and the output cap
    max_input_tokens: int = 0
    max_output_tokens: int = 0


def _bytes(value: object) -> int:
    return len(as_text(value).encode(errors="replace"))


def size_of(body: dict[str, Any]) -> Size:
    """Sizes a Chat Completions, Responses or embeddings request. No token is shorter than a byte."""
    prompt = body.get("messages") or body.get("input") or body.get("prompt") or []
    parts = prompt if isinstance(prompt, list) else [prompt]
    text = sum(_bytes(part.get("content") or part if isinstance(part, dict) else part) + 1 for part in parts)
    text += _bytes(body.get("tools")) + _bytes(body.get("instructions"))
    max_input = text + _FRAMING_BYTES * len(parts) + _bytes(body.get("response_format") or body.get("text"))
    if "encoding_format" in body:
        return Size(text // 4 + 1, text // 4 + 1, max_input, 0)
    cap, choices = output_cap(body), body.get("n") or 1
    return Size(text // 4 + 1, text // 4 + 1 + (cap or 0) * choices, max_input, (cap or ASSUMED_OUTPUT_CAP) * choices)
