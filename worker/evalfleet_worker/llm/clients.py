"""A worker's HTTP and SDK clients, which share one pool of connections."""

import asyncio
import os
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from evalfleet_shared.secrets import remember
from evalfleet_shared.spec.experiment import ModelSpec

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

    from evalfleet_worker.llm.transport import Transport

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


def base_url(spec: ModelSpec) -> str | None:
    return spec.base_url or os.environ.get("OPENAI_BASE_URL") or None


def secret(variable: str) -> str:
    return remember(os.environ.get(variable, "").strip())


class Clients:
    def __init__(self) -> None:
        self._sdk: dict[tuple[str | None, ...], AsyncOpenAI] = {}
        self.tokens: dict[str, tuple[str, float]] = {}  # by api_key_function: the token, and when it was fetched
        self.token_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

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

    def sdk(self, spec: ModelSpec, key: str) -> "AsyncOpenAI":
        name, key = (spec.base_url, spec.api_key_env, spec.api_key_function), key or "none"
        if name not in self._sdk or self._sdk[name].api_key != key:
            from evalfleet_worker.llm.sdk import DirectClient, Sdk

            address, _, query = (base_url(spec) or "").partition("?")
            # Azure's dated endpoints take a bearer for a token only, and a key in a header of their own.
            is_azure = (urlsplit(address).hostname or "").endswith(_AZURE_HOSTS) or "api-version=" in query
            self._sdk[name] = Sdk(
                api_key=key,
                base_url=address or None,
                default_query=dict(parse_qsl(query)) or None,
                default_headers={"api-key": key} if is_azure and not spec.api_key_function else None,
                http_client=DirectClient(self._transport),
                max_retries=0,
                timeout=None,
            )
        return self._sdk[name]

    async def close(self) -> None:
        if "_transport" in vars(self):
            await self._transport.aclose()
