"""Keeps keys and passwords out of text that is logged, stored or shown."""

import os
import re
from functools import cache

SECRET_NAME = re.compile(r"API_?KEY|ACCESS_KEY|(^|_)TOKEN$|SECRET|PASSWORD|WEBHOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^\s]{1,500}@")
_QUERY_PASSWORD = re.compile(r"([?&]password=)[^&\s]+")
_WORD = re.compile(r"[A-Za-z][a-z]{,14}")
_SHORTEST = 8  # a dummy key such as "x" would blank out ordinary words


@cache
def _known() -> set[str]:
    return {value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= _SHORTEST}


def remember(secret: str) -> str:
    """Marks a value as one that `redact` removes."""
    if len(secret) >= _SHORTEST:
        _known().add(secret)
    return secret


def without_secrets(text: str) -> str:
    """For answers. A placeholder key such as "anything" is left, since blanking that word would change scores."""
    for secret in tuple(_known()):
        if secret in text and not _WORD.fullmatch(secret):
            text = text.replace(secret, "***")
    return text


def redact(text: str) -> str:
    """For messages: removes every known secret, and whatever stands as a password in a URL."""
    for secret in tuple(_known()):
        text = text.replace(secret, "***")
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
