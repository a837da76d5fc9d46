"""Fills in an HTTP request's templates, so that a value stays a value wherever it is put."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from jinja2 import Template

from evalfleet_shared import templates
from evalfleet_shared.plain import dig, plain
from evalfleet_shared.spec import HttpSpec
from evalfleet_worker.calling.faults import Fault

_ONLY_A_NAME = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
_ONLY_JSON = re.compile(r"\{\{(?:(?!\}\}).)+\|\s*tojson\s*\}\}")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Request(NamedTuple):
    """Without its secrets, which are added as it is sent."""

    method: str
    url: str
    headers: dict[str, str]
    body: Any


class _Encoded(str):
    """What `urlencode` gave, which is not encoded again."""


def _percent_encoded(value: Any) -> str:
    return value if isinstance(value, _Encoded) else _Encoded(quote(str(templates.printed(value)), safe=""))


def _urlencode(value: Any) -> str:
    if isinstance(value, dict):
        return _Encoded("&".join(f"{_percent_encoded(key)}={_percent_encoded(value[key])}" for key in value))
    return _percent_encoded(value)


@lru_cache(maxsize=256)
def _url_template(source: str) -> Template:
    environment = templates.environment.overlay(finalize=_percent_encoded)
    environment.filters = environment.filters | {"urlencode": _urlencode}
    return environment.from_string(source)


def _url(source: str, values: Mapping[str, Any]) -> str:
    if "{" not in source:
        return source
    try:
        url = _url_template(source).render(values)
    except Exception as error:  # a user's expression can raise anything
        raise Fault(f"the URL's template cannot be filled in: {error}") from None
    if {".", ".."} & set(urlsplit(url).path.split("/")):
        raise Fault("a value in the URL's path is '.' or '..', which would lead to another path")
    return url


def _body(template: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _body(inner, values) for key, inner in template.items()}
    if isinstance(template, list):
        return [_body(inner, values) for inner in template]
    if not isinstance(template, str):
        return plain(template)
    if name := _ONLY_A_NAME.fullmatch(template):
        with suppress(LookupError):
            if isinstance(value := dig(values, name[1]), dict | list):
                return value
    text = templates.render(template, values)
    return json.loads(text) if _ONLY_JSON.fullmatch(template) else text


def request_of(http: HttpSpec, values: Mapping[str, Any]) -> Request:
    """Raises Fault."""
    try:
        headers = {name: templates.render(value, values).strip() for name, value in http.headers.items()}
        body = _body(http.body, values)
    except ValueError as error:
        raise Fault(str(error)) from None
    for name in (name for name, value in headers.items() if _CONTROL.search(value)):
        raise Fault(f"the value for the header {name} has a line break or another control character")
    return Request(http.method, _url(http.url, values), headers, body)
