"""Sessions and form tokens. Both are signed with the server's token, so every server that has it accepts them."""

import hmac
import time
from contextvars import ContextVar
from dataclasses import dataclass

COOKIE = "evalfleet_session"
SESSION_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Visitor:
    """Who is asking. The default is whoever may only read."""

    form_token: str = ""  # which a form that writes sends back; blank where nothing may be written
    signed_in: bool = False  # with a cookie, and not with the bearer token


visitor: ContextVar[Visitor] = ContextVar("visitor", default=Visitor())  # noqa: B039 (it is frozen)


def matches(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode())


def new_session(token: str) -> str:
    """Returns a cookie's value, which does not reveal the token."""
    return _session(token, str(int(time.time()) + SESSION_SECONDS))


def is_session(cookie: str, token: str) -> bool:
    expiry = cookie.partition(".")[0].strip()
    return matches(cookie, _session(token, expiry)) and int(expiry) > time.time()


def identify(authorization: str, cookie: str, token: str) -> Visitor | None:
    """Returns None for someone who has neither the token nor a session."""
    scheme, _, bearer = authorization.partition(" ")
    if scheme.lower() == "bearer" and matches(bearer, token):
        return Visitor(_signature(token, "form of the bearer"))
    if is_session(cookie, token):
        return Visitor(_signature(token, f"form of session {cookie}"), signed_in=True)
    return None


def _session(token: str, expiry: str) -> str:
    return f"{expiry}.{_signature(token, f'session until {expiry}')}"


def _signature(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()
