"""A worker's HTTP and SDK clients, which share one pool of connections, and the keys that they send."""

import asyncio
import os
import time
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from evalfleet_shared.secrets import register_secret
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.providers import refuses_include
from evalfleet_worker.llm.responses import without_encrypted_reasoning
from evalfleet_worker.llm.retry import classify
from evalfleet_worker.threads import Threads
from evalfleet_worker.user_code import UserCode

if TYPE_CHECKING:
    import httpx2

    from evalfleet_worker.llm.sdk import Sdk
    from evalfleet_worker.llm.transport import Transport

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
TOKEN_SECONDS = 30  # how long an api_key_function's token is used before it is fetched again


def base_url(spec: ModelSpec) -> str | None:
    return spec.base_url or os.environ.get("OPENAI_BASE_URL") or None


def secret(variable: str) -> str:
    return register_secret(os.environ.get(variable, "").strip())


class Connections:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._sdk: dict[tuple[str | None, ...], Sdk] = {}
        self._tokens: dict[str, tuple[str, float]] = {}  # by api_key_function: the token, and when it was fetched
        self._token_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._without_reasoning: set[tuple[str | None, str]] = set()  # the models that refuse to be asked for it

    @cached_property
    def _transport(self) -> "Transport":
        from evalfleet_worker.llm.transport import Transport

        return Transport()

    @cached_property
    def http(self) -> "httpx2.AsyncClient":
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx2

        # No cookies: one item's must not reach the next.
        jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        return httpx2.AsyncClient(transport=self._transport, timeout=None, trust_env=False, cookies=jar)

    async def post(self, spec: ModelSpec, path: str, content: bytes, code: UserCode) -> "httpx2.Response":
        """Makes one call to a model's endpoint. Raises the SDK's exceptions, or StepError."""
        if path != "responses":
            return await self._post(spec, path, content, code)
        if (model := (spec.base_url, spec.model)) in self._without_reasoning:
            content = without_encrypted_reasoning(content)
        try:
            return await self._post(spec, path, content, code)
        except Exception as error:
            if not refuses_include(classify(error)) or (plain := without_encrypted_reasoning(content)) == content:
                raise
        response = await self._post(spec, path, plain, code)
        self._without_reasoning.add(model)
        return response

    async def _post(self, spec: ModelSpec, path: str, content: bytes, code: UserCode) -> "httpx2.Response":
        if (function := spec.api_key_function) is None:
            return await self._client(spec, secret(spec.api_key_env or DEFAULT_KEY_VARIABLE)).post_json(path, content)
        asked = time.monotonic()
        async with self._token_locks[function]:  # so that a thousand calls fetch one token
            token, fetched = self._tokens.get(function, ("", 0))
            if not token or asked - fetched >= TOKEN_SECONDS:
                token, fetched = self._tokens[function] = await self._fetch_token(function, code), time.monotonic()
        try:
            return await self._client(spec, token).post_json(path, content)
        except Exception as error:
            if fetched < asked and classify(error).status == 401:
                if self._tokens.get(function, ("", 0))[0] == token:  # else another call has already renewed it
                    del self._tokens[function]
                raise StepError("the token has expired", ErrorKind.TRANSIENT) from error
            raise

    async def _fetch_token(self, path: str, code: UserCode) -> str:
        try:
            returned = await self._threads.run(code.function(path))
        except Exception as error:
            kind = ErrorKind.SETUP if classify(error).is_permanent else ErrorKind.OUTAGE
            raise StepError(f"{path} raised {error!r}", kind) from error
        token = getattr(returned, "token", returned)  # as in azure-identity's AccessToken
        if not (isinstance(token, str) and (token := token.strip()) and token.isascii() and token.isprintable()):
            raise StepError(f"{path} should return the token, as one line of text", ErrorKind.SETUP)
        return register_secret(token)

    def _client(self, spec: ModelSpec, key: str) -> "Sdk":
        name, key = (spec.base_url, spec.api_key_env, spec.api_key_function), key or "none"
        if name not in self._sdk or self._sdk[name].api_key != key:
            from evalfleet_worker.llm.sdk import Sdk

            self._sdk[name] = Sdk(self._transport, base_url(spec) or "", key, is_token=bool(spec.api_key_function))
        return self._sdk[name]

    async def close(self) -> None:
        if "_transport" in vars(self):
            await self._transport.aclose()
