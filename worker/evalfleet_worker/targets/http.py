"""Calls a user's own endpoint, as a target or a source, under the fleet's limits and retries."""

import json
from typing import TYPE_CHECKING, Any

from evalfleet_shared.plain import MAX_DEPTH
from evalfleet_shared.spec import HttpSpec
from evalfleet_worker.calling.clients import secret
from evalfleet_worker.calling.faults import Cause, Fault, http_fault
from evalfleet_worker.calling.services import Sent, Services
from evalfleet_worker.calling.sizing import Size
from evalfleet_worker.targets.http_request import Request

if TYPE_CHECKING:
    import httpx2


async def call_http(
    services: Services, http: HttpSpec, request: Request, wants_json: bool, cost: float | None = None
) -> Any:
    """The reply's JSON or, failing `wants_json` and a type that says JSON, its text."""
    content = None if request.body is None else json.dumps(request.body, ensure_ascii=False).encode()
    headers = _headers(http, request)

    async def send() -> Sent[Any]:
        response = await services.equipment.clients.http.request(
            request.method, request.url, headers=headers, content=content
        )
        if not response.is_success:
            raise http_fault(response.status_code, _error_body(response), response.headers, is_model=False)
        return Sent(_read(response, wants_json), response.headers, cost=cost)

    return (await services.call(http, Size(), send)).value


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


def _read(response: "httpx2.Response", wants_json: bool) -> Any:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    says_json = kind.endswith(("/json", "+json"))
    if not (wants_json or says_json):
        if kind in ("text/html", "text/event-stream"):  # a sign-in page or a stream must not be scored as an answer
            raise Fault(f"the reply is {kind}, not JSON or plain text")
        return response.text
    try:
        return response.json()
    except RecursionError:
        raise Fault(f"the reply is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError:
        if says_json:  # most likely cut short on its way
            raise Fault("the reply is not valid JSON", Cause.PASSING) from None
        raise Fault(f"the reply is {kind or 'of no stated type'}, not JSON") from None
