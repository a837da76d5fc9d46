"""Checks a Redis URL, which our clients and Celery's must all read the same way."""

import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from redis.connection import parse_url

from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.secrets import redact, register_secret

_PATHS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
# Those that both the sync client and the async one take. Celery ignores any option that is not for TLS.
_OPTIONS = (
    *_PATHS,
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_data", "ssl_password", "ssl_min_version", "ssl_ciphers"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
_CERT_REQS = ("required", "optional", "none")
_MALFORMED = Problem(
    "The Redis URL is malformed.",
    "Write it as redis://:PASSWORD@host:6379/0 or rediss://..., and percent-encode symbols in the password.",
)


def tls_options(url: str) -> dict[str, Any]:
    """Returns the URL's options as redis-py takes them, or none for a URL without TLS. Raises Refused."""
    try:
        parts = urlsplit(url)
        if "sentinel" in parts.scheme or "cluster" in parts.scheme:
            fix = "Give the redis:// URL of one server: the primary, or a proxy in front of it."
            raise Refused(Problem("Redis Sentinel and Redis Cluster URLs are not supported.", fix))
        names = [name for name, _ in parse_qsl(parts.query)]
        unknown = [name for name in names if name not in _OPTIONS]
        if parts.scheme not in ("redis", "rediss") or (unknown and "@" in parts.query):  # a "?" in the password
            raise Refused(_MALFORMED)
        if unknown:
            raise Refused(Problem(f"The Redis URL has an unknown option, {unknown[0]}.", suggest(unknown[0], _OPTIONS)))
        parsed: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except Refused:
        raise
    except (ValueError, TypeError) as error:
        named = [name for name in _OPTIONS if name in str(error)]
        raise Refused(f"The Redis URL has an invalid value for {named[0]}." if named else _MALFORMED) from None
    for secret in (parts.password, parsed.get("password"), parsed.get("ssl_password")):
        register_secret(secret or "")
    if not re.fullmatch(r"/?[0-9]*", parts.path):  # redis-py would use database 0, and Celery would fail
        raise Refused(Problem("The Redis URL's database is not a number.", "End it with /0, or with another number."))
    if parts.scheme == "redis":
        if names:
            fix = "Begin it with rediss://, or remove the option."
            raise Refused(Problem(f"The Redis URL has {names[0]}, but redis:// does not use TLS.", fix))
        return {}
    options = {"ssl_cert_reqs": "required"} | {name: parsed[name] for name in names}
    _check_values(options)
    return options


def shown(url: str) -> str:
    """Returns the URL without its password and its options, which may hold another."""
    return redact(url).partition("?")[0]


def _check_values(options: dict[str, Any]) -> None:
    if (given := options["ssl_cert_reqs"]) not in _CERT_REQS:
        fix = suggest(given.lower().removeprefix("ssl.").removeprefix("cert_"), _CERT_REQS)
        raise Refused(Problem(f"The Redis URL has ssl_cert_reqs={given}, which is not valid.", fix))
    for name in _PATHS:
        if name in options and not Path(options[name]).exists():
            fix = "Give a path that exists on this machine."
            raise Refused(Problem(f"The Redis URL's {name}, {options[name]}, does not exist.", fix))
    if "ssl_min_version" in options and options["ssl_min_version"] not in list(ssl.TLSVersion):
        raise Refused(
            Problem("The Redis URL has an invalid value for ssl_min_version.", "TLS 1.2 is 771, and 1.3 is 772.")
        )
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise Refused(Problem("The Redis URL has ssl_keyfile without ssl_certfile.", "Give both."))
