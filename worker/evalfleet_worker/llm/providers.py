"""How providers depart from the OpenAI format. Each peculiarity is one row or one function, which names the provider.

The parameters that a judge's server refuses are the exception: those are learned, by the rows in `dialects`.
"""

import re
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalfleet_shared.json_values import as_text
from evalfleet_worker.errors import ErrorKind, StepError


class ErrorRule(NamedTuple):
    statuses: Container[int]
    kind: ErrorKind
    pattern: str = ""  # searched for in the error's type, code and message
    header: str | None = None  # one that the reply must have
    models_only: bool = False  # the rule does not apply to a user's own endpoint


_ANY_STATUS = range(600)
_NO_CREDIT = r"insufficient_quota|credit_balance|spend_limit|usage_limit|billing_hard_limit"
_NO_MODEL = r"(?i)model_not_found|invalid model|unknown model|\bmodel\b[^.]{0,80}\bnot (exist|found)"

# The first rule that matches gives an HTTP error its kind. With no match, the kind is ITEM.
ERROR_RULES = (
    ErrorRule({429}, ErrorKind.SETUP, _NO_CREDIT),  # OpenAI
    ErrorRule({429}, ErrorKind.ITEM, r"(?i)request too large"),  # OpenAI: larger than the whole token limit
    ErrorRule({429}, ErrorKind.THROTTLED),
    ErrorRule({402}, ErrorKind.THROTTLED, header="retry-after"),  # OpenRouter
    ErrorRule({401, 402}, ErrorKind.SETUP),
    ErrorRule({503, 529}, ErrorKind.OUTAGE),  # 529 is Anthropic's "overloaded"
    ErrorRule({408, 409, 425, *range(500, 600)}, ErrorKind.TRANSIENT),
    ErrorRule(_ANY_STATUS, ErrorKind.SETUP, "model_not_found", models_only=True),  # OpenAI
    ErrorRule(_ANY_STATUS, ErrorKind.REFUSED, _NO_MODEL, models_only=True),  # compatible servers, in their own words
    ErrorRule({404}, ErrorKind.REFUSED, models_only=True),
    ErrorRule({403}, ErrorKind.ITEM, r"(?i)moderation|flagged|content.?(filter|policy)"),  # OpenRouter
    ErrorRule({403, 405, *range(400)}, ErrorKind.REFUSED),
)

# The finish reasons, and the Responses API's statuses, which mean that there is no answer.
INTERRUPTED_FINISH_REASONS = (
    "insufficient_system_resource",  # DeepSeek
    "aborted",  # DeepSeek
    "error",  # OpenRouter
)
FILTERED_FINISH_REASONS = ("content_filter",)  # OpenAI, Azure
INTERRUPTED_STATUSES = ("failed", "cancelled", "queued", "in_progress")  # OpenAI

# The fields of a message that must be sent back with tool results. `records.parts` reads its reasoning.
ECHOED_FIELDS = ("reasoning_content", "reasoning_details")  # DeepSeek; OpenRouter

RETRY_AFTER_HEADERS = {"retry-after-ms": 0.001, "retry-after": 1}  # OpenAI and Azure; all. Each has its unit in seconds
LIMIT_HEADERS = {"x-ratelimit-limit-requests": "learned_rpm", "x-ratelimit-limit-tokens": "learned_tpm"}  # OpenAI
READ_HEADERS = ("content-type", "location", *RETRY_AFTER_HEADERS, *LIMIT_HEADERS)  # the rest are dropped

_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


def key_headers(address: str, query: str, key: str) -> dict[str, str]:
    """Azure's dated endpoints take a bearer for a token only, and an API key in a header of their own."""
    is_azure = (urlsplit(address).hostname or "").endswith(_AZURE_HOSTS) or "api-version=" in query
    return {"api-key": key} if is_azure else {}


def http_error(status: int, body: object, headers: Mapping[str, str], is_model: bool = True) -> StepError:
    """Reads an error reply: OpenAI's {"error": {"message": ...}}, FastAPI's {"detail": ...}, or a proxy's HTML."""
    error: Any = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": " ".join(re.sub(r"<[^<>]*>", " ", as_text(error)[:2000]).split())}
    message = as_text(error.get("message") or error.get("detail") or "")
    if 300 <= status < 400:
        message = f"redirected to {headers.get('location')}"
    return StepError(
        f"HTTP {status}: {message}".rstrip(": "),
        _error_kind(status, f"{error.get('type')} {error.get('code')} {message[:2000]}", headers, is_model),
        status=status,
        param=error.get("param"),
        headers=headers,
        retry_after=_retry_after(headers),
    )


def _error_kind(status: int, text: str, headers: Mapping[str, str], is_model: bool) -> ErrorKind:
    status = min(max(status, 0), 599)  # a code inside a 200 can be any number
    for rule in ERROR_RULES:
        applies = status in rule.statuses and (is_model or not rule.models_only)
        if applies and re.search(rule.pattern, text) and (rule.header is None or rule.header in headers):
            return rule.kind
    return ErrorKind.ITEM


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in RETRY_AFTER_HEADERS.items():
        with suppress(KeyError, ValueError, TypeError):
            return min(max(0.0, float(headers[name]) * unit), 3600)
    with suppress(KeyError, ValueError, TypeError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def raise_for_embedded_error(reply: dict[str, Any], headers: Mapping[str, str]) -> None:
    """OpenRouter and other gateways report a failure inside a 200, with its status as the code."""
    if error := reply.get("error"):
        code = error.get("code") if isinstance(error, dict) else None
        raise http_error(code if isinstance(code, int) and code >= 400 else 502, reply, headers)


def advertised_limits(headers: Mapping[str, str]) -> Any:
    """Returns the limits per minute that the headers state, as fields of a QuotaFeedback."""
    stated = {field: headers.get(name, "") for name, field in LIMIT_HEADERS.items()}
    return {field: int(limit) for field, limit in stated.items() if limit.isdecimal() and int(limit)}


def join_paragraphs(*blocks: str | None) -> str | None:
    return "\n\n".join(block.strip() for block in blocks if block and block.strip()) or None
