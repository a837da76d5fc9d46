"""Who may read the pages: whoever has the token or, where there is none, this machine."""

import hmac
import os
import time
from ipaddress import ip_address
from urllib.parse import urlsplit

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.secrets import register_secret

SESSION_SECONDS = 30 * 86400
_MIN_TOKEN_LENGTH = 16
_FIX = "Set EVALFLEET_TOKEN to a long random value, such as the output of `openssl rand -hex 24`."


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    """Another site can point its own name at 127.0.0.1, but the browser then sends that name."""
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def token_for(host: str) -> str | None:
    """Returns the token for a server that binds this address. Raises Refused if it needs one and has none."""
    token = os.environ.get("EVALFLEET_TOKEN", "").strip()
    if not token:
        if is_loopback(host):
            return None
        raise Refused(Problem(f"Serving on {host or 'every address'} needs a token.", _FIX))
    if len(token) < _MIN_TOKEN_LENGTH:
        raise Refused(Problem(f"EVALFLEET_TOKEN has fewer than {_MIN_TOKEN_LENGTH} characters.", _FIX))
    if not (token.isascii() and token.isprintable()):
        raise Refused(Problem("EVALFLEET_TOKEN has characters that an HTTP header cannot carry.", _FIX))
    return register_secret(token)


def matches(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode())


def new_session(token: str) -> str:
    """Returns a cookie's value. It does not reveal the token, and every server with that token accepts it."""
    return _signed(token, str(int(time.time()) + SESSION_SECONDS))


def is_session(cookie: str, token: str) -> bool:
    expiry = cookie.partition(".")[0].strip()
    return matches(cookie, _signed(token, expiry)) and int(expiry) > time.time()


def _signed(token: str, expiry: str) -> str:
    return f"{expiry}.{hmac.new(token.encode(), f'session until {expiry}'.encode(), 'sha256').hexdigest()}"
