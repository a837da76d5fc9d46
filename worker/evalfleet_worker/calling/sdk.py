"""The openai SDK, less the work that it would repeat for every call: a third of the call's CPU."""

from functools import cached_property, lru_cache
from typing import Any

import httpx2
from openai import AsyncOpenAI, Omit

from evalfleet_worker.calling.transport import Transport

_parsed = lru_cache(maxsize=256)(httpx2.URL)


class DirectClient(httpx2.AsyncClient):
    """The SDK's requests come complete, and need no cookies, redirects or auth flow."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport=transport, timeout=None, trust_env=False)
        self._direct = transport

    def build_request(self, method: str, url: httpx2.URL | str, **given: Any) -> httpx2.Request:
        return httpx2.Request(
            method, _parsed(url), params=given["params"], headers=given["headers"], content=given["content"]
        )

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        response = await self._direct.handle_async_request(request)
        response.request = request
        return response


class Sdk(AsyncOpenAI):
    @cached_property
    def default_headers(self) -> dict[str, str | Omit]:
        """Without those that only describe this machine."""
        return {name: value for name, value in super().default_headers.items() if not name.startswith("X-Stainless")}
