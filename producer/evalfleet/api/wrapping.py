"""Sends the requests of a user's own OpenAI client through the limiter, the budget and the one retry layer."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar

from evalfleet.api.wrapped_call import WrappedCall
from evalfleet_shared.errors import Refused
from evalfleet_worker.calling.services import current

C = TypeVar("C")


def wrap_openai(client: C, *, chat_name: str = "ChatOpenAI", **ignored: Any) -> C:
    """Changes the client, sync or async, and returns it.

    While it serves an item, its calls to models share the fleet's limits for that model and endpoint, are retried,
    count towards the cost and the budget, and are recorded as `run.child_runs`.
    """
    sdk: Any = client
    if not all(hasattr(sdk, name) for name in ("request", "base_url", "copy", "chat")):
        raise Refused(f"wrap_openai takes a client of the openai package, not a {type(client).__name__}.")
    if "request" in vars(sdk):
        return client
    wrap = _async_request if inspect.iscoroutinefunction(sdk.request) else _sync_request
    sdk.request, copy = wrap(sdk, sdk.request, chat_name), sdk.copy
    sdk.copy = sdk.with_options = wraps(copy)(lambda **options: wrap_openai(copy(**options), chat_name=chat_name))
    return client


def _sync_request(client: Any, original: Callable[..., Any], chat_name: str) -> Callable[..., Any]:
    def request(cast_to: Any, options: Any, **how: Any) -> Any:
        services = current.get()
        if services is None or (call := WrappedCall.of(services, client, options, chat_name)) is None:
            return original(cast_to, options, **how)

        def send() -> Any:
            raw = original(cast_to, call.options, **how)
            raw.http_response.read()
            return raw

        if _running_loop() is services.loop:  # to wait here would stop the loop that grants the turn
            return call.unlimited(send)
        limited = call.limited(lambda: services.equipment.threads.run(send))
        return call.result(asyncio.run_coroutine_threadsafe(limited, services.loop).result())

    return request


def _async_request(client: Any, original: Callable[..., Awaitable[Any]], chat_name: str) -> Callable[..., Any]:
    async def request(cast_to: Any, options: Any, **how: Any) -> Any:
        services, own_loop = current.get(), asyncio.get_running_loop()
        if services is None or (call := WrappedCall.of(services, client, options, chat_name)) is None:
            return await original(cast_to, options, **how)

        async def send() -> Any:
            raw = await original(cast_to, call.options, **how)
            await raw.http_response.aread()
            return raw

        return call.result(await _on(services.loop, call.limited(lambda: _on(own_loop, send()))))

    return request


async def _on(loop: asyncio.AbstractEventLoop, coroutine: Any) -> Any:
    """A sync function may run a loop of its own, to which its client then belongs."""
    if loop is asyncio.get_running_loop():
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
