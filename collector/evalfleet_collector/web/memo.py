"""Keeps figures that take a pass over every item, and works them out away from the request that asks."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

T = TypeVar("T")

_KEPT = 32
_AT_ONCE = 2
_REST = 10  # times the work's own duration, so that watching a run takes little from driving it


class Pending(Exception):
    """The figures are still being worked out."""


@dataclass
class _Entry:
    version: Hashable
    earlier: Future[Any] | None
    result: Future[Any] = field(default_factory=Future)
    rests_until: float = 0
    told: bool = False  # a failure is kept until someone has heard of it


class Memo:
    """Safe to share between threads. Those who ask for the same figures share one computation."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock, self._turns = threading.Lock(), threading.Semaphore(_AT_ONCE)

    def get(
        self,
        key: Hashable,
        version: Hashable,
        work: Callable[[], T],
        moving: bool = False,
        patience: float | None = None,
    ) -> T:
        """While its source is `moving`, a recent version will do. Raises Pending once `patience` seconds are up."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or _is_outdated(entry, version, moving):
                usable = entry is not None and entry.result.done() and not entry.result.exception()
                entry = _Entry(version, entry.result if entry and usable and moving else None)
                threading.Thread(
                    target=self._work_out, args=(entry, work), name="evalfleet-figures", daemon=True
                ).start()
            self._entries[key] = entry
            if len(self._entries) > _KEPT:
                self._entries.popitem(last=False)
        if wait([entry.result], patience).done:
            entry.told = True
            return cast(T, entry.result.result())
        if entry.earlier is None:
            raise Pending
        return cast(T, entry.earlier.result())

    def _work_out(self, entry: _Entry, work: Callable[[], object]) -> None:
        with self._turns:
            started = time.monotonic()
            try:
                found = work()
            except Exception as error:
                entry.result.set_exception(error)
            else:
                entry.rests_until = time.monotonic() + _REST * (time.monotonic() - started)
                entry.result.set_result(found)


def _is_outdated(entry: _Entry, version: Hashable, moving: bool) -> bool:
    if entry.told and entry.result.exception():
        return True
    resting = not entry.result.done() or time.monotonic() < entry.rests_until
    return entry.version != version and not (moving and resting)
