"""Lays out a webhook's message: a few lines of plain text, in which no user's or model's text can act as markup."""

import html
import re

from evalfleet_collector.present.documents.webhook import WebhookText
from evalfleet_collector.present.text import Text, plain
from evalfleet_shared.json_values import shorten
from evalfleet_shared.secrets import redact

MAX_LINE_LENGTH = 400
_MENTION = re.compile(r"(?<!\w)@(?=\w)")  # some Slack-compatible servers act on a bare @channel


def message(text: WebhookText) -> str:
    return "\n".join([_escape(*text.lines), *(html.escape(url, quote=False) for url in text.links)])


def _escape(*lines: Text) -> str:
    """Slack reads &, < and > as markup even in plain text."""
    flat = [_MENTION.sub("@\u200b", " ".join(redact(plain(line)).split())) for line in lines if line]
    return html.escape("\n".join(shorten(line, MAX_LINE_LENGTH) for line in flat), quote=False)
