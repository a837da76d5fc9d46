"""Requests to a model's endpoint, through the openai SDK."""

import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from evalfleet_shared.json_values import MAX_DEPTH
from evalfleet_shared.secrets import remember
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.errors import ErrorKind, StepError, fault_of, http_fault
from evalfleet_worker.llm.clients import DEFAULT_KEY_VARIABLE, secret
from evalfleet_worker.llm.services import Sent, Services, Usage
from evalfleet_worker.llm.sizing import size_of

if TYPE_CHECKING:
    from openai import RequestOptions

T = TypeVar("T")

TOKEN_SECONDS = 30  # how long an api_key_function's token is used before it is asked for again
# Left out, each would be copied or generated for every call. OpenAI's client never sends the idempotency key.
_OPTIONS: "RequestOptions" = {
    "headers": {},
    "max_retries": 0,
    "timeout": None,
    "idempotency_key": "unused",
    "security": {"bearer_auth": True},
}


def usage_in(reply: dict[str, Any]) -> Usage | None:
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return None
    used = usage.get("prompt_tokens", usage.get("input_tokens"))
    made = usage.get("completion_tokens", usage.get("output_tokens")) or 0
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    counts: tuple[Any, Any, Any] = (used, made, cached)
    return Usage(*counts) if all(isinstance(count, int) and 0 <= count < 2**31 for count in counts) else None


async def _key(services: Services, spec: ModelSpec) -> tuple[str, bool]:
    """The key, and whether it is a token that may since have expired."""
    path, clients = spec.api_key_function, services.equipment.clients
    if path is None:
        return secret(spec.api_key_env or DEFAULT_KEY_VARIABLE), False
    asked = time.monotonic()
    async with clients.token_locks[path]:  # so that a thousand calls ask for one token
        token, fetched = clients.tokens.get(path, ("", 0))
        if not token or asked - fetched >= TOKEN_SECONDS:
            token, fetched = clients.tokens[path] = await _new_token(services, path), time.monotonic()
    return token, fetched < asked


async def _new_token(services: Services, path: str) -> str:
    try:
        given = await services.equipment.threads.run(services.code.function(path))
    except Exception as error:
        cause = ErrorKind.SETUP if fault_of(error).lasting else ErrorKind.OUTAGE
        raise StepError(f"{path} raised {error!r}", cause) from error
    token = getattr(given, "token", given)  # as in azure-identity's AccessToken
    if not (isinstance(token, str) and (token := token.strip()) and token.isascii() and token.isprintable()):
        raise StepError(f"{path} should return the token, as one line of text", ErrorKind.SETUP)
    return remember(token)


async def post(
    services: Services, spec: ModelSpec, path: str, body: dict[str, Any], read: Callable[[dict[str, Any]], T]
) -> Sent[T]:
    """`read` turns the reply into the result. A reply that lacks what it looks for is tried again."""
    import httpx2

    content = json.dumps(body, separators=(",", ":")).encode()

    async def send() -> Sent[T]:
        key, may_have_expired = await _key(services, spec)
        try:
            # `post` skips the SDK's walk over the request's types and its response models: a third of a call's CPU.
            sdk = services.equipment.clients.sdk(spec, key)
            response = await sdk.post(path, content=content, cast_to=httpx2.Response, options=_OPTIONS)
        except Exception as error:
            if may_have_expired and fault_of(error).status == 401:
                tokens, function = services.equipment.clients.tokens, spec.api_key_function or ""
                if tokens.get(function, ("", 0))[0] == key:  # else another call has already renewed it
                    del tokens[function]
                raise StepError("the token has expired", ErrorKind.TRANSIENT) from error
            raise
        try:
            reply = json.loads(response.content)
            if failure := reply.get("error"):  # some gateways report a failure inside a 200
                code = failure.get("code") if isinstance(failure, dict) else None
                raise http_fault(code if isinstance(code, int) and code >= 400 else 502, reply, response.headers)
            return Sent(read(reply), response.headers, usage_in(reply))
        except RecursionError:
            raise StepError(f"the reply is nested more than {MAX_DEPTH} levels deep", maybe_billed=True) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StepError("the reply is not in the OpenAI format", ErrorKind.TRANSIENT, maybe_billed=True) from error

    return await services.call(spec, size_of(body), send)
