"""Runs users' functions for one step, with a timeout and with retries after transient errors."""

import asyncio
import random
import time
from collections.abc import Callable, Container
from functools import partial
from types import AsyncGeneratorType, CoroutineType
from typing import Any, NoReturn, TypeVar

from evalfleet_worker.errors import FunctionError, StepError
from evalfleet_worker.llm import retry
from evalfleet_worker.llm.caller import Caller, current_caller
from evalfleet_worker.llm.uncounted import Watch, watching
from evalfleet_worker.user_code import name_of

T = TypeVar("T")

_UNFINISHED = (CoroutineType, AsyncGeneratorType, asyncio.Future)
_CONTAINERS = (dict, list, tuple)


class FunctionRunner:
    def __init__(self, caller: Caller, paths: Container[str]) -> None:
        self._caller, self._paths = caller, paths

    def load(self, path: str) -> Callable[..., Any]:
        """Loads only what the step declared, since no other function is checked before the experiment starts."""
        if path not in self._paths:
            raise LookupError(f"{path} is not among the functions that this step declares")
        return self._caller.code.function(path)

    def inspected(self, path: str, read: Callable[[Callable[..., Any]], T]) -> T:
        """Returns what `read` makes of a function that has been loaded."""
        return self._caller.code.inspected(path, read)

    async def run(self, function: Callable[..., Any], timeout: float, /, *args: Any, **kwargs: Any) -> Any:
        """Returns the function's result. Raises FunctionError or Interrupted."""
        caller = self._caller
        if not caller.has_begun:
            caller.claim.check()
        retries = 0
        while True:
            try:
                return await self._attempt(partial(function, *args, **kwargs), timeout)
            except Exception as error:
                failure = retry.classify(error, is_model=False)
                action, delay = retry.after_function(failure, retries, caller.spec.retries, random.random())
                if action is not retry.Action.RETRY:
                    raise FunctionError(error) from error
            retries += 1
            with caller.meter.waiting():
                await caller.claim.sleep(delay)

    async def run_once(self, function: Callable[[], Any], timeout: float) -> Any:
        """Makes one attempt, even if the item is being handed back. Raises FunctionError or Interrupted."""
        try:
            return await self._attempt(function, timeout)
        except Exception as error:
            raise FunctionError(error) from error

    def halt(self, reason: str) -> NoReturn:
        """Pauses the experiment, because a function cannot be called for any item."""
        self._caller.claim.halt(reason)

    async def _attempt(self, function: Callable[[], Any], timeout: float) -> Any:
        await self._caller.occupy_slot()
        try:
            return await self._run_in_slot(function, timeout)
        finally:
            self._caller.vacate_slot()

    async def _run_in_slot(self, function: Callable[[], Any], timeout: float) -> Any:
        caller, meter = self._caller, self._caller.meter
        caller.has_begun = True
        token = current_caller.set(caller)
        with watching(watch := Watch(name_of(function))):
            running = asyncio.ensure_future(caller.resources.threads.run(function))
        current_caller.reset(token)
        deadline = time.monotonic() - meter.waited + timeout
        try:
            while not running.done():
                if (remaining := deadline + meter.waited - time.monotonic()) <= 0:
                    raise StepError(f"timed out after {timeout:g} s")
                await asyncio.wait([running], timeout=remaining)
        finally:
            running.cancel()
            if watch.reached_out:
                caller.record_uncounted(watch.function)
        if running.cancelled():
            raise StepError("the function raised CancelledError")
        _check_awaited(result := running.result())
        return result


def _check_awaited(value: object, depth: int = 3) -> None:
    """The description of a coroutine would otherwise be scored as if it were what the coroutine gives."""
    if isinstance(value, _UNFINISHED):
        fix = "Join what it yields" if isinstance(value, AsyncGeneratorType) else "Await it"
        raise StepError(f"the function's result holds an unfinished {type(value).__name__}. {fix}")
    if depth and isinstance(value, _CONTAINERS):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_awaited(inner, depth - 1)
