"""Calls a user's own endpoint, as a target or a source, under the fleet's limits and retries."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

from jinja2 import Template

from evalfleet_shared import templates
from evalfleet_shared.errors import KeyPath, Problem
from evalfleet_shared.json_values import MAX_DEPTH, get_path, to_json_value
from evalfleet_shared.spec.experiment import HttpSpec
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.caller import Caller
from evalfleet_worker.llm.connections import secret
from evalfleet_worker.llm.meter import CallResult
from evalfleet_worker.llm.providers import http_error
from evalfleet_worker.llm.sizing import Size

if TYPE_CHECKING:
    import httpx2

_ONLY_A_NAME = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
_ONLY_JSON = re.compile(r"\{\{(?:(?!\}\}).)+\|\s*tojson\s*\}\}")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^`|~\w]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Request(NamedTuple):
    """A request without its secrets, which are added as it is sent."""

    method: str
    url: str
    headers: dict[str, str]
    body: Any


class _Encoded(str):
    """A text that is already percent-encoded, and is not encoded again."""


def _percent_encode(value: Any) -> str:
    return value if isinstance(value, _Encoded) else _Encoded(quote(str(templates.to_printable(value)), safe=""))


def _urlencode(value: Any) -> str:
    if isinstance(value, dict):
        return _Encoded("&".join(f"{_percent_encode(key)}={_percent_encode(value[key])}" for key in value))
    return _percent_encode(value)


@lru_cache(maxsize=256)
def _url_template(source: str) -> Template:
    environment = templates.environment.overlay(finalize=_percent_encode)
    environment.filters = environment.filters | {"urlencode": _urlencode}
    return environment.from_string(source)


def _render_url(source: str, values: Mapping[str, Any]) -> str:
    if "{" not in source:
        return source
    try:
        url = _url_template(source).render(values)
    except Exception as error:  # a user's expression can raise anything
        raise StepError(f"the URL's template cannot be filled in: {error}") from None
    if {".", ".."} & set(urlsplit(url).path.split("/")):
        raise StepError("a value in the URL's path is '.' or '..', which would lead to another path")
    return url


def _render_body(template: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _render_body(inner, values) for key, inner in template.items()}
    if isinstance(template, list):
        return [_render_body(inner, values) for inner in template]
    if not isinstance(template, str):
        return to_json_value(template)
    if name := _ONLY_A_NAME.fullmatch(template):
        with suppress(LookupError):
            if isinstance(value := get_path(values, name[1]), dict | list):
                return value
    text = templates.render(template, values)
    return json.loads(text) if _ONLY_JSON.fullmatch(template) else text


def request_of(http: HttpSpec, values: Mapping[str, Any]) -> Request:
    """Renders the request's templates. Raises StepError."""
    try:
        headers = {name: templates.render(value, values).strip() for name, value in http.headers.items()}
        body = _render_body(http.body, values)
    except ValueError as error:
        raise StepError(str(error)) from None
    for name in (name for name, value in headers.items() if _CONTROL.search(value)):
        raise StepError(f"the value for the header {name} has a line break or another control character")
    return Request(http.method, _render_url(http.url, values), headers, body)


class EndpointClient:
    """Calls users' endpoints for one step."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self.images = caller, caller.claim.images

    async def call(self, http: HttpSpec, request: Request, wants_json: bool, cost: float | None = None) -> Any:
        """Returns the reply's JSON, or its text if neither `wants_json` nor its content type calls for JSON."""
        content = None if request.body is None else json.dumps(request.body, ensure_ascii=False).encode()
        headers = _headers(http, request)

        async def send() -> CallResult[Any]:
            client = self._caller.resources.connections.http
            response = await client.request(request.method, request.url, headers=headers, content=content)
            if not response.is_success:
                raise http_error(response.status_code, _error_body(response), response.headers, is_model=False)
            return CallResult(_read_reply(response, wants_json), response.headers, cost=cost)

        return self.images.referenced((await self._caller.call(http, Size(), send)).value)


def _headers(http: HttpSpec, request: Request) -> dict[bytes, bytes]:
    headers = {
        **({} if request.body is None else {"content-type": "application/json"}),
        **request.headers,
        **{name: secret(variable) for name, variable in http.headers_env.items()},
        **({"authorization": f"Bearer {secret(http.bearer_env)}"} if http.bearer_env else {}),
    }
    return {name.lower().encode(): value.encode() for name, value in headers.items()}


def _error_body(response: "httpx2.Response") -> object:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return response.text


def _read_reply(response: "httpx2.Response", wants_json: bool) -> Any:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    declares_json = media_type.endswith(("/json", "+json"))
    if not (wants_json or declares_json):
        if media_type in ("text/html", "text/event-stream"):  # a sign-in page or a stream is not an answer
            raise StepError(f"the reply is {media_type}, not JSON or plain text")
        return response.text
    try:
        return response.json()
    except RecursionError:
        raise StepError(f"the reply is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        if declares_json:  # most likely cut short on its way
            raise StepError("the reply is not valid JSON", ErrorKind.TRANSIENT) from None
        raise StepError(f"the reply is {media_type or 'of no stated type'}, not JSON") from None


def http_problems(http: HttpSpec, key_path: KeyPath) -> Iterator[Problem]:
    if "{" in urlsplit(http.url).netloc:
        fix = "Put values in its path or its query only, after a / or a ?. For the host, use ${VARIABLE}."
        yield Problem("a row may not choose the host.", fix, key=(*key_path, "url"))
    for key, names in (("headers", http.headers), ("headers_env", http.headers_env)):
        for name in (name for name in names if not _HEADER_NAME.fullmatch(name)):
            yield Problem(f"{name!r} cannot be the name of a header.", key=(*key_path, key))
    for key, part in (("headers", http.headers), ("body", http.body)):
        try:
            for source in templates.strings_in(part):
                templates.validate(source)
        except ValueError as error:
            yield Problem(f"{error}.", key=(*key_path, key))
