"""Sends the requests of a user's own OpenAI client through the limiter, the budget and the one retry layer."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from operator import attrgetter
from typing import Any, Self, TypeVar

from evalfleet.langsmith.run_tree import RunTree, get_current_run_tree
from evalfleet.langsmith.tracing import merged, options_in, warn_of_unknown, warn_once
from evalfleet.runs.keywords import checked
from evalfleet_shared import prices
from evalfleet_shared.errors import Refused
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.secrets import register_secret
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.caller import Caller, current_caller
from evalfleet_worker.llm.meter import CallResult
from evalfleet_worker.llm.retry import classify
from evalfleet_worker.llm.uncounted import counted, note_untraced
from evalfleet_worker.llm.usage import hit_a_limit, read_usage
from evalfleet_worker.storable import storable_values

# The SDK has no public hook that sees every call of a client that is already in use. So we wrap its `request`, read
# the options that it is passed, and set the header with which `with_raw_response` asks for the headers and the body.
_RAW_HEADER = "X-Stainless-Raw-Response"
_WITH_USAGE, _ABOUT_USAGE = {"stream_options": {"include_usage": True}}, re.compile("stream_options|include_usage")
_ABOUT_THE_BYTES = ("content-encoding", "content-length")
_RESOURCES = ("chat.completions", "responses", "completions", "embeddings")

# The `langsmith_extra` of the call that is being made, on its way from the resource's method to `request`.
_call_options: ContextVar[Mapping[str, Any] | None] = ContextVar("evalfleet_call_options", default=None)


@dataclass(frozen=True)
class _Recording:
    """How a client's calls are recorded."""

    names: Mapping[str, str]  # by the path of the request
    options: Mapping[str, Any]

    def options_for(self, path: str) -> dict[str, Any]:
        return merged({"name": self.names[path]}, self.options, _call_options.get() or {})

    @contextmanager
    def uncounted(self, options: Any) -> Iterator[None]:
        """Traces a call that goes out as it is, as one from a thread pool does. Its reply and tokens are not read."""
        with ExitStack() as stack:
            if options.url in self.names and isinstance(body := options.json_data, dict):
                run = self.options_for(options.url)
                parent = run.get("parent") or get_current_run_tree()
                if isinstance(parent, RunTree) and parent.session_id:
                    stack.enter_context(
                        RunTree.begin(None, run_type="llm", inputs=body, tree_only=True, **run).ending()
                    )
                else:
                    note_untraced()
            yield


class WrappedCall:
    def __init__(
        self, caller: Caller, spec: ModelSpec, run: dict[str, Any], options: Any, body: dict[str, Any]
    ) -> None:
        self._caller, self._spec, self._body = caller, spec, body
        self._run_options: dict[str, Any] = {"parent": get_current_run_tree()} | run
        headers = dict(options.headers or {})
        self._user_wants_raw = _RAW_HEADER in headers
        self._options = options.model_copy(update={"max_retries": 0, "headers": {_RAW_HEADER: "true", **headers}})
        self._reply: dict[str, Any] = {}
        # Such a stream has no usage unless it is asked for.
        self._asks_for_usage = bool(body.get("stream")) and "messages" in body and not body.get("stream_options")

    @classmethod
    def of(cls, caller: Caller, client: Any, options: Any, recording: _Recording) -> Self | None:
        """Returns None for a request that is not a call to a model."""
        if options.url not in recording.names or not isinstance(options.json_data, dict):
            return None
        body = to_json_value({**options.json_data, **(options.extra_json or {})})
        if not isinstance(body.get("model"), str):
            return None
        if isinstance(client.api_key, str):
            register_secret(client.api_key)
        spec = _spec_for(caller, body["model"], str(client.base_url.copy_with(userinfo=b"")).rstrip("/"))
        return cls(caller, spec, recording.options_for(options.url), options, body)

    async def limited(self, send: Callable[[Any], Awaitable[Any]]) -> Any:
        async def attempt(added: dict[str, Any]) -> CallResult[Any]:
            if self._asks_for_usage:
                try:
                    return self._read(await send(self._adding(added | _WITH_USAGE)), hide_usage=True)
                except Exception as error:
                    if classify(error).status not in (400, 422) or not _ABOUT_USAGE.search(str(error)):
                        raise
                self._asks_for_usage = False
            return self._read(await send(self._adding(added)))

        with self._recorded() as call:
            try:
                result = await self._caller.call_model(self._spec, self._options.url.lstrip("/"), self._body, attempt)
            except StepError as error:
                # The SDK's own exception, which the user may be catching. A transient one has had its retries.
                original = error.__cause__
                if isinstance(original, Exception) and classify(original).kind in (ErrorKind.ITEM, ErrorKind.REJECTED):
                    raise original from None
                raise
            return self._finish(call, result)

    def unlimited(self, send: Callable[[Any], Any]) -> Any:
        """Counts the call without limiting it, for a sync client in an async function."""
        advice = "Use AsyncOpenAI there, or make the function a plain `def`."
        if self._caller.claim.manifest.budgeted:
            raise StepError(f"the budget cannot hold a sync client in an async function. {advice}")
        warn_once(f"A sync client in an async function stalls every other item, and no limit applies to it. {advice}")
        with self._recorded() as call:
            result = self._read(send(self._adding({})))
            result.cost = prices.billed(self._spec, result.usage) if result.usage else None
            self._caller.record(self._spec.model, result)
            return self.for_user(self._finish(call, result))

    def for_user(self, raw: Any) -> Any:
        return raw if self._user_wants_raw else raw.parse()

    @contextmanager
    def _recorded(self) -> Iterator[ChildCall]:
        run = RunTree.begin(self._caller, run_type="llm", inputs=self._body, **self._run_options)
        with run.ending():
            yield run.record

    def _adding(self, params: dict[str, Any]) -> Any:
        return self._options.model_copy(update={"extra_json": {**(self._options.extra_json or {}), **params} or None})

    def _read(self, raw: Any, hide_usage: bool = False) -> CallResult[Any]:
        text, headers = raw.http_response.text, raw.http_response.headers
        if hide_usage:
            raw.http_response = _without_usage_chunk(raw.http_response)
        self._reply = _join_stream(text) if self._body.get("stream") else _parse_object(text)
        return CallResult(raw, headers, read_usage(self._reply), hit_a_limit=hit_a_limit(self._reply))

    def _finish(self, call: ChildCall, result: CallResult[Any]) -> Any:
        without_vectors = {key: value for key, value in self._reply.items() if key != "data"}
        call.outputs = storable_values(without_vectors)
        result.describe(call)
        return result.value


def _spec_for(caller: Caller, model: str, endpoint: str) -> ModelSpec:
    """Returns the experiment's model of that name and endpoint, for its limits and price, or else a bare spec."""
    same_name = [spec for spec in caller.spec.models.values() if spec.model == model]
    same_endpoint = [spec for spec in same_name if (spec.base_url or "").rstrip("/") == endpoint]
    candidates = same_endpoint or [spec for spec in same_name if spec.base_url is None]
    spec = candidates[0] if candidates else ModelSpec(model=model)
    is_default = endpoint == prices.OPENAI_URL == prices.endpoint_of(spec).rstrip("/")
    return spec if same_endpoint or is_default else spec.model_copy(update={"base_url": endpoint})


def _parse_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _join_stream(text: str) -> dict[str, Any]:
    events = [_parse_object(line.removeprefix("data:")) for line in text.split("\n") if line.startswith("data:")]
    if responses := [event["response"] for event in events if isinstance(event.get("response"), dict)]:
        return dict(responses[-1])
    deltas = [choice.get("delta") or {} for event in events for choice in event.get("choices") or ()]
    message = {"role": "assistant", "content": "".join(str(delta.get("content") or "") for delta in deltas)}
    calls = _join_tool_calls(deltas)
    latest = {name: event[name] for event in events for name in ("model", "service_tier") if event.get(name)}
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
    cut_off = {"finish_reason": "length"} if any(map(hit_a_limit, events)) else {}
    return {
        "choices": [{"message": message | ({"tool_calls": calls} if calls else {}), **cut_off}],
        "usage": usage,
        **latest,
    }


def _join_tool_calls(deltas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    calls: dict[object, dict[str, Any]] = {}
    with suppress(TypeError, AttributeError):  # what cannot be recorded is still the user's to read
        for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
            blank = {"id": piece.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
            function = calls.setdefault(piece.get("index", piece.get("id")), blank)["function"]
            for name in function:
                function[name] += (piece.get("function") or {}).get(name) or ""
    return list(calls.values())


def _without_usage_chunk(response: Any) -> Any:
    """That chunk has no choices, which code that did not ask for it would trip over."""

    def is_usage(event: str) -> bool:
        chunk = _parse_object(event.strip().removeprefix("data:"))
        return bool(chunk.get("usage")) and not chunk.get("choices")

    text = "".join(event for event in re.split(r"(?<=\n\n)|(?<=\r\n\r\n)", response.text) if not is_usage(event))
    headers = {name: value for name, value in response.headers.items() if name not in _ABOUT_THE_BYTES}
    copy = type(response)(response.status_code, headers=headers, content=text.encode(), request=response.request)
    copy.elapsed = response.elapsed
    return copy


C = TypeVar("C")


@checked()
def wrap_openai(
    client: C,
    *,
    chat_name: str = "ChatOpenAI",
    completions_name: str = "OpenAI",
    tracing_extra: Mapping[str, Any] | None = None,
    **unknown: Any,
) -> C:
    """Changes the client, sync or async, and returns it.

    While it serves an item, its calls to models share the fleet's limits for that model and endpoint, are retried,
    count towards the cost and the budget, and are recorded in its trace.
    """
    sdk: Any = client
    if not all(hasattr(sdk, name) for name in ("request", "base_url", "copy", "chat")):
        raise Refused(f"wrap_openai takes a client of the openai package, not a {type(client).__name__}.")
    warn_of_unknown("wrap_openai", unknown)
    names = {"/chat/completions": chat_name, "/responses": chat_name, "/completions": completions_name}
    options = options_in(tracing_extra, "tracing_extra", ("metadata", "tags"), only_warn=True)
    if "request" not in vars(sdk):
        _wrap(sdk, _Recording(names | {"/embeddings": "OpenAIEmbeddings"}, options))
    return client


def _wrap(sdk: Any, recording: _Recording) -> Any:
    is_async = inspect.iscoroutinefunction(sdk.request)
    sdk.request, copy = (_async_request if is_async else _sync_request)(sdk, sdk.request, recording), sdk.copy
    sdk.copy = sdk.with_options = wraps(copy)(lambda **options: _wrap(copy(**options), recording))
    for resource in attrgetter(*_RESOURCES)(sdk):
        for name in ("create", "parse"):
            if hasattr(resource, name):
                setattr(resource, name, _taking_extra(getattr(resource, name), is_async))
    return sdk


def _taking_extra(method: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, langsmith_extra: Any = None, **kwargs: Any) -> Any:
        with _options_of_call(langsmith_extra):
            return method(*args, **kwargs)

    @wraps(method)
    async def call_async(*args: Any, langsmith_extra: Any = None, **kwargs: Any) -> Any:
        with _options_of_call(langsmith_extra):
            return await method(*args, **kwargs)

    return call_async if is_async else call


@contextmanager
def _options_of_call(extra: Any) -> Iterator[None]:
    token = _call_options.set(options_in(extra, "langsmith_extra", ("name", "metadata", "tags", "run_id", "parent")))
    try:
        yield
    finally:
        _call_options.reset(token)


def _sync_request(client: Any, original: Callable[..., Any], recording: _Recording) -> Callable[..., Any]:
    def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        caller = current_caller.get()
        if caller is None or (call := WrappedCall.of(caller, client, options, recording)) is None:
            with recording.uncounted(options):
                return original(cast_to, options, **kwargs)

        def send(sent: Any) -> Any:
            raw = original(cast_to, sent, **kwargs)
            raw.http_response.read()
            return raw

        with counted():
            if _running_loop() is caller.loop:  # to wait here would stop the loop that admits the call
                return call.unlimited(send)
            limited = call.limited(lambda sent: caller.resources.threads.run(partial(send, sent)))
            return call.for_user(asyncio.run_coroutine_threadsafe(limited, caller.loop).result())

    return request


def _async_request(client: Any, original: Callable[..., Awaitable[Any]], recording: _Recording) -> Callable[..., Any]:
    async def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        caller, client_loop = current_caller.get(), asyncio.get_running_loop()
        if caller is None or (call := WrappedCall.of(caller, client, options, recording)) is None:
            with recording.uncounted(options):
                return await original(cast_to, options, **kwargs)

        async def send(sent: Any) -> Any:
            raw = await original(cast_to, sent, **kwargs)
            await raw.http_response.aread()
            return raw

        with counted():
            return call.for_user(
                await _run_on(caller.loop, call.limited(lambda sent: _run_on(client_loop, send(sent))))
            )

    return request


async def _run_on(loop: asyncio.AbstractEventLoop, coroutine: Any) -> Any:
    """A sync function may run a loop of its own, to which its client then belongs."""
    if loop is asyncio.get_running_loop():
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
