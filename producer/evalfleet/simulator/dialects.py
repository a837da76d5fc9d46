"""The ways in which the simulated provider can depart from OpenAI's format, one row for each real provider."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Headers = dict[str, str]


def _error(message: str, **fields: object) -> dict[str, Any]:
    return {"error": {"message": f"{message} (simulated)", **fields}}


def _google_error(code: int, status: str, message: str, detail: str, **fields: object) -> list[Any]:
    details = [{"@type": f"type.googleapis.com/google.rpc.{detail}", **fields}]
    return [_error(message, code=code, status=status, details=details)]


def _limits_per_minute(rpm: int | None, tpm: int | None) -> Headers:
    stated = {"requests": rpm, "tokens": tpm}
    return {f"x-ratelimit-limit-{unit}": str(limit) for unit, limit in stated.items() if limit}


def _requests_per_day(rpm: int | None, tpm: int | None) -> Headers:
    """The limit per minute is enforced and never stated. The one that is stated is not enforced."""
    daily = {"limit": "14400", "remaining": "14399", "reset": "6s"}
    return _limits_per_minute(None, tpm) | {f"x-ratelimit-{name}-requests": value for name, value in daily.items()}


def _wait_in_a_header(seconds: float) -> tuple[Any, Headers]:
    return _error("Rate limit reached.", type="simulated"), {"retry-after-ms": str(math.ceil(seconds * 1000))}


def _wait_in_the_body(seconds: float) -> tuple[Any, Headers]:
    message = "You exceeded your current quota, please check your plan and billing details."
    return _google_error(429, "RESOURCE_EXHAUSTED", message, "RetryInfo", retryDelay=f"{math.ceil(seconds)}s"), {}


class Dialect(NamedTuple):
    bad_key: tuple[int, Any]  # the status and the body
    counts_reasoning: bool = True  # hidden reasoning is part of `completion_tokens`
    itemises_reasoning: bool = True  # its count is also given apart
    caps_reasoning: bool = True  # hidden reasoning is spent from the output cap
    limit_headers: Callable[[int | None, int | None], Headers] = _limits_per_minute
    throttled: Callable[[float], tuple[Any, Headers]] = _wait_in_a_header


DIALECTS = {
    "openai": Dialect(
        (401, _error("Incorrect API key provided.", type="invalid_request_error", code="invalid_api_key"))
    ),
    "anthropic": Dialect(
        (401, _error("Invalid Anthropic API Key", type="invalid_request_error", code="authentication_error"))
    ),
    "gemini": Dialect(
        (400, _google_error(400, "INVALID_ARGUMENT", "API key not valid.", "ErrorInfo", reason="API_KEY_INVALID")),
        counts_reasoning=False,
        itemises_reasoning=False,
        limit_headers=lambda rpm, tpm: {},
        throttled=_wait_in_the_body,
    ),
    "xai": Dialect(
        (400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided. (simulated)"}),
        counts_reasoning=False,
        caps_reasoning=False,
    ),
    "groq": Dialect(
        (401, _error("Invalid API Key", type="invalid_request_error", code="invalid_api_key")),
        limit_headers=_requests_per_day,
    ),
}
