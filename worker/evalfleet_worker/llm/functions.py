"""Runs users' functions for one step, with a timeout and with retries after transient errors."""

import asyncio
import contextvars
import random
import time
from collections.abc import Callable, Collection
from functools import partial
from types import AsyncGeneratorType, CoroutineType
from typing import Any, NoReturn, TypeVar

from evalfleet_shared.records.answers import ChildCall
from evalfleet_worker.errors import FunctionError, StepError
from evalfleet_worker.execution.admission import Turn
from evalfleet_worker.execution.children import Children, current_children
from evalfleet_worker.execution.contention import Contention
from evalfleet_worker.execution.timing import Timing, current_timing
from evalfleet_worker.images import rewind_readers
from evalfleet_worker.llm import retry
from evalfleet_worker.llm.caller import Caller, current_caller
from evalfleet_worker.llm.meter import current_parent
from evalfleet_worker.llm.uncounted import Watch, watching
from evalfleet_worker.user_code import name_of
from evalfleet_worker.user_code.tracebacks import trace_of

T = TypeVar("T")

_UNFINISHED = (CoroutineType, AsyncGeneratorType, asyncio.Future)
_CONTAINERS = (dict, list, tuple)
_MAX_EXTENSION_SECONDS = 60


class FunctionRunner:
    def __init__(self, caller: Caller, paths: Collection[str]) -> None:
        self._caller, self._paths, self.images = caller, paths, caller.claim.images
        self.queued = 0.0  # the seconds that its calls took to reach a thread or the event loop, and to come back
        self.suspected_delay = 0.0  # an estimate of their waits for the CPU once they had begun

    @property
    def contention(self) -> Contention:
        return self._caller.resources.admission.contention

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
        retries, call = 0, partial(function, *self.images.inlined(args), **self.images.inlined(kwargs))
        while True:
            try:
                return self.images.referenced(await self._attempt(call, timeout))
            except Exception as error:
                failure = retry.classify(error, is_model=False)
                action, delay = retry.after_function(failure, retries, caller.spec.retries, random.random())
                if action is not retry.Action.RETRY:
                    raise self._failure(error) from error
            retries += 1
            caller.meter.root = None  # what a failed attempt set on its run is no part of the answer
            rewind_readers(call)
            with caller.meter.waiting():
                await caller.claim.sleep(delay)

    async def run_once(self, function: Callable[[], Any], timeout: float, within: ChildCall | None = None) -> Any:
        """Makes one attempt, even if the item is being handed back. Raises FunctionError or Interrupted.

        The calls that the function traces are nested in `within`.
        """
        token = current_parent.set(within)
        try:
            return await self._attempt(function, timeout)
        except Exception as error:
            raise self._failure(error) from error
        finally:
            current_parent.reset(token)

    def add_to_trace(self, call: ChildCall) -> None:
        """Takes a tool's call as it begins, so that it is kept even if the step goes on to fail."""
        self._caller.meter.add_call(call, is_own=True)

    async def run_apart(self, function: Callable[[], Any], timeout: float) -> Any:
        """Like `run_once`, but the function's time, tokens and calls are not among the step's own."""
        caller = self._caller
        own = Caller(caller.resources, caller.code, caller.claim, caller.role)
        own.has_begun = caller.has_begun
        with caller.meter.waiting():
            return await FunctionRunner(own, self._paths).run_once(function, timeout)

    def halt(self, reason: str) -> NoReturn:
        """Pauses the experiment, because a function cannot be called for any item."""
        self._caller.claim.halt(reason)

    def _failure(self, error: Exception) -> FunctionError:
        return FunctionError(error, trace_of(error, self._caller.code.folders, self._paths))

    async def _attempt(self, function: Callable[[], Any], timeout: float) -> Any:
        await self._caller.occupy_slot()
        try:
            return await self._run_in_slot(function, timeout)
        finally:
            self._caller.vacate_slot()

    async def _run_in_slot(self, function: Callable[[], Any], timeout: float) -> Any:
        admission, turn = self._caller.resources.admission, await self._take_turn(function)
        mark, timing = admission.contention.mark(), Timing(turn.profile.is_light)
        try:
            return await self._call(function, timeout, timing, turn)
        finally:
            admission.release(turn, timing, time.monotonic() - mark.at - timing.queued)
            self.queued += timing.queued
            self.suspected_delay += admission.contention.delay_since(mark, timing)

    async def _take_turn(self, function: Callable[[], Any]) -> Turn:
        """Waits for the CPU. A turn that comes while calls are suspended is given back, and asked for again later."""
        caller, admission = self._caller, self._caller.resources.admission
        while True:
            turn = admission.request((caller.claim.key, _identity(function)))
            if not turn.granted:
                return turn
            try:
                with caller.meter.waiting():
                    await (turn.granted if caller.has_begun else caller.claim.wait(turn.granted))
            except BaseException:
                admission.release(turn)
                raise
            if not caller.resources.slots.is_suspended:
                return turn
            admission.release(turn)
            await caller.occupy_slot()  # which it has, so this waits only for the end of the suspension
            caller.vacate_slot()

    async def _call(self, function: Callable[[], Any], timeout: float, timing: Timing, turn: Turn) -> Any:
        caller, name = self._caller, name_of(function)
        caller.has_begun, children = True, Children(name, timeout)

        def start() -> asyncio.Future[Any]:
            current_caller.set(caller)
            current_timing.set(timing)
            current_children.set(children)
            call = caller.resources.threads.run(function, lambda job: timing.in_thread(children.in_thread(job)))
            return asyncio.ensure_future(timing.of(call))

        with watching(watch := Watch(name, caller)):
            running = contextvars.copy_context().run(start)
        try:
            await self._wait(running, timeout, timing, turn)
        finally:
            watch.caller = None
            caller.meter.has_untraced_threads |= watch.missed_calls
            if watch.reached_out:
                caller.record_uncounted(watch.function)
            if given_up := running.cancel():
                children.give_up(running)
                has_survivors = await children.warn_of_survivors()
        if given_up:
            left = ", and a process that it started was left running" if has_survivors else ""
            raise StepError(f"timed out after {timeout:g} s{left}")
        if running.cancelled():
            raise StepError("the function raised CancelledError")
        _check_awaited(result := running.result())
        return result

    async def _wait(self, running: asyncio.Future[Any], timeout: float, timing: Timing, turn: Turn) -> None:
        """Returns when the call has ended, or has had its time. Waits for quota or for the CPU are not its time."""
        meter, contention = self._caller.meter, self._caller.resources.admission.contention
        start, waited_before = contention.mark(), meter.waited
        while not running.done():
            now = contention.mark()
            # Each of its peers may have taken as much of the CPU as it has had itself.
            crowded = min(now.crowded - start.crowded, turn.peers * timeout, _MAX_EXTENSION_SECONDS)
            used = now.at - start.at - (meter.waited - waited_before) - timing.queued - crowded
            if used >= timeout:
                return
            await asyncio.wait([running], timeout=timeout - used)


def _identity(function: object) -> object:
    while isinstance(function, partial):
        function = function.func
    return name_of(function), getattr(function, "__code__", None)


def _check_awaited(value: object, depth: int = 3) -> None:
    """The description of a coroutine would otherwise be scored as if it were what the coroutine gives."""
    if isinstance(value, _UNFINISHED):
        fix = "Join what it yields" if isinstance(value, AsyncGeneratorType) else "Await it"
        raise StepError(f"the function's result holds an unfinished {type(value).__name__}. {fix}")
    if depth and isinstance(value, _CONTAINERS):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_awaited(inner, depth - 1)
