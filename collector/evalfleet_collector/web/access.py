"""Who may read: whoever has the token or, where there is none, this machine. Who may write: only the former."""

import os
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from evalfleet_collector.present.bundle import content_policy
from evalfleet_collector.web import addresses
from evalfleet_collector.web.common import problem, render, wants_json
from evalfleet_collector.web.sessions import COOKIE, SESSION_SECONDS, Visitor, identify, matches, new_session, visitor
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.secrets import register_secret

MAX_BODY_BYTES = 16 * 1024
_READING = ("GET", "HEAD", "OPTIONS")
_HEADERS = {
    "Content-Security-Policy": f"{content_policy(served=True)}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_SIGN_OUT = "/sign-out"
_MIN_TOKEN_LENGTH = 16
_FIX = "Set EVALFLEET_TOKEN to a long random value, such as the output of `openssl rand -hex 24`."

router = APIRouter()


def token_for(host: str) -> str | None:
    """Returns the token for a server that binds this address. Raises Refused if it needs one and has none."""
    token = os.environ.get("EVALFLEET_TOKEN", "").strip()
    if not token:
        if addresses.is_loopback(host):
            return None
        raise Refused(Problem(f"Serving on {host or 'every address'} needs a token.", _FIX))
    if len(token) < _MIN_TOKEN_LENGTH:
        raise Refused(Problem(f"EVALFLEET_TOKEN has fewer than {_MIN_TOKEN_LENGTH} characters.", _FIX))
    if not (token.isascii() and token.isprintable()):
        raise Refused(Problem("EVALFLEET_TOKEN has characters that an HTTP header cannot carry.", _FIX))
    return register_secret(token)


def fields_of(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


class Guard:
    """Checks access before every route, including those added to the app later. Any method but a read is a write."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        # Back shows a page that is only `no-cache` without asking the server, even after signing out.
        self._headers = _HEADERS | {"Cache-Control": "no-store" if token else "private, no-cache"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await (self._app if scope["type"] == "lifespan" else WebSocketClose())(scope, receive, send)
        request = Request(scope, receive)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(self._headers)
                if "location" in headers:
                    headers["location"] = addresses.without_origin(request, headers["location"])
            await send(message)

        try:
            body = b"" if request.method in _READING else await _bounded_body(request)
        except ClientDisconnect:
            return None
        credentials = request.headers.get("authorization", ""), request.cookies.get(COOKIE, "")
        known = identify(*credentials, self._token) if self._token else None
        before = visitor.set(known or Visitor())
        try:
            app = self._intercept(request, known, body) or self._app
            await app(scope, _replaying(body, receive), send_with_headers)
        finally:
            visitor.reset(before)

    def _intercept(self, request: Request, known: Visitor | None, body: bytes) -> Response | None:
        reads = request.method in _READING
        if reads and request.scope["path"] in ("/healthz", "/livez"):
            return None
        if not self._token:
            if addresses.names_loopback(request):
                return None if reads else _read_only(request)
            detail = "Open this server as localhost or 127.0.0.1, or start it with EVALFLEET_TOKEN set."
            return problem(request, 403, "This address needs a token", detail)
        if reads:
            return None if known else _challenge(request)
        if len(body) > MAX_BODY_BYTES:
            return not_done(request, 413, f"A request may hold at most {MAX_BODY_BYTES // 1024} KiB.")
        fields = fields_of(body)
        if request.method == "POST" and "token" in fields and not wants_json(request):
            return _sign_in(request, fields["token"], self._token)
        return _refuse_write(request, known, fields.get("form_token", ""))


async def _bounded_body(request: Request) -> bytes:
    """Stops reading once the body is known to be too long."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY_BYTES:
            break
    return body


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Gives the route the body that the guard has already read."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _refuse_write(request: Request, known: Visitor | None, form_token: str) -> Response | None:
    if addresses.is_cross_origin(request):
        return not_done(request, 403, "The request came from another site. Only this server's own pages may write.")
    if not known:
        # Signing out of a session that has already ended loses nothing.
        return _home() if request.scope["path"] == _SIGN_OUT else _challenge(request, unsaved=True)
    # A proxy may add the bearer token to all that a browser sends. But a browser always names an origin.
    is_program = not known.signed_in and "origin" not in request.headers
    if is_program or matches(form_token, known.form_token):
        return None
    return not_done(request, 403, "The form is not from this session. You may have signed in again since it loaded.")


def not_done(request: Request, status: int, detail: str) -> Response:
    if wants_json(request):
        return problem(request, status, "", detail)
    return render("not_done", status, detail=detail, address=addresses.own_address(request))


def _read_only(request: Request) -> Response:
    detail = "This server only reads, since it has no EVALFLEET_TOKEN."
    response = not_done(request, 405 if wants_json(request) else 403, detail)
    response.headers["Allow"] = "GET"
    return response


def _challenge(request: Request, wrong: bool = False, unsaved: bool = False) -> Response:
    if wants_json(request):
        response = problem(request, 401, "", "Send the server's EVALFLEET_TOKEN as `Authorization: Bearer TOKEN`.")
    else:
        response = render("sign_in", 401, wrong=wrong, unsaved=unsaved)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _sign_in(request: Request, given: str, token: str) -> Response:
    """The form posts to the page that was asked for, so the token is in no URL and a link survives signing in."""
    if not matches(given, token):
        return _challenge(request, wrong=True)
    response = RedirectResponse(addresses.own_address(request), 303)
    response.set_cookie(COOKIE, new_session(token), SESSION_SECONDS, secure=addresses.is_secure(request), httponly=True)
    return response


@router.post(_SIGN_OUT)
def sign_out(request: Request) -> Response:
    response = _home()
    response.delete_cookie(COOKIE, secure=addresses.is_secure(request), httponly=True)
    return response


@router.get(_SIGN_OUT)
def _home() -> Response:
    """A link signs nobody out. It leads to a page that has the button."""
    return RedirectResponse("/", 303)
