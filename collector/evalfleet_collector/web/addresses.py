"""What a request says of where it came from and was sent to. A proxy may have changed its host and its scheme."""

import re
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from fastapi import Request


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(request: Request) -> bool:
    """Another site can point its own name at 127.0.0.1, but the browser then sends that name."""
    try:
        return is_loopback(urlsplit(f"//{request.headers.get('host', '')}").hostname or "")
    except ValueError:
        return False


def is_cross_origin(request: Request) -> bool:
    """Whether the browser says that another origin sent the request. Another port is another origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only over TLS and to loopback. And under our referrer policy, our own forms'
    # origin is "null", as anyone's can be. Only the form token then tells them apart.
    origin = request.headers.get("origin", "null")
    hosts = (request.headers.get("host", "").lower(), _first(request, "x-forwarded-host"))
    return origin != "null" and (origin.partition("://")[2].lower() or None) not in hosts


def is_secure(request: Request) -> bool:
    """Whether the browser used TLS."""
    forwarded = re.search(r'\bproto="?(\w+)', _first(request, "forwarded"))
    return "https" in (request.scope["scheme"], _first(request, "x-forwarded-proto"), forwarded and forwarded[1])


def own_address(request: Request) -> str:
    """Returns the request's path and query, in a form that cannot lead to another site."""
    path = quote(request.scope["raw_path"].partition(b"?")[0].lstrip(b"/"), safe="/%")
    query = request.scope["query_string"].decode(errors="replace")
    return f"/{path}?{query}" if query else f"/{path}"


def without_origin(request: Request, location: str) -> str:
    """Leaves it to the browser to fill in a redirect's scheme and host, since ours may be those behind a proxy."""
    origin = str(request.base_url)
    return "/" + location.removeprefix(origin).lstrip("/") if location.startswith(origin) else location


def _first(request: Request, header: str) -> str:
    """Each proxy of a chain adds a value. The first is that of the one which the browser spoke to."""
    return request.headers.get(header, "").partition(",")[0].strip().lower()
