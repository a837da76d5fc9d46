"""The loops that make up `serve`. Each has a thread, outlives any error, and can say that it is stuck."""

import threading
import time
from collections.abc import Callable

from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_shared.logs import log

TURN_SECONDS = 0.5
SECONDS_AFTER_ERROR = 5


class Chore(threading.Thread):
    """`patience` is the longest that a sound turn can take."""

    def __init__(self, name: str, turn: Callable[[], object], patience: float, stopping: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self._turn, self._patience, self._stopping = turn, patience, stopping
        self._pulse = time.monotonic()

    def trouble(self) -> str | None:
        silence = time.monotonic() - self._pulse
        return f"{self.name} has been stuck for {silence:.0f} s" if silence > self._patience else None

    def run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = SECONDS_AFTER_ERROR
            try:
                self._turn()
                pause = TURN_SECONDS
            except StoreUnavailable as error:
                log.warning("waiting for the store", chore=self.name, cause=str(error))
            except Exception:
                log.exception("a turn failed", chore=self.name)
            self._pulse = time.monotonic()
