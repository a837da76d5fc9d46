"""Posts to a Slack-compatible webhook. Its URL is a secret, so no error here quotes it."""

import json
import os
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from evalfleet_shared.errors import Problem
from evalfleet_shared.secrets import register_secret
from evalfleet_shared.spec.experiment import NotifySpec

TIMEOUT = 10
MAX_WAIT = 900


@dataclass(frozen=True)
class Failure:
    cause: str
    final: bool = False
    retry_after: float = 0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect turns the POST into a GET, whose success would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _url(variable: str) -> str:
    return register_secret(os.environ.get(variable, "").strip())


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return has_place and parts.scheme in ("http", "https") and url.isascii() and url.isprintable() and " " not in url


def variable_error(variable: str) -> str | None:
    if not (url := _url(variable)):
        return f"{variable} is not set"
    return None if is_web_address(url) else f"{variable} should hold an http:// or https:// URL, with no user name"


def notify_problems(notify: NotifySpec | None) -> list[Problem]:
    if notify and (error := variable_error(notify.url_env)):
        return [Problem(f"{error}.", "Export the webhook's URL, or put it in .env.", key=("notify", "url_env"))]
    return []


def post(variable: str, text: str) -> Failure | None:
    """Uses urllib, since httpx2 logs each URL that it calls."""
    if cause := variable_error(variable):
        return Failure(cause)
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "evalfleet"}
    opener = urllib.request.build_opener(_NoRedirects)
    try:
        opener.open(urllib.request.Request(_url(variable), body, headers), timeout=TIMEOUT).close()
    except HTTPError as error:
        with error:
            transient, hint = error.code >= 500 or error.code in (408, 429), error.headers.get("Retry-After", "")
        wait = min(float(hint), MAX_WAIT) if hint.isdecimal() else 0
        return Failure(f"it answered {error.code}", final=not transient, retry_after=wait)
    except (OSError, HTTPException, ValueError) as error:
        return Failure(f"it could not be reached ({type(getattr(error, 'reason', error)).__name__})")
    return None
