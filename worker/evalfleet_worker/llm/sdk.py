"""The openai SDK on aiohttp, set up through public hooks to skip the work that it would repeat for every call."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

import httpx2
from openai import AsyncOpenAI, BadRequestError, Omit, RequestOptions

from evalfleet_worker.llm import providers
from evalfleet_worker.llm.transport import Transport

_UNSENT_HEADERS = ("x-stainless", "content-length", "accept-encoding", "connection", "host")  # or aiohttp's to set
# Left out, each would be copied or generated for every call. OpenAI's client never sends the idempotency key.
_OPTIONS: RequestOptions = {
    "headers": {},
    "max_retries": 0,
    "timeout": None,
    "idempotency_key": "unused",
    "security": {"bearer_auth": True},
}


class _Success(httpx2.Response):
    """A reply whose body is already read. `Response(content=...)` would stream it through decoders once more."""

    def __init__(self, request: httpx2.Request, headers: Sequence[tuple[bytes, bytes]], body: bytes) -> None:
        super().__init__(200, headers=headers, stream=httpx2.ByteStream(body), request=request)
        self._body, self.is_closed = body, True

    @property
    def content(self) -> bytes:
        return self._body


class _DirectClient(httpx2.AsyncClient):
    """Serves one Sdk, whose requests to a URL differ only in content and need no cookies, redirects or auth flow."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport=transport, timeout=None, trust_env=False)
        self._direct = transport
        self._templates: dict[httpx2.URL | str, tuple[httpx2.URL, list[tuple[str, str]]]] = {}
        self.sdk_headers: dict[str, str] = {}  # the SDK's defaults, which it would otherwise merge for every call

    def build_request(self, method: str, url: httpx2.URL | str, **options: Any) -> httpx2.Request:
        if url not in self._templates:
            first = super().build_request(method, url, **options)
            first.headers.update(self.sdk_headers)
            sent = [(name, value) for name, value in first.headers.items() if not name.startswith(_UNSENT_HEADERS)]
            self._templates[url] = first.url, sent
        full_url, headers = self._templates[url]
        extensions = {"headers": headers, "content": options["content"]}
        return httpx2.Request(method, full_url, stream=httpx2.ByteStream(options["content"]), extensions=extensions)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        given = request.extensions
        status, headers, body = await self._direct.fetch(
            request.method, request.url, given["headers"], given["content"]
        )
        if status == 200:
            return _Success(request, headers, body)
        request.read()  # an error is compared with what was sent
        return httpx2.Response(status, headers=headers, content=body, request=request)


class Sdk(AsyncOpenAI):
    """The client for one endpoint and one key."""

    def __init__(self, transport: Transport, base_url: str, key: str, is_token: bool) -> None:
        address, _, query = base_url.partition("?")
        client = _DirectClient(transport)
        super().__init__(
            api_key=key,
            base_url=address or None,
            default_query=dict(parse_qsl(query)) or None,
            default_headers=None if is_token else providers.key_headers(address, query, key),
            http_client=client,
            max_retries=0,
            timeout=None,
        )
        self._url_prefix = str(self.base_url.copy_with(fragment=None))
        client.sdk_headers = {name: value for name, value in super().default_headers.items() if isinstance(value, str)}

    @property
    def default_headers(self) -> dict[str, str | Omit]:
        return {}

    async def post_json(self, path: str, content: bytes) -> httpx2.Response:
        """`post` skips the SDK's request types and response models, and an absolute URL is parsed once, not twice."""
        try:
            return await self.post(self._url_prefix + path, content=content, cast_to=httpx2.Response, options=_OPTIONS)
        except BadRequestError as error:
            if reply := providers.cut_off_reply(path, error.body):
                return httpx2.Response(200, headers=error.response.headers, content=json.dumps(reply))
            raise
