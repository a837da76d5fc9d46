"""Chooses the proxy for a URL from the environment, by the rules of the SDK's own client.

httpx2 applies them only to its own transports, and those of urllib and aiohttp differ.
"""

import base64
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

import httpx2

from evalfleet_shared.secrets import register_secret
from evalfleet_worker.errors import ErrorKind, StepError


class Proxy(NamedTuple):
    name: str  # for messages
    settings: httpx2.Proxy  # its URL has no credentials
    headers: dict[str, str]

    @property
    def is_socks(self) -> bool:
        return self.settings.url.scheme.startswith("socks")


def proxy_for(url: httpx2.URL) -> Proxy | None:
    """Raises StepError if the variable that applies holds no proxy's address."""
    variables = urllib.request.getproxies()
    kind = next((kind for kind in (url.scheme, "all") if variables.get(kind)), None)
    if kind is None or any(_exempts(entry.strip(), url) for entry in variables.get("no", "").split(",")):
        return None
    address, variable = variables[kind], f"{kind.upper()}_PROXY"
    try:
        settings = httpx2.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx2.InvalidURL):  # their messages may hold the password
        settings = None
    if settings and "@" in address and not settings.auth:  # a raw "/" or "#" has made the password a port
        settings = None
    if settings is None or not settings.url.host or (settings.url.port or 0) not in range(2**16):
        raise StepError(f"{variable} is not the URL of an http, https, socks5 or socks5h proxy", ErrorKind.SETUP)
    headers = {}
    if settings.auth:
        register_secret(settings.auth[1])
        token = register_secret(base64.b64encode(":".join(settings.auth).encode()).decode())
        headers["proxy-authorization"] = f"Basic {token}"
    return Proxy(f"the proxy {settings.url.netloc.decode()} ({variable})", settings, headers)


def _exempts(entry: str, url: httpx2.URL) -> bool:
    """Returns whether an entry of NO_PROXY covers the URL. One that cannot be read covers nothing."""
    scheme, _, place = entry.rpartition("://")
    if not entry or scheme not in ("", "all", url.scheme):
        return False
    with suppress(ValueError):
        return ip_address(url.host) in ip_network(place.replace("[", "").replace("]", ""), strict=False)
    try:
        pattern = httpx2.URL(f"{scheme or 'all'}://{place}")
    except httpx2.InvalidURL:
        return False
    if pattern.port not in (None, url.port) or ("/" in place and not scheme):
        return False
    host = pattern.host
    if not (scheme or place.lower() in ("localhost", "*") or place.startswith(("[", "*."))):
        host = f"*{host}"  # a bare name covers those below it
    if not host.startswith("*"):
        return host in ("", url.host)
    return host == "*" or url.host == host[1:] or url.host.endswith("." + host[1:].removeprefix("."))
