"""Measures one call of a user's function: the CPU that it used, and the time in which it was only queued."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

_BLOCKING_SECONDS = 0.02  # off the CPU in one step of a coroutine; a shorter time may be a wait for the GIL
_NEGLIGIBLE_SECONDS = 0.001
_MAX_THREADS = 1024
_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")

current_timing: ContextVar["Timing | None"] = ContextVar("evalfleet_timing", default=None)


def waited_for_a_core() -> float:
    """Returns how long this thread has been ready to run while the machine ran others. Only Linux says."""
    try:
        return int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9
    except OSError:
        return 0


class Timing:
    """The call is queued until it starts, on its way to a thread and back, while it lacks a core, and once it ends."""

    def __init__(self, is_light: bool) -> None:
        self._is_light = is_light
        self.thread_cpu = self.loop_cpu = 0.0
        self.blocked = 0.0  # how long it held the event loop without using the CPU
        self.is_complete = False  # it ended by itself, so the figures are those of a whole call
        self._lock = threading.Lock()
        self._queued = 0.0
        self._queued_since: float | None = time.monotonic()
        self._handed_over = False

    @property
    def queued(self) -> float:
        with self._lock:
            return self._queued + (0 if self._queued_since is None else time.monotonic() - self._queued_since)

    @property
    def load(self) -> float:
        """The seconds for which it kept others from running."""
        return self.thread_cpu + self.loop_cpu + self.blocked

    def of(self, call: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """Returns the call's own coroutine, measured."""
        return _Measured(call, self._own_step)

    def in_thread(self, job: Callable[[], Any]) -> Callable[[], Any]:
        """Returns the job, measured. It is to be handed to a thread at once."""

        def measured() -> Any:
            core_wait = self._core_wait()
            began = self._mark(queued=False)
            try:
                return self.count_cpu(job)
            finally:
                off_cpu = self._mark(queued=True) - began - self.thread_cpu
                self._add_queued(min(self._core_wait() - core_wait, off_cpu))

        self._handed_over = True
        self._mark(queued=True)
        return measured

    def count_cpu(self, job: Callable[[], Any]) -> Any:
        began = time.thread_time()
        try:
            return job()
        finally:
            self.thread_cpu += time.thread_time() - began

    def count_step(self, step: Callable[[], Any], is_own: bool = False) -> Any:
        """Counts a step of the call's own coroutine, or of a task that it started, which may run beside others."""
        core_wait = self._core_wait()
        if is_own:
            self._mark(queued=False)
        began, cpu_before = time.monotonic(), time.thread_time()
        self._handed_over = False
        try:
            return step()
        finally:
            self.loop_cpu += (cpu := time.thread_time() - cpu_before)
            if (off_cpu := time.monotonic() - began - cpu) > _NEGLIGIBLE_SECONDS and not self._handed_over:
                core_wait = min(self._core_wait() - core_wait, off_cpu)
                self._add_queued(core_wait if is_own else 0)
                self.blocked += off_cpu - core_wait if off_cpu - core_wait > _BLOCKING_SECONDS else 0

    def _own_step(self, step: Callable[[], Any]) -> Any:
        try:
            return self.count_step(step, is_own=True)
        except BaseException as ending:  # StopIteration included
            self.is_complete = not isinstance(ending, asyncio.CancelledError)
            self._mark(queued=True)
            raise

    def _core_wait(self) -> float:
        return 0 if self._is_light else waited_for_a_core()  # the reading would slow a light call

    def _add_queued(self, seconds: float) -> None:
        with self._lock:
            self._queued += max(0, seconds)

    def _mark(self, queued: bool) -> float:
        with self._lock:
            now = time.monotonic()
            if self._queued_since is not None:
                self._queued += now - self._queued_since
            self._queued_since = now if queued else None
            return now


class _Measured(Coroutine[Any, Any, Any]):
    """Passes each step of a coroutine through `measure`, and otherwise stands for that coroutine."""

    def __init__(self, inner: Any, measure: Callable[[Callable[[], Any]], Any]) -> None:
        self._inner, self._measure = inner, measure

    def send(self, value: Any) -> Any:
        return self._measure(partial(self._inner.send, value))

    def throw(self, *error: Any) -> Any:
        return self._measure(partial(self._inner.throw, *error))

    def close(self) -> None:
        self._inner.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._inner.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # anyio, for one, inspects a task's coroutine


class Executor(ThreadPoolExecutor):
    """Stands behind `asyncio.to_thread`. The default one has so few threads that calls would queue for them."""

    def __init__(self) -> None:
        super().__init__(_MAX_THREADS, thread_name_prefix="asyncio")

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        job, timing = partial(function, *args, **kwargs), current_timing.get()
        return super().submit(partial(timing.count_cpu, job) if timing else job)


def new_event_loop(executor: Executor | None = None) -> asyncio.AbstractEventLoop:
    """Returns a loop on which the tasks and the threads that a call starts are measured with it."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(executor or Executor())
    loop.set_task_factory(_new_task)
    return loop


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
    if (timing := current_timing.get()) and asyncio.iscoroutine(coroutine) and not isinstance(coroutine, _Measured):
        coroutine = _Measured(coroutine, timing.count_step)
    return asyncio.Task(coroutine, loop=loop, **options)
