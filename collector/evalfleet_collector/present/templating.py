"""The Jinja environment and its filters, for reports and for the served pages."""

import hashlib
import json
import re
from base64 import b64encode
from functools import cache
from importlib.resources import files

from jinja2 import BaseLoader, Environment, PackageLoader
from markupsafe import Markup
from rapidfuzz.distance import Indel

from evalfleet_collector import formatting
from evalfleet_collector.present import transcripts
from evalfleet_collector.present.model import TONES, Text, plain, spans

MAX_TEXT_LENGTH = 4000  # characters of one text, wherever rows are listed
TEMPLATES = PackageLoader("evalfleet_collector.present")

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.")  # Chinese and Japanese go by the character
_MAX_DIFFED_LENGTH = 4000
_MIN_SIMILARITY = 0.6


def environment(loader: BaseLoader = TEMPLATES, served: bool = False) -> Environment:
    jinja = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False)
    formats = ("figure", "count", "counted", "score", "seconds", "moment", "interval")
    jinja.filters.update({name: getattr(formatting, name) for name in formats})
    jinja.filters.update({f.__name__: f for f in (plain, spans, kind, heading, along, readable, clipped, differences)})
    jinja.globals.update(
        style=Markup(_asset("page.css")), script=Markup(_asset("page.js")), policy=content_policy(served)
    )
    jinja.globals.update(served=served, limit=MAX_TEXT_LENGTH, tones=TONES, transcripts=transcripts)
    return jinja


def content_policy(served: bool) -> str:
    """Only our own style and script may apply, and a report can load and send nothing."""
    style, script = (
        b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode() for name in ("page.css", "page.js")
    )
    origins = "'self'" if served else "'none'"
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        f"base-uri 'none'; connect-src {origins}; form-action {origins}"
    )


@cache
def _asset(name: str) -> str:
    return (files("evalfleet_collector.present") / "assets" / name).read_text(encoding="utf-8")


def kind(value: object) -> str:
    return type(value).__name__.lower()


def heading(text: Text) -> Text:
    """Capitalizes words, but not symbols such as p, rpm and pass@3."""
    return text.capitalize() if isinstance(text, str) and re.fullmatch("id|[a-z ]{4,}", text) else text


def along(value: float, low: float, high: float) -> str:
    """Returns a position on a chart's axis."""
    return f"{(value - low) / (high - low) if high != low else 0.5:.2%}"


def readable(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def clipped(text: str, limit: int | None) -> str:
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… [{formatting.counted(len(text) - limit, 'more character')} left out]"


def differences(text: str, other: str | None) -> list[tuple[str, bool]]:
    """Splits the text into pieces, each with whether the other lacks it. Texts with little in common stay whole."""
    if other is None or max(len(text), len(other)) > _MAX_DIFFED_LENGTH:
        return [(text, False)]
    words, others = _WORD.findall(text), _WORD.findall(other)
    if Indel.normalized_similarity(words, others) < _MIN_SIMILARITY:
        return [(text, False)]
    pieces = [("".join(words[op.src_start : op.src_end]), op.tag != "equal") for op in Indel.opcodes(words, others)]
    return [piece for piece in pieces if piece[0]]
