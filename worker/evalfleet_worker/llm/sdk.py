"""The openai SDK, less the work that it would repeat for every call: nearly half of the call's CPU."""

from functools import cached_property
from typing import Any

import httpx2
from openai import AsyncOpenAI

from evalfleet_worker.llm.transport import Transport

_NEEDLESS = ("x-stainless", "content-length", "accept-encoding", "connection", "host")  # or aiohttp's to set


class DirectClient(httpx2.AsyncClient):
    """The SDK's requests come complete, and need no cookies, redirects or auth flow."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport=transport, timeout=None, trust_env=False)
        self._direct = transport

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        response = await self._direct.handle_async_request(request)
        response.request = request
        return response


class Sdk(AsyncOpenAI):
    """For one endpoint and one key, so that requests to a path differ only in their content."""

    @cached_property
    def _first_requests(self) -> dict[str, tuple[httpx2.URL, httpx2.Headers]]:
        return {}

    def _build_request(self, options: Any, **more: Any) -> httpx2.Request:
        if options.url not in self._first_requests:
            first = super()._build_request(options, **more)
            needed = {name: value for name, value in first.headers.items() if not name.startswith(_NEEDLESS)}
            self._first_requests[options.url] = first.url, httpx2.Headers(needed)
        url, headers = self._first_requests[options.url]
        return httpx2.Request("POST", url, headers=headers, stream=httpx2.ByteStream(options.content))
