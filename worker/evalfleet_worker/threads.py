"""Runs users' functions, sync or async, so that one which hangs or exits harms nothing else."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

THREAD_NAME = "evalfleet-function"
_IDLE_SECONDS = 10

Job = Callable[[], Any]


def _safe_exception(error: BaseException) -> BaseException:
    """Wraps the exceptions that would stop the event loop, or that a future cannot carry."""
    if not isinstance(error, SystemExit | KeyboardInterrupt | StopIteration):
        return error
    return RuntimeError(repr(error)).with_traceback(error.__traceback__)


def _run_to_the_end(function: Callable[[], Any]) -> Any:
    """A generator's work is done as it is read, which must not be left to the event loop."""
    result = function()
    return list(result) if inspect.isgenerator(result) else result


class Threads:
    """A pool of daemon threads. The standard pool would block the process's exit for one that hangs."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._abandoned: tuple[threading.Event, ...] = ()  # replaced, never changed, since another thread reads it

    @property
    def abandoned(self) -> int:
        """The number of threads that still run a function which nobody waits for."""
        return sum(not ended.is_set() for ended in self._abandoned)

    async def run(self, function: Job, wrap: Callable[[Job], Job] = lambda job: job) -> Any:
        """`wrap` is applied to the work that is about to be handed to a thread, if there is any."""
        try:
            if inspect.iscoroutinefunction(function):
                result = function()
            else:
                result = await self._in_thread(wrap(partial(_run_to_the_end, function)))
            if inspect.isawaitable(result):
                result = await result
            while inspect.iscoroutine(result):  # `return client.create(...)`, with the `await` forgotten
                result = await result
            return result
        except (SystemExit, KeyboardInterrupt) as error:
            raise _safe_exception(error) from error

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        loop, context, ended = asyncio.get_running_loop(), contextvars.copy_context(), threading.Event()
        future = loop.create_future()

        def job() -> None:
            resolve: Callable[[Any], None]
            try:
                resolve, outcome = future.set_result, context.run(function)
            except BaseException as error:
                resolve, outcome = future.set_exception, _safe_exception(error)
            ended.set()
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(lambda: None if future.done() else resolve(outcome))

        self._jobs.put(job)
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True).start()
        try:
            return await future
        except asyncio.CancelledError:
            self._abandoned = (*(each for each in self._abandoned if not each.is_set()), ended)
            raise

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
                self._idle.release()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
