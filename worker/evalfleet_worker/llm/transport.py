"""Sends HTTP requests, through any proxy, and says what a failure to connect means."""

import io
import socket
import ssl
import time
from collections.abc import AsyncIterable, Sequence
from functools import cached_property

import aiohttp
import httpx2

from evalfleet_shared.json_values import MAX_ANSWER_BYTES
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers
from evalfleet_worker.llm.proxies import Proxy, proxy_for

MAX_REPLY_BYTES = 4 * MAX_ANSWER_BYTES  # JSON's escapes take room
CONNECT_SECONDS = 10
PLAIN_SECONDS = 2  # a port that has never spoken TLS, and answers without it for this long, is the wrong one
_MAX_PLAIN_BODY = 2**20  # aiohttp warns of more bytes at once, since they would block the loop
_READ_HEADERS = {name.encode() for name in providers.READ_HEADERS}  # httpx2 scans all headers for each lookup
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")  # by OpenSSL's version

Headers = Sequence[tuple[str, str]]
Received = tuple[int, Sequence[tuple[bytes, bytes]], bytes]  # the status, the headers and the body
Origin = tuple[str, bytes]


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """NAT gateways drop a connection that is silent for minutes, as a long call's is."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None):
        sock.setsockopt(socket.IPPROTO_TCP, idle, 60)
    return sock


async def _read(chunks: AsyncIterable[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise StepError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB", maybe_billed=True)
    return bytes(body)


class Transport(httpx2.AsyncBaseTransport):
    """Has what the SDK's own aiohttp adapter lacks: TCP keepalive, and a cap on the size of a reply."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )
        self._proxies: dict[Origin, Proxy | None] = {}
        self._socks: dict[str, httpx2.AsyncHTTPTransport] = {}  # aiohttp does not speak SOCKS
        self._answered: set[Origin] = set()
        self._plain_since: dict[Origin, float] = {}

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return httpx2.create_ssl_context()
        except OSError as error:
            raise StepError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}", ErrorKind.SETUP) from None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = [(name, value) for name, value in request.headers.multi_items() if name != "accept-encoding"]
        status, kept, body = await self.fetch(request.method, request.url, headers, await request.aread())
        return httpx2.Response(status, headers=kept, content=body)

    async def fetch(self, method: str, url: httpx2.URL, headers: Headers, content: bytes) -> Received:
        """Returns the reply, with only those of its headers that are read. Raises StepError."""
        if (origin := (url.scheme, url.netloc)) not in self._proxies:
            self._proxies[origin] = proxy_for(url)
        proxy = self._proxies[origin]
        send = self._through_socks if proxy and proxy.is_socks else self._send
        try:
            status, all_headers, body = await send(method, url, headers, content, proxy)
        except (aiohttp.ClientError, httpx2.RequestError, OSError) as error:
            raise self._failure(error, url, proxy) from None
        if proxy and status == 407:
            raise _refusal(proxy, url, status)
        self._answered.add(origin)
        return status, [pair for pair in all_headers if pair[0].lower() in _READ_HEADERS], body

    async def _send(
        self, method: str, url: httpx2.URL, headers: Headers, content: bytes, proxy: Proxy | None
    ) -> Received:
        is_secure = url.scheme == "https"
        if proxy and not is_secure:  # the proxy reads the request itself, where otherwise it opens a tunnel
            headers = [*headers, *proxy.headers.items()]
        async with self._session.request(
            method,
            str(url),
            headers=headers,
            data=io.BytesIO(content) if len(content) > _MAX_PLAIN_BODY else content or None,
            allow_redirects=False,
            proxy=str(proxy.settings.url) if proxy else None,
            proxy_headers=proxy.headers if proxy and is_secure else None,
            ssl=self._tls if is_secure or (proxy and proxy.settings.url.scheme == "https") else True,
        ) as response:
            return response.status, response.raw_headers, await _read(response.content.iter_any())

    async def _through_socks(
        self, method: str, url: httpx2.URL, headers: Headers, content: bytes, proxy: Proxy | None
    ) -> Received:
        assert proxy is not None
        if proxy.name not in self._socks:
            limits = httpx2.Limits(max_connections=None)
            try:
                self._socks[proxy.name] = httpx2.AsyncHTTPTransport(self._tls, proxy=proxy.settings, limits=limits)
            except ImportError:
                raise StepError(f"{proxy.name} needs `pip install 'httpx2[socks]'`", ErrorKind.SETUP) from None
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict()
        request = httpx2.Request(method, url, headers=headers, content=content, extensions={"timeout": timeout})
        from socksio import ProtocolError  # httpx2 has just loaded it, and lets this error through

        try:
            response = await self._socks[proxy.name].handle_async_request(request)
        except ProtocolError:
            raise StepError(f"{proxy.name} does not answer in SOCKS 5", ErrorKind.OUTAGE) from None
        try:
            return response.status_code, response.headers.raw, await _read(response.aiter_bytes())
        finally:
            await response.aclose()

    def _failure(self, error: Exception, url: httpx2.URL, proxy: Proxy | None) -> StepError:
        place = url.netloc.decode() + (f" through {proxy.name}" if proxy else "")
        if proxy and isinstance(error, aiohttp.ClientHttpProxyError):
            return _refusal(proxy, url, error.status)
        if isinstance(error, httpx2.ProxyError):
            kind = ErrorKind.OUTAGE if "could not connect" in str(error) else ErrorKind.SETUP
            return StepError(f"cannot connect to {place}: {error}", kind)
        timeouts = (aiohttp.ConnectionTimeoutError, httpx2.ConnectTimeout)
        if not isinstance(error, (aiohttp.ClientConnectorError, httpx2.ConnectError, *timeouts)):
            return StepError(f"the connection broke ({type(error).__name__})", ErrorKind.TRANSIENT, maybe_billed=True)
        match _root_cause(error):
            case ssl.SSLCertVerificationError() as cause:
                advice = "To trust a private authority, set SSL_CERT_FILE"
                return StepError(f"TLS failed with {place}: {cause.verify_message}. {advice}", ErrorKind.SETUP)
            case ssl.SSLError() as cause if cause.reason in _NOT_TLS:
                origin, now = (url.scheme, url.netloc), time.monotonic()
                is_wrong = (
                    origin not in self._answered and now - self._plain_since.setdefault(origin, now) > PLAIN_SECONDS
                )
                message = f"TLS failed with {place}, which answers without it. Its URL may need http:// for https://"
                return StepError(message, ErrorKind.SETUP if is_wrong else ErrorKind.OUTAGE)
            case ssl.SSLError() | ConnectionResetError() as cause if url.scheme == "https":
                reason = getattr(cause, "reason", None) or "the connection was closed"
                return StepError(f"the TLS handshake with {place} failed ({reason})", ErrorKind.OUTAGE)
        return StepError(f"cannot connect to {place}", ErrorKind.OUTAGE)

    async def aclose(self) -> None:
        await self._session.close()
        for transport in self._socks.values():
            await transport.aclose()


def _root_cause(error: BaseException) -> BaseException:
    """Returns the error of the `ssl` module, or else of the socket, that the libraries' own errors wrap."""
    while type(error).__module__ != "ssl" and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def _refusal(proxy: Proxy, url: httpx2.URL, status: int) -> StepError:
    """A proxy that refuses a tunnel has seen no row, so every row would be refused alike."""
    if status == 407:
        return StepError(f"HTTP 407: {proxy.name} needs a valid user name and password in its URL", ErrorKind.SETUP)
    kind = ErrorKind.OUTAGE if status >= 500 or status in (408, 429) else ErrorKind.SETUP
    return StepError(f"HTTP {status}: {proxy.name} does not connect to {url.netloc.decode()}", kind)
