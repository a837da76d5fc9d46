"""Checks access before every route, including those added to the app later."""

from urllib.parse import parse_qs, quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.types import ASGIApp

from evalfleet_collector.present.templating import content_policy
from evalfleet_collector.web import access
from evalfleet_collector.web.common import problem, render, wants_json

COOKIE = "evalfleet_session"
_MAX_FORM_LENGTH = 4096
_HEADERS = {
    "Content-Security-Policy": f"{content_policy(served=True)}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


class Guard(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        super().__init__(app)
        self._token = token

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await self._intercept(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    async def _intercept(self, request: Request) -> Response | None:
        if request.scope["path"] == "/healthz":
            return None
        if not self._token:
            if access.names_loopback(request.headers.get("host", "")):
                return None
            detail = "Open this server as localhost or 127.0.0.1, or start it with EVALFLEET_TOKEN set."
            return problem(request, 403, "This address needs a token", detail)
        if request.method == "POST" and not wants_json(request):
            return await _sign_in(request, self._token)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and access.matches(bearer, self._token):
            return None
        return None if access.is_session(request.cookies.get(COOKIE, ""), self._token) else _challenge(request)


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
    if not access.matches(parse_qs(form.decode(errors="replace")).get("token", [""])[0], token):
        return _challenge(request, wrong=True)
    path, query = quote(request.scope["path"].lstrip("/")), request.scope["query_string"].decode(errors="replace")
    response = RedirectResponse(f"/{path}?{query}" if query else f"/{path}", 303)
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(COOKIE, access.new_session(token), access.SESSION_SECONDS, secure=secure, httponly=True)
    return response
