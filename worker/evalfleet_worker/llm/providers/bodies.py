"""Finds the cause in the body of an error, through any gateway that has wrapped it."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from evalfleet_shared.json_values import as_text, parse_literal
from evalfleet_worker.llm.providers.headers import MAX_WAIT, seconds_in

_MAX_LENGTH = 2000
_MAX_WRAPPERS = 3
# LiteLLM's "litellm.BadRequestError: AnthropicException - ", Portkey's "anthropic error: ", and an SDK's own.
_GATEWAY_PREFIX = re.compile(r"(?:(?:[\w.]*(?:Error|Exception)|[-\w]+ error:|Error code: \d+)[\s:,-]+|b'(?=[{\[]))*")
# The status that a type or a code stands for, where an error comes without its own.
_STATUSES = {
    "invalid_request_error": 400,  # OpenAI, Anthropic
    "invalid_prompt": 400,  # the Responses API
    "invalid_image": 400,
    "invalid_image_url": 400,
    "failed_to_download_image": 400,
    "authentication_error": 401,  # Anthropic
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,  # OpenAI
    "insufficient_quota": 429,
    "overloaded_error": 529,  # Anthropic
}
_decoder = json.JSONDecoder(strict=False)


class Cause(NamedTuple):
    status: int  # the provider's own, where a gateway has replaced it
    shown: str
    message: str  # the provider's own, without what a gateway has put around it
    codes: tuple[str, ...]  # its type, code and the like
    param: str | None
    retry_after: float | None


def fields_of(body: object) -> dict[str, Any]:
    """Reads OpenAI's {"error": {...}}, Gemini's list of one, xAI's {"code": ..., "error": TEXT}, or a proxy's HTML."""
    match body:
        case [dict(first), *_]:
            return fields_of(first)
        case {"error": dict(error)}:
            return fields_of(error) if "provider_specific_fields" in error else error
        case dict({"provider_specific_fields": dict(original)}) if original.get("code"):  # LiteLLM replaces the code
            return {**original, **body, "code": original["code"]}
        case {"error": str(text), **others} if not others.get("message"):
            return {"code": others.get("code"), "message": text}
        case dict():
            return body
    return {"message": " ".join(re.sub(r"<[^<>]*>", " ", as_text(body)[:_MAX_LENGTH]).split())}


def status_in(error: dict[str, Any], otherwise: int) -> int:
    """Returns the status that an error states of itself. A name for one overrules only a gateway's 5xx."""
    if re.fullmatch(r"[45]\d\d", code := as_text(error.get("code"))):
        return int(code)
    named = _STATUSES.get(code) or _STATUSES.get(as_text(error.get("type")))
    return named if named and otherwise >= 500 else otherwise


def cause_of(status: int, body: object, wrappers: int = 0) -> Cause:
    error = fields_of(body)
    status = status_in(error, status) if wrappers else status
    text = as_text(error.get("message") or error.get("detail") or "")
    prefix = match[0] if (match := _GATEWAY_PREFIX.match(text[:_MAX_LENGTH])) else ""
    codes = tuple(as_text(error[name]) for name in ("type", "code", "status") if error.get(name))
    param = error["param"] if isinstance(error.get("param"), str) else None
    cause = _with_details(Cause(status, text, text[len(prefix) :][:_MAX_LENGTH], codes, param, None), error)
    match error:
        case {"metadata": {"raw": raw, **others}} if raw:  # OpenRouter
            provider = others.get("provider_name")
            prefix, wrapped = f"{text} ({provider}): " if provider else f"{text}: ", _error_in(raw) or raw
        case _:
            wrapped = _error_in(text[len(prefix) :])
    if not wrapped or wrappers == _MAX_WRAPPERS:
        return cause
    inner = cause_of(status, wrapped, wrappers + 1)
    shown = prefix + (inner.shown or as_text(wrapped))
    return inner._replace(shown=shown, codes=cause.codes + inner.codes, param=inner.param or param)


def _error_in(text: object) -> object:
    """Returns the error that a text begins with, as JSON or as Python prints it."""
    if not (isinstance(text, str) and text.lstrip().startswith(("{", "["))):
        return None
    for parse in (lambda whole: _decoder.raw_decode(whole)[0], parse_literal):
        with suppress(ValueError, RecursionError):
            match found := parse(text.lstrip()):
                case {"error": _} | {"message": _} | {"detail": _} | [{"error": _}, *_]:
                    return found
    return None


def _with_details(cause: Cause, error: dict[str, Any]) -> Cause:
    """Gemini's message is the same for every quota. Its details say which one, and how long to wait."""
    for detail in details if isinstance(details := error.get("details"), list) else ():
        match detail:
            case {"reason": str(reason)}:
                cause = cause._replace(codes=(*cause.codes, reason))
            case {"retryDelay": str(delay)} if (seconds := seconds_in(delay)) is not None:
                cause = cause._replace(retry_after=min(seconds, MAX_WAIT))
            case {"violations": list(violations)}:
                if quotas := [as_text(v["quotaId"]) for v in violations if isinstance(v, dict) and "quotaId" in v]:
                    cause = cause._replace(codes=(*cause.codes, *quotas), shown=f"{', '.join(quotas)}: {cause.shown}")
    return cause
