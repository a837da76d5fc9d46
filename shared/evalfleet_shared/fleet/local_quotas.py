"""The limiter for one process: the script that Redis runs, in an embedded Lua."""

import threading
import time
from collections.abc import Callable
from typing import Any

from lupa.lua51 import LuaRuntime

from evalfleet_shared.fleet import keys
from evalfleet_shared.quotas import Ask, Grant, QuotaState


class LocalQuotas:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._lua = LuaRuntime(unpack_returned_tuples=True)
        self._exchange, self._describe = self._lua.execute(keys.lua("quota") + "\nreturn exchange, describe")
        self._states: dict[str, Any] = {}

    def exchange(self, quota: str, ask: Ask) -> Grant:
        with self._lock:
            if quota not in self._states:
                self._states[quota] = self._lua.table()
            answer = self._exchange(self._states[quota], self._clock(), self._lua.table_from(ask, recursive=True))
            grant: Any = dict(answer.items())
            grant["delays"] = list(grant["delays"].values())
            return grant  # type: ignore[no-any-return]

    def describe(self, quotas: list[str]) -> dict[str, QuotaState]:
        with self._lock:
            known = [name for name in quotas if name in self._states]
            return {
                n: QuotaState(name=n, **dict(self._describe(self._states[n], self._clock()).items())) for n in known
            }
