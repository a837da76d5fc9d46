"""Keeps keys and passwords out of text that is logged, stored or shown."""

import os
import re
from functools import cache

SECRET_NAME = re.compile(r"API_?KEY|ACCESS_KEY|(^|_)TOKEN$|SECRET|PASSWORD|WEBHOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^\s]{1,500}@")
_QUERY_PASSWORD = re.compile(r"([?&]password=)[^&\s]+")
_SECRET_LITERAL = re.compile(
    r"""((?:api[-_]?key|access[-_]?key|token|secret(?:_key)?|passw(?:or)?d|authorization)["']?\]? ?[=:] ?[bfr]?["'])"""
    r"""[^"'\n]{1,500}""",
    re.IGNORECASE,
)
_KEY_LIKE = re.compile(r"\b(sk-|Bearer )[-\w.~+/=]{12,}")
_WORD = re.compile(r"[A-Za-z][a-z]{,14}")
_MIN_LENGTH = 8  # a dummy key such as "x" would blank out ordinary words


@cache
def _known_secrets() -> set[str]:
    return {value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= _MIN_LENGTH}


def register_secret(secret: str) -> str:
    """Marks a value as one that `redact` removes."""
    if len(secret) >= _MIN_LENGTH:
        _known_secrets().add(secret)
    return secret


def redact_answer(text: str) -> str:
    """Removes secrets from an answer. A key that is a word, such as "anything", is left so as not to change scores."""
    for secret in tuple(_known_secrets()):
        if secret in text and not _WORD.fullmatch(secret):
            text = text.replace(secret, "***")
    return text


def redact(text: str) -> str:
    """Removes every known secret from a message, and any password in a URL."""
    for secret in tuple(_known_secrets()):
        text = text.replace(secret, "***")
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def redact_code(text: str) -> str:
    """Also removes what looks like a key that is written into a line of source code, which no variable makes known."""
    return _KEY_LIKE.sub(r"\1***", _SECRET_LITERAL.sub(r"\1***", redact(text)))
