"""The openai SDK on aiohttp, set up through public hooks to skip the work that it would repeat for every call."""

import json
import socket
import urllib.request
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import aiohttp
import httpx2
from openai import AsyncOpenAI, BadRequestError, Omit, RequestOptions

from evalfleet_shared.json_values import MAX_ANSWER_BYTES
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers

MAX_REPLY_BYTES = 4 * MAX_ANSWER_BYTES  # JSON's escapes take room
_READ_HEADERS = {name.encode() for name in providers.READ_HEADERS}  # httpx2 scans all headers for each lookup
_UNSENT_HEADERS = ("x-stainless", "content-length", "accept-encoding", "connection", "host")  # or aiohttp's to set
# Left out, each would be copied or generated for every call. OpenAI's client never sends the idempotency key.
_OPTIONS: RequestOptions = {
    "headers": {},
    "max_retries": 0,
    "timeout": None,
    "idempotency_key": "unused",
    "security": {"bearer_auth": True},
}


def _keepalive_socket(address: Any) -> socket.socket:
    """NAT gateways drop a connection that is silent for minutes, as a long call's is."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None):
        sock.setsockopt(socket.IPPROTO_TCP, idle, 60)
    return sock


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """aiohttp's own lookup reads the environment again, in a thread, for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


class Transport(httpx2.AsyncBaseTransport):
    """Has what the SDK's own aiohttp adapter lacks: TCP keepalive, and a cap on the size of a reply."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=10),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = [(name, value) for name, value in request.headers.multi_items() if name != "accept-encoding"]
        status, kept, body = await self.fetch(request.method, request.url, headers, await request.aread())
        return httpx2.Response(status, headers=kept, content=body)

    async def fetch(
        self, method: str, url: httpx2.URL, headers: Sequence[tuple[str, str]], content: bytes
    ) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
        """Returns the reply's status, those of its headers that are read, and its body."""
        body = bytearray()
        try:
            async with self._session.request(
                method,
                str(url),
                headers=headers,
                data=content or None,
                allow_redirects=False,
                proxy=_proxy(url.scheme, url.host),
            ) as response:
                while chunk := await response.content.readany():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise StepError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB", maybe_billed=True)
        except aiohttp.ClientSSLError as error:
            raise StepError(f"TLS failed: {error}", ErrorKind.SETUP) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise StepError(f"cannot connect to {url.netloc.decode()}", ErrorKind.OUTAGE) from None
        except (aiohttp.ClientError, OSError) as error:
            raise StepError(
                f"the connection broke ({type(error).__name__})", ErrorKind.TRANSIENT, maybe_billed=True
            ) from None
        kept = [pair for pair in response.raw_headers if pair[0].lower() in _READ_HEADERS]
        return response.status, kept, bytes(body)

    async def aclose(self) -> None:
        await self._session.close()


class _Success(httpx2.Response):
    """A reply whose body is already read. `Response(content=...)` would stream it through decoders once more."""

    def __init__(self, request: httpx2.Request, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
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
