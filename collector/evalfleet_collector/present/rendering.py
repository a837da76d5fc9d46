"""Renders the templates, for reports and for the web pages alike."""

import hashlib
from base64 import b64encode
from functools import cache
from importlib.resources import files

from jinja2 import BaseLoader, Environment, PackageLoader
from markupsafe import Markup

from evalfleet_collector.present import filters, transcripts
from evalfleet_collector.present import pairwise as pairwise_words

MAX_TEXT_LENGTH = 4000  # characters of one text, wherever rows are listed
TEMPLATES = PackageLoader("evalfleet_collector.present")


@cache
def _asset(name: str) -> str:
    return (files("evalfleet_collector.present") / "assets" / name).read_text(encoding="utf-8")


def content_policy(served: bool) -> str:
    """Only our own style and script may apply, and a report can load and send nothing."""
    style, script = (
        b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode() for name in ("page.css", "page.js")
    )
    reach = "'self'" if served else "'none'"
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        f"base-uri 'none'; connect-src {reach}; form-action {reach}"
    )


def _along(value: float, low: float, high: float) -> str:
    """A place on a chart's axis."""
    return f"{(value - low) / (high - low) if high != low else 0.5:.2%}"


def environment(loader: BaseLoader = TEMPLATES, served: bool = False) -> Environment:
    made = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False)
    made.filters.update(filters.FILTERS, along=_along)
    made.globals.update(
        style=Markup(_asset("page.css")),
        script=Markup(_asset("page.js")),
        policy=content_policy(served),
        transcripts=transcripts,
        pairwise_words=pairwise_words,
    )
    return made
