"""Notices a user's function that reaches outside the process by its own means, since that may cost money.

Python's audit events tell only of new connections, and clients keep theirs open. So the standard library's methods that
send data or start a process are wrapped, when a user's function first runs. The wrappers only take note, and
tell a thread pool's job which call it is a part of.
"""

import inspect
import os
import socket
import ssl
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from evalfleet_shared.once import once
from evalfleet_worker.llm.meter import current_parent
from evalfleet_worker.threads import THREAD_NAME

if TYPE_CHECKING:
    from evalfleet_worker.llm.caller import Caller

_WAYS_OUT = (
    (socket.socket, ("send", "sendall", "sendmsg")),
    (ssl.SSLSocket, ("send", "write")),
    (ssl.SSLObject, ("write",)),
    (subprocess.Popen, ("__init__",)),
    (BaseProcess, ("start",)),
    (os, ("system",)),
)
_NATIVE_CLIENTS = ("grpc", "pycurl", "curl_cffi")  # they send unseen, so once one is loaded any call may have
_WAKE_UP = b"\0"  # what asyncio sends to its own loop

# A thread does not inherit the context, and may go on to serve later calls too. So what it sends counts against every
# call, running at that time, of the function that started it.
_starters: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()
_sent_by_threads: Counter[str] = Counter()
_traced_by_threads: Counter[str] = Counter()


class Watch:
    """Watches one call of a user's function."""

    def __init__(self, function: str, caller: "Caller | None" = None) -> None:
        self.function, self.sent = function, False
        self.caller = caller  # until the call ends
        self._sent_before, self._traced_before = _sent_by_threads.get(function), _traced_by_threads.get(function)

    @property
    def missed_calls(self) -> bool:
        """A thread of the function's made a call that would have been traced, had its item been known."""
        return _traced_by_threads.get(self.function) != self._traced_before

    @property
    def reached_out(self) -> bool:
        sent = self.sent or _sent_by_threads.get(self.function) != self._sent_before
        return sent or not sys.modules.keys().isdisjoint(_NATIVE_CLIENTS)


_IGNORED = Watch("")
_current: ContextVar[Watch | None] = ContextVar("evalfleet_watch", default=None)


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Tells the watch of what the block, and any task that it starts, sends."""
    _install()
    token = _current.set(watch)
    try:
        yield
    finally:
        _current.reset(token)


def counted() -> AbstractContextManager[None]:
    """Marks a block whose calls are metered, so that no watch is told of them."""
    return watching(_IGNORED)


def watched_caller() -> "Caller | None":
    """Returns the caller of the running function that this code works for, even from a thread pool."""
    watch = _current.get()
    return watch.caller if watch else None


def note_untraced() -> None:
    """Notes a traced call that belongs to no item, if its thread was started by a user's function."""
    if _current.get() is None and (function := _starters.get(threading.current_thread())):
        _traced_by_threads[function] += 1


@once
def _install() -> None:
    for owner, names in _WAYS_OUT:
        for name in names:
            if inspect.isroutine(original := getattr(owner, name, None)):  # a platform may lack it, or a test mock it
                setattr(owner, name, _preceded_by(_note_traffic, original))
    os.system.__module__ = "os"  # where pickle is to find the wrapper
    threading.Thread.start = _preceded_by(_note_thread, threading.Thread.start)  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = _passing_on_the_watch(ThreadPoolExecutor.submit)  # type: ignore[method-assign]


def _preceded_by(note: Callable[[tuple[Any, ...]], None], original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        note(args)
        return original(*args, **kwargs)

    return wrapper


def _passing_on_the_watch(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    """A pool's threads may be older than the function, as are those behind `loop.run_in_executor`."""

    @wraps(submit)
    def wrapper(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        watch = _current.get()
        return submit(pool, partial(_call_watched, watch, current_parent.get(), job) if watch else job, *args, **kwargs)

    return wrapper


def _call_watched(watch: Watch, parent: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current_parent.set(parent)
    try:
        with watching(watch):
            return job(*args, **kwargs)
    finally:
        current_parent.reset(token)


def _note_traffic(args: tuple[Any, ...]) -> None:
    if len(args) == 2 and type(args[1]) is bytes and args[1] == _WAKE_UP:
        return
    if watch := _current.get():
        watch.sent = True
    elif _starters and (function := _starters.get(threading.current_thread())):
        _sent_by_threads[function] += 1


def _note_thread(args: tuple[Any, ...]) -> None:
    watch = _current.get()
    function = watch.function if watch else _starters.get(threading.current_thread())
    if function and args[0].name != THREAD_NAME:
        _starters[args[0]] = function
