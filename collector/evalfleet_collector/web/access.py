"""Who may read the pages: whoever has the token or, where there is none, this machine."""

import hmac
import os
import time
from ipaddress import ip_address
from urllib.parse import parse_qs, quote, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.types import ASGIApp

from evalfleet_collector.present.bundle import content_policy
from evalfleet_collector.web.common import problem, render, wants_json
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.secrets import register_secret

COOKIE = "evalfleet_session"
_MAX_FORM_LENGTH = 4096
_HEADERS = {
    "Content-Security-Policy": f"{content_policy(served=True)}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
SESSION_SECONDS = 30 * 86400
_MIN_TOKEN_LENGTH = 16
_FIX = "Set EVALFLEET_TOKEN to a long random value, such as the output of `openssl rand -hex 24`."


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(host_header: str) -> bool:
    """Another site can point its own name at 127.0.0.1, but the browser then sends that name."""
    try:
        return _is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def token_for(host: str) -> str | None:
    """Returns the token for a server that binds this address. Raises Refused if it needs one and has none."""
    token = os.environ.get("EVALFLEET_TOKEN", "").strip()
    if not token:
        if _is_loopback(host):
            return None
        raise Refused(Problem(f"Serving on {host or 'every address'} needs a token.", _FIX))
    if len(token) < _MIN_TOKEN_LENGTH:
        raise Refused(Problem(f"EVALFLEET_TOKEN has fewer than {_MIN_TOKEN_LENGTH} characters.", _FIX))
    if not (token.isascii() and token.isprintable()):
        raise Refused(Problem("EVALFLEET_TOKEN has characters that an HTTP header cannot carry.", _FIX))
    return register_secret(token)


def _matches(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode())


def is_session(cookie: str, token: str) -> bool:
    expiry = cookie.partition(".")[0].strip()
    return _matches(cookie, _signed(token, expiry)) and int(expiry) > time.time()


def _signed(token: str, expiry: str) -> str:
    """Returns a cookie's value. It does not reveal the token, and every server with that token accepts it."""
    return f"{expiry}.{hmac.new(token.encode(), f'session until {expiry}'.encode(), 'sha256').hexdigest()}"


class Guard(BaseHTTPMiddleware):
    """Checks access before every route, including those added to the app later."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        super().__init__(app)
        self._token = token

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await self._intercept(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    async def _intercept(self, request: Request) -> Response | None:
        if request.scope["path"] in ("/healthz", "/livez"):
            return None
        if not self._token:
            if _names_loopback(request.headers.get("host", "")):
                return None
            detail = "Open this server as localhost or 127.0.0.1, or start it with EVALFLEET_TOKEN set."
            return problem(request, 403, "This address needs a token", detail)
        if request.method == "POST" and not wants_json(request):
            return await _sign_in(request, self._token)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches(bearer, self._token):
            return None
        return None if is_session(request.cookies.get(COOKIE, ""), self._token) else _challenge(request)


def _challenge(request: Request, wrong: bool = False) -> Response:
    detail = "Send the server's EVALFLEET_TOKEN as `Authorization: Bearer TOKEN`."
    response = problem(request, 401, "", detail) if wants_json(request) else render("sign_in", 401, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _sign_in(request: Request, token: str) -> Response:
    """The form posts to the page that was asked for, so the token is in no URL and a link survives signing in."""
    form = b""
    async for chunk in request.stream():
        if len(form := form + chunk) > _MAX_FORM_LENGTH:
            return _challenge(request, wrong=True)
    if not _matches(parse_qs(form.decode(errors="replace")).get("token", [""])[0], token):
        return _challenge(request, wrong=True)
    path, query = quote(request.scope["path"].lstrip("/")), request.scope["query_string"].decode(errors="replace")
    response = RedirectResponse(f"/{path}?{query}" if query else f"/{path}", 303)
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    session = _signed(token, str(int(time.time()) + SESSION_SECONDS))
    response.set_cookie(COOKIE, session, SESSION_SECONDS, secure=secure, httponly=True)
    return response
