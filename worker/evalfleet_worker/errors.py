"""Why a call failed, which decides what happens next."""

import random
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from evalfleet_shared.json_values import as_text, encodable, shorten
from evalfleet_shared.secrets import redact

_NO_CREDIT = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit|billing_hard_limit")
_NO_MODEL = re.compile(r"model_not_found|invalid model|unknown model|\bmodel\b[^.]{0,80}\bnot (exist|found)", re.I)
_TOO_LARGE = re.compile(r"request too large", re.I)
_MODERATED = re.compile(r"moderation|flagged|content.?(filter|policy)", re.I)
_MAX_BACKOFF = 30


class ErrorKind(Enum):
    TRANSIENT = auto()  # try again
    OUTAGE = auto()  # try again, and it is clearly not this item's doing
    THROTTLED = auto()  # slow down; costs no attempt
    SETUP = auto()  # no item can succeed until a person acts
    REFUSED = auto()  # a setup fault if all calls get it, else this item's: firewalls block single prompts
    ITEM = auto()  # this item never will


class StepError(Exception):
    """A step's failure. One that escapes the retries errors that step, with this message."""

    def __init__(
        self,
        message: str,
        cause: ErrorKind = ErrorKind.ITEM,
        *,
        status: int | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(shorten(redact(encodable(message)), 500))
        self.cause, self.status, self.param, self.maybe_billed = cause, status, param, maybe_billed
        self.headers = headers or {}

    @property
    def lasting(self) -> bool:
        return self.cause in (ErrorKind.ITEM, ErrorKind.SETUP, ErrorKind.REFUSED)

    @property
    def retry_after(self) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                return min(max(0.0, float(self.headers[name]) * unit), 3600)
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time())
        return None


def backoff(failures: int) -> float:
    """Eight of these outlast a minute's outage."""
    return min(_MAX_BACKOFF, 0.25 * 2.0 ** min(failures, 10)) * random.uniform(0.75, 1.25)


def _cause_of(status: int, text: str, headers: Mapping[str, str], is_model: bool) -> ErrorKind:
    if status == 429:
        return (
            ErrorKind.SETUP
            if _NO_CREDIT.search(text)
            else ErrorKind.ITEM
            if _TOO_LARGE.search(text)
            else ErrorKind.THROTTLED
        )
    if status == 402:
        return ErrorKind.THROTTLED if "retry-after" in headers else ErrorKind.SETUP
    if status in (503, 529):
        return ErrorKind.OUTAGE
    if status >= 500 or status in (408, 409, 425):
        return ErrorKind.TRANSIENT
    if status == 401 or (is_model and "model_not_found" in text):
        return ErrorKind.SETUP
    if status < 400 or status == 405 or (status == 403 and not _MODERATED.search(text)):
        return ErrorKind.REFUSED
    return ErrorKind.REFUSED if is_model and (status == 404 or _NO_MODEL.search(text)) else ErrorKind.ITEM


def http_fault(status: int, body: object, headers: Mapping[str, str], is_model: bool = True) -> StepError:
    error: Any = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": " ".join(re.sub(r"<[^<>]*>", " ", as_text(error)[:2000]).split())}
    message = as_text(error.get("message") or error.get("detail") or "") if error else ""
    if 300 <= status < 400:
        message = f"redirected to {headers.get('location')}"
    cause = _cause_of(status, f"{error.get('type')} {error.get('code')} {message[:2000]}", headers, is_model)
    return StepError(
        f"HTTP {status}: {message}".rstrip(": "), cause, status=status, param=error.get("param"), headers=headers
    )


def fault_of(error: BaseException, is_model: bool = True) -> StepError:
    """Classifies an exception from the SDK, from an HTTP library or from a user's function."""
    if isinstance(error, StepError):
        return error
    openai = sys.modules.get("openai")  # an exception of a library implies that it is loaded
    if openai and isinstance(error, openai.APIConnectionError):
        if isinstance(error.__cause__, StepError):
            return error.__cause__
        return StepError(f"the connection failed: {error.__cause__ or error}", ErrorKind.TRANSIENT, maybe_billed=True)
    response: Any = getattr(error, "response", None)
    if isinstance(status := getattr(response, "status_code", None), int):
        body = getattr(error, "body", None) or str(error)
        return http_fault(status, body, getattr(response, "headers", {}), is_model)
    names = {kind.__name__ for kind in type(error).__mro__}
    passing = names & {"ConnectionError", "TimeoutError", "Timeout", "TransportError", "ClientConnectionError"}
    return StepError(repr(error), ErrorKind.TRANSIENT if passing else ErrorKind.ITEM, maybe_billed=bool(passing))
