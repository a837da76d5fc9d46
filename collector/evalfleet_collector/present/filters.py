"""Figures and texts as the pages print them."""

import json
import re
from datetime import UTC, datetime

from rapidfuzz.distance import Indel

from evalfleet_collector import formatting
from evalfleet_shared.json_values import as_text

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.")  # Chinese and Japanese go by the character
_MAX_DIFFED_LENGTH = 4000
_LEAST_LIKENESS = 0.6


def number(value: float | None, signed: bool = False) -> str:
    return formatting.signed(value) if signed else formatting.figure(value)


def count(value: float | None, noun: str = "") -> str:
    if value is None:
        return formatting.MISSING
    return formatting.counted(round(value), noun) if noun else f"{value:,.0f}"


def score(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() else number(value)
    return formatting.MISSING if value is None else as_text(value)


def moment(value: datetime | float) -> str:
    return f"{value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M} UTC"


def readable(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def clipped(text: str, limit: int | None) -> str:
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… [{count(len(text) - limit, 'more character')} left out]"


def differences(text: str, other: str | None) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether the other lacks it. Texts with little in common are left whole."""
    if other is None or max(len(text), len(other)) > _MAX_DIFFED_LENGTH:
        return [(text, False)]
    words, others = _WORD.findall(text), _WORD.findall(other)
    if Indel.normalized_similarity(words, others) < _LEAST_LIKENESS:
        return [(text, False)]
    pieces = [("".join(words[op.src_start : op.src_end]), op.tag != "equal") for op in Indel.opcodes(words, others)]
    return [piece for piece in pieces if piece[0]]


FILTERS = {
    function.__name__: function
    for function in (number, count, formatting.money, score, formatting.seconds, moment, readable, clipped, differences)
} | {"percent": formatting.percent, "p_value": formatting.p_value, "interval": formatting.interval}
