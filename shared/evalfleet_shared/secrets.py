"""Keeps keys and passwords out of text that is logged, stored or shown."""

import json
import os
import re

from evalfleet_shared.once import once

SECRET_NAME = re.compile(r"API_?KEY|ACCESS_KEY|(^|_)TOKEN$|SECRET|PASSWORD|WEBHOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^\s]{1,500}@")
_QUERY_PASSWORD = re.compile(r"([?&]password=)[^&\s]+")
_WORD = re.compile(r"[A-Za-z][a-z]{,14}")
_MIN_LENGTH = 8  # a dummy key such as "x" would blank out ordinary words


@once
def _known_secrets() -> set[str]:
    return {value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= _MIN_LENGTH}


def _copy_of_secrets() -> tuple[str, ...]:
    """Every reader needs a copy, since another thread may be adding to them."""
    return tuple(_known_secrets())


def register_secret(secret: str) -> str:
    """Marks a value as one that `redact` removes."""
    if len(secret) >= _MIN_LENGTH:
        _known_secrets().add(secret)
    return secret


def redact_answer(text: str) -> str:
    """Removes secrets from an answer. A key that is a word, such as "anything", is left so as not to change scores."""
    for secret in _copy_of_secrets():
        if secret in text and not _WORD.fullmatch(secret):
            text = text.replace(secret, "***")
    return text


def redact(text: str) -> str:
    """Removes every known secret from a message, and any password in a URL."""
    for secret in _copy_of_secrets():
        text = text.replace(secret, "***")
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


class Masker:
    """Hides the known secrets in stored data. A text keeps its length, since records point into it by offsets."""

    def __init__(self) -> None:
        self._secrets = sorted(
            (each for each in _copy_of_secrets() if not _WORD.fullmatch(each)), key=len, reverse=True
        )
        self._in_json = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in self._secrets]
        self.count = 0  # of the texts that it has changed

    def in_text(self, text: str) -> str:
        masked = text
        for secret in self._secrets:
            masked = masked.replace(secret, "*" * len(secret))
        self.count += masked != text
        return masked

    def in_json(self, document: str) -> str:
        if not any(secret in document for secret in self._in_json):
            return document
        return json.dumps(self._in_value(json.loads(document)), ensure_ascii=False, separators=(",", ":"))

    def _in_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {self.in_text(key): self._in_value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._in_value(inner) for inner in value]
        return self.in_text(value) if isinstance(value, str) else value
