"""Caches figures that take a pass over every item, and computes them outside the request's thread."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

T = TypeVar("T")

_MAX_ENTRIES = 32
_MAX_THREADS = 2
_COOLDOWN = 10  # times the computation's duration, so that watching a run barely slows its driver


class Pending(Exception):
    """The figures are still being computed."""


@dataclass
class _Entry:
    version: Hashable
    previous: Future[Any] | None
    result: Future[Any] = field(default_factory=Future)
    fresh_until: float = 0
    reported: bool = False  # a failure is cached until it has been raised to a caller


class Cache:
    """A thread-safe cache, in which callers that ask for the same figures share one computation."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock, self._slots = threading.Lock(), threading.Semaphore(_MAX_THREADS)

    def get(
        self,
        key: Hashable,
        version: Hashable,
        compute: Callable[[], T],
        changing: bool = False,
        timeout: float | None = None,
    ) -> T:
        """While its source is `changing`, a recent version will do. Raises Pending after `timeout` seconds."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or _is_outdated(entry, version, changing):
                usable = entry is not None and entry.result.done() and not entry.result.exception()
                entry = _Entry(version, entry.result if entry and usable and changing else None)
                threading.Thread(
                    target=self._compute, args=(entry, compute), name="evalfleet-figures", daemon=True
                ).start()
            self._entries[key] = entry
            if len(self._entries) > _MAX_ENTRIES:
                self._entries.popitem(last=False)
        if wait([entry.result], timeout).done:
            entry.reported = True
            return cast(T, entry.result.result())
        if entry.previous is None:
            raise Pending
        return cast(T, entry.previous.result())

    def _compute(self, entry: _Entry, compute: Callable[[], object]) -> None:
        with self._slots:
            started = time.monotonic()
            try:
                value = compute()
            except Exception as error:
                entry.result.set_exception(error)
            else:
                entry.fresh_until = time.monotonic() + _COOLDOWN * (time.monotonic() - started)
                entry.result.set_result(value)


def _is_outdated(entry: _Entry, version: Hashable, changing: bool) -> bool:
    if entry.reported and entry.result.exception():
        return True
    fresh = not entry.result.done() or time.monotonic() < entry.fresh_until
    return entry.version != version and not (changing and fresh)
