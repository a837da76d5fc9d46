"""Ends waits for a server that has stopped answering, and spares those for which it is still working.

A fixed timeout cannot tell the two apart, and TCP's own timeouts never fire if a proxy acknowledges the traffic. So
once a wait has lasted a moment, a probe asks the server about it on a new connection.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

DEADLINE_SECONDS = 10.0  # with no sign that the server is working for the connection
BUSY_DEADLINE_SECONDS = 60.0  # where the server is there, but has no room for the probe
PROBE_SECONDS = 2.0
_TICK_SECONDS = 0.25


class Probe(Protocol):
    def __call__(self, abandoned: Sequence[str], on_contact: Callable[[], None]) -> Mapping[str, float] | None:
        """Ends the `abandoned` connections' transactions, and returns how long each connection has been idle, by name.

        Calls `on_contact` once it has logged in. Returns None if the server refuses it or will not say, and raises
        TimeoutError if the server does not answer.
        """


@dataclass(eq=False)
class Wait:
    name: str  # of the connection, as the server knows it
    hang_up: Callable[[], None]  # makes the waiting thread fail
    may_be_long: bool = True
    began_at: float = field(default_factory=time.monotonic)
    quiet_for: float = 0
    failure: str | None = None  # why it was ended


class Watchdog:
    """Threads may share it. Its own threads run only while there is something to watch."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._lock = probe, threading.Lock()
        self._waits: set[Wait] = set()
        self._abandoned: list[str] = []
        self._is_ticking = self._is_probing = self._is_busy = False
        self._answered_at = self._silent_until = -float("inf")

    @contextmanager
    def watching(self, wait: Wait) -> Iterator[None]:
        try:
            with self._lock:
                self._waits.add(wait)
                if not self._is_ticking:
                    threading.Thread(target=self._keep_ticking, name="evalfleet-watchdog", daemon=True).start()
                    self._is_ticking = True
            yield
        finally:
            with self._lock:
                self._waits.discard(wait)

    def known_silence(self) -> str | None:
        """Describes an outage that is going on, so that a caller can fail at once while a probe does the waiting."""
        with self._lock:
            if time.monotonic() >= self._silent_until:
                return None
            self._start_probe()
            return self._describe(DEADLINE_SECONDS)

    def record_silence(self) -> str:
        """Notes that the server has not answered a new connection, and describes that."""
        self._silent_until = time.monotonic() + DEADLINE_SECONDS + 2 * PROBE_SECONDS  # until the next probe can tell
        return self._describe(DEADLINE_SECONDS)

    def _describe(self, seconds: float) -> str:
        hint = ", or its pooler has had no free connection" if self._is_busy else ""
        return f"PostgreSQL has not answered for {seconds:g} s{hint}"

    def _keep_ticking(self) -> None:
        while self._tick():
            pass

    def _tick(self) -> bool:
        """Ticks are counted, not the clock's seconds, so that a process that was suspended blames nobody."""
        time.sleep(_TICK_SECONDS)
        with self._lock:
            for wait in list(self._waits):
                wait.quiet_for += _TICK_SECONDS
                deadline = BUSY_DEADLINE_SECONDS if wait.may_be_long and self._is_busy else DEADLINE_SECONDS
                if wait.quiet_for > deadline:
                    self._abandon(wait, deadline)
                elif wait.quiet_for > PROBE_SECONDS:
                    self._start_probe()
            self._is_ticking = bool(self._waits)
            return self._is_ticking

    def _abandon(self, wait: Wait, deadline: float) -> None:
        if self._answered_at < max(wait.began_at, time.monotonic() - deadline / 2):  # else only this connection is lost
            self.record_silence()
        if wait.may_be_long:
            self._abandoned.append(wait.name)
        wait.failure = self._describe(deadline)
        self._waits.remove(wait)
        wait.hang_up()

    def _start_probe(self) -> None:
        if not self._is_probing:
            threading.Thread(target=self._run_probe, name="evalfleet-probe", daemon=True).start()
            self._is_probing = True

    def _run_probe(self) -> None:
        abandoned, contacted = list(self._abandoned), threading.Event()

        def on_contact() -> None:
            contacted.set()
            self._is_busy = True  # until it answers

        try:
            idle_for = self._probe(abandoned, on_contact)
        except TimeoutError:
            self._is_busy = contacted.is_set()
            if time.monotonic() < self._silent_until:
                self.record_silence()
        else:
            self._record_answer(idle_for, len(abandoned))
            time.sleep(PROBE_SECONDS / 2)
        finally:
            self._is_probing = False

    def _record_answer(self, idle_for: Mapping[str, float] | None, ended: int) -> None:
        with self._lock:
            self._answered_at = self._silent_until = time.monotonic()
            self._is_busy = idle_for is None
            if idle_for is not None:
                del self._abandoned[:ended]
                for wait in self._waits:
                    wait.quiet_for = min(wait.quiet_for, idle_for.get(wait.name, wait.quiet_for))
