"""Ends the child processes of a call that is given up, where they are certainly that call's alone.

That a call started a process is not enough, since the first call often starts a server or a pool for all the others.
It must also be waiting for the process to end, or be inside the `with` block that will end it. To learn that, the
standard library's methods that start and await processes are wrapped, when a user's function first runs.
"""

import asyncio
import atexit
import inspect
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any
from weakref import WeakValueDictionary

from evalfleet_shared.logs import log
from evalfleet_shared.once import once
from evalfleet_worker.execution import processes

_MAY_BE_SUSPENDED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

current_children: ContextVar["Children | None"] = ContextVar("evalfleet_children", default=None)


class _Local(threading.local):
    job: "_Job | None" = None
    pool: object = None  # the one that is starting its workers


_local = _Local()
_calls: WeakValueDictionary[int, "Children"] = WeakValueDictionary()  # by id, those that have started a process
_unfinished: set["_Job"] = set()  # given up, and still running


@dataclass(eq=False)
class _Child:
    pid: int
    handle: Any  # a Popen or a multiprocessing Process
    owner: object  # the handle, or the pool that it works for
    is_late: bool  # started after the call was given up, perhaps to clean up
    ended: bool = False

    @property
    def is_running(self) -> bool:
        if self.ended or getattr(self.handle, "returncode", None) is not None:
            return False
        return processes.is_descendant(self.pid)


@dataclass(eq=False)
class _Job:
    """A call's work in one thread."""

    call: "Children"
    is_running: bool = False
    given_up: bool = False
    awaited: list[_Child] = field(default_factory=list)
    entered: list[object] = field(default_factory=list)  # by `with`, whose end is also that of their processes

    def run(self, function: Callable[[], Any]) -> Any:
        self.is_running, _local.job = True, self
        token = current_children.set(self.call)
        try:
            return function()
        finally:
            current_children.reset(token)
            self.is_running, self.entered, _local.job = False, [], None
            _unfinished.discard(self)
            self.call.jobs.discard(self)  # which spares the garbage collector a cycle

    def give_up(self) -> None:
        self.given_up = True
        if self.is_running:
            _unfinished.add(self)
        self.call.end(self.own())

    def own(self) -> list[_Child]:
        return [child for child in self.call.started if child in self.awaited or child.owner in self.entered]


class Children:
    """The processes of one call."""

    def __init__(self, function: str, timeout: float) -> None:
        _install()
        self.function, self.timeout = function, timeout
        self.started: list[_Child] = []
        self.given_up = self.is_being_cancelled = False
        self.jobs: set[_Job] = set()
        self._began = time.time()

    def in_thread(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Returns the function, to be run in a thread as a part of the call."""
        self.jobs.add(job := _Job(self))
        return partial(job.run, function)

    def give_up(self, cancelled: asyncio.Future[Any]) -> None:
        """Ends what its threads await. What its tasks await is ended as they are cancelled with it."""
        self.given_up = self.is_being_cancelled = True
        cancelled.add_done_callback(lambda _: setattr(self, "is_being_cancelled", False))
        for job in list(self.jobs):
            job.give_up()

    def end(self, children: list[_Child]) -> None:
        if running := [child for child in children if child.is_running]:
            for child in running:
                child.ended = True
            pools = {child.owner for child in running if isinstance(child.owner, Pool)}  # they replace dead workers
            processes.end([child.pid for child in running], [pool.terminate for pool in pools])

    async def warn_of_survivors(self) -> bool:
        """Returns whether a process that the call is known to have started is left running."""
        for _ in range(10):  # its tasks are being cancelled, and its thread may go on to await the next process
            if any(child.is_running for child in self.started):
                await asyncio.sleep(0.03)
        if left := [child.pid for child in self.started if child.is_running]:
            what = "was given up, and processes that it started are left running, since other calls may use them"
            log.warning(f"{self.function} {what}", pids=left)
        calls = [reference() for reference in _calls.valuerefs()]  # a copy, since other threads add to them
        known = {child.pid for call in calls if call for child in call.started}
        if strays := processes.started_since(self._began, known):
            what = "was given up, and processes that it may have started are left running"
            log.warning(f"{self.function} {what}", pids=strays)
        return bool(left)

    def note(self, handle: Any) -> None:
        self.started.append(_Child(handle.pid, handle, _local.pool or handle, is_late=self.given_up))
        _calls[id(self)] = self

    def child(self, pid: int | None) -> _Child | None:
        return next((child for child in reversed(self.started) if child.pid == pid), None)


@once
def _install() -> None:
    methods: tuple[tuple[type, list[str], Callable[..., Any]], ...] = (
        (subprocess.Popen, ["__init__"], _starting),
        (BaseProcess, ["start"], _starting),
        (Pool, ["__init__"], _starting_workers),
        (ProcessPoolExecutor, ["submit"], _starting_workers),
        (subprocess.Popen, ["wait"], _waiting),
        (subprocess.Popen, ["communicate"], partial(_waiting, may_be_a_check=False)),
        (BaseProcess, ["join"], _waiting),
        *((kind, ["__enter__"], _entering) for kind in (subprocess.Popen, Pool, ProcessPoolExecutor)),
        (asyncio.subprocess.Process, ["wait", "communicate"], _awaiting),
        (asyncio.BaseEventLoop, ["run_in_executor"], _delegating),
    )
    for owner, names, wrap in methods:
        for name in names:
            if inspect.isroutine(original := getattr(owner, name, None)):  # a test may have mocked it
                setattr(owner, name, wraps(original)(wrap(original)))
    atexit.register(_end_unfinished, os.getpid())


def _starting(start: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(process: Any, *args: Any, **kwargs: Any) -> None:
        start(process, *args, **kwargs)
        if call := current_children.get():
            call.note(process)

    return wrapper


def _starting_workers(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        _local.pool = pool
        try:
            return method(pool, *args, **kwargs)
        finally:
            _local.pool = None

    return wrapper


def _entering(enter: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(owner: object) -> Any:
        if (job := _local.job) and (caller := getattr(inspect.currentframe(), "f_back", None)):
            # A block may outlast the call if a generator holds it, or code that calls `__enter__`, such as ExitStack.
            code = caller.f_code
            if not (code.co_flags & _MAY_BE_SUSPENDED or "__enter__" in code.co_names):
                job.entered.append(owner)
        return enter(owner)

    return wrapper


def _waiting(wait: Callable[..., Any], may_be_a_check: bool = True) -> Callable[..., Any]:
    def wrapper(process: Any, *args: Any, **kwargs: Any) -> Any:
        job, timeout = _local.job, kwargs.get("timeout", args[0] if args else None)
        # A short wait is also how a program checks that its server has not died at the start.
        if job is None or (may_be_a_check and timeout is not None and timeout < job.call.timeout):
            return wait(process, *args, **kwargs)
        with _awaited(job, job.call.child(process.pid)):
            return wait(process, *args, **kwargs)

    return wrapper


def _awaiting(wait: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(process: asyncio.subprocess.Process, *args: Any, **kwargs: Any) -> Any:
        call = current_children.get()
        child = call.child(process.pid) if call else None
        try:
            with _awaited(_local.job, child):  # a sync function may run a loop of its own
                return await wait(process, *args, **kwargs)
        except asyncio.CancelledError:  # a task that watches over a server is not cancelled with the call
            if call and child and call.is_being_cancelled:
                call.end([child])
            raise

    return wrapper


def _delegating(run_in_executor: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(loop: asyncio.AbstractEventLoop, executor: Any, func: Callable[..., Any], *args: Any) -> Any:
        call = current_children.get()
        if call is None or not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            return run_in_executor(loop, executor, func, *args)
        job = _Job(call)
        future = run_in_executor(loop, executor, job.run, partial(func, *args))
        future.add_done_callback(lambda _: job.give_up() if future.cancelled() and call.is_being_cancelled else None)
        return future

    return wrapper


@contextmanager
def _awaited(job: _Job | None, child: _Child | None) -> Iterator[None]:
    """A thread that was given up runs on. A process that it starts afterwards gets a timeout of its own."""
    if job is None or child is None:
        yield
        return
    job.awaited.append(child)
    timer = None
    if job.given_up and child.is_late:
        timer = threading.Timer(job.call.timeout, job.call.end, [[child]])
        timer.daemon = True
        with suppress(RuntimeError):  # the interpreter is exiting
            timer.start()
    elif job.given_up:
        job.call.end([child])
    try:
        yield
    finally:
        job.awaited.remove(child)
        if timer:
            timer.cancel()


def _end_unfinished(pid: int) -> None:
    """Gives what is cleaning up a moment, since the threads that would end it die with the interpreter."""
    if os.getpid() != pid:  # a fork
        return
    deadline = time.monotonic() + processes.GRACE_SECONDS
    while _pending() and time.monotonic() < deadline:
        time.sleep(0.05)
    for job in list(_unfinished):
        job.call.end(job.own())
    processes.finish()


def _pending() -> bool:
    return any(child.is_running for job in list(_unfinished) for child in job.own())
