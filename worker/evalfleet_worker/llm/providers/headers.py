"""The headers that providers want with a key, and those in which they state their limits."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

MAX_WAIT = 3600
RETRY_AFTER_HEADERS = {"retry-after-ms": 0.001, "retry-after": 1}  # OpenAI and Azure; all. Each has its unit in seconds
LIMIT_HEADERS = {"x-ratelimit-limit-requests": "learned_rpm", "x-ratelimit-limit-tokens": "learned_tpm"}  # OpenAI
_REMAINING, _RESET, _GROQ = "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests", "x-groq-region"
# The rest are dropped.
READ_HEADERS = ("content-type", "location", *RETRY_AFTER_HEADERS, *LIMIT_HEADERS, _REMAINING, _RESET, _GROQ)

_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")
_DAY = 86_400
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|h|m|s)")


def key_headers(address: str, query: str, key: str) -> dict[str, str]:
    """Azure's dated endpoints take a bearer for a token only, and an API key in a header of their own."""
    is_azure = (urlsplit(address).hostname or "").endswith(_AZURE_HOSTS) or "api-version=" in query
    return {"api-key": key} if is_azure else {}


def seconds_in(duration: str) -> float | None:
    """Reads a duration such as `2m59.56s` or `20ms`."""
    if not duration or _DURATION_PART.sub("", duration):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(duration))


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in RETRY_AFTER_HEADERS.items():
        with suppress(KeyError, ValueError, TypeError):
            return min(max(0.0, float(headers[name]) * unit), MAX_WAIT)
    with suppress(KeyError, ValueError, TypeError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def advertised_limits(headers: Mapping[str, str]) -> Any:
    """Returns the limits per minute that the headers state, as fields of a QuotaFeedback."""
    stated = {field: headers.get(name, "") for name, field in LIMIT_HEADERS.items()}
    limits = {field: int(limit) for field, limit in stated.items() if limit.isdecimal() and int(limit)}
    if "learned_rpm" in limits and _may_count_a_day(limits["learned_rpm"], headers):
        del limits["learned_rpm"]
    return limits


def _may_count_a_day(limit: int, headers: Mapping[str, str]) -> bool:
    """Groq's limit on requests is for a day. Behind a gateway, the speed at which it refills still shows that."""
    if _GROQ in headers:
        return True
    if (reset := seconds_in(headers.get(_RESET, ""))) is None:
        return False
    if reset > 120:  # a minute's limit is whole again within a minute
        return True
    if not (remaining := headers.get(_REMAINING, "")).isdecimal():
        return False
    used = limit - int(remaining)
    # `used` is rounded, hence the wide range. While it is 0, nothing shows the period.
    return used <= 0 or _DAY / 4 <= reset * limit / used <= _DAY * 2
