"""HTTP for the SDK on aiohttp, with what the SDK's own adapter lacks: TCP keepalive and a cap on replies."""

import socket
import urllib.request
from functools import cache
from typing import Any

import aiohttp
import httpx2

from evalfleet_shared.json_values import MAX_ANSWER_BYTES
from evalfleet_worker.errors import ErrorKind, StepError

MAX_REPLY_BYTES = 4 * MAX_ANSWER_BYTES  # JSON's escapes take room
_HEEDED = (b"content-type", b"location", b"retry-after", b"x-ratelimit-limit")  # each lookup scans them all


def _keepalive_socket(address: Any) -> socket.socket:
    """NAT gateways drop a connection that is silent for minutes, as a long call's is."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None):
        made.setsockopt(socket.IPPROTO_TCP, idle, 60)
    return made


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """aiohttp's own lookup reads the environment again, in a thread, for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=10),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, body = request.url, bytearray()
        headers = [(name, value) for name, value in request.headers.multi_items() if name != "accept-encoding"]
        try:
            async with self._session.request(
                request.method,
                str(url),
                headers=headers,
                data=await request.aread() or None,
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
        heeded = [pair for pair in response.raw_headers if pair[0].lower().startswith(_HEEDED)]
        return httpx2.Response(response.status, headers=heeded, content=bytes(body))

    async def aclose(self) -> None:
        await self._session.close()
