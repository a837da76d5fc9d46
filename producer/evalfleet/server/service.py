"""All that `serve` does in the background: it schedules, drives and notifies."""

import threading
import time
from collections.abc import Callable
from functools import partial

from evalfleet.runs.control import GRACE_SECONDS
from evalfleet.runs.notifications import deliver_next
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import ScheduledFile
from evalfleet.server.scheduler import Scheduler
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_shared.logs import log

TURN_SECONDS = 0.5
SECONDS_AFTER_ERROR = 5
STORE_SECONDS = 10  # longer than the pause after one failed turn


class BackgroundLoop(threading.Thread):
    """A thread that outlives any error, and can say that it is stuck. `timeout` is the longest a turn may take."""

    def __init__(self, name: str, turn: Callable[[], object], timeout: float, stopping: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self._turn, self._timeout, self._stopping = turn, timeout, stopping
        self._turned_at = time.monotonic()

    def health_problem(self) -> str | None:
        silence = time.monotonic() - self._turned_at
        return f"{self.name} has been stuck for {silence:.0f} s" if silence > self._timeout else None

    def run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = SECONDS_AFTER_ERROR
            try:
                self._turn()
                pause = TURN_SECONDS
            except StoreUnavailable as error:
                log.warning("waiting for the store", loop=self.name, cause=str(error))
            except Exception:
                log.exception("a turn failed", loop=self.name)
            self._turned_at = time.monotonic()


class StoreCheck:
    """Knows whether the store answers, so that a health check need not wait for it."""

    def __init__(self, db: Database) -> None:
        self._db, self._answered_at = db, time.monotonic()

    def turn(self) -> None:
        self._db.ping()
        self._answered_at = time.monotonic()

    def health_problem(self) -> str | None:
        """The error is left to the log: it may name hosts and users, and the health check needs no token."""
        silence = time.monotonic() - self._answered_at
        return f"the store has not answered for {silence:.0f} s" if silence > STORE_SECONDS else None


TURN_TIMEOUT = 180  # above the store's own timeouts, so that waiting for it is not being stuck
PREPARING_TIMEOUT = 1800  # a turn may read and store a whole dataset
SHUTDOWN_SECONDS = 10  # beyond the grace, to store what came back and release the leases


class Service:
    def __init__(self, runner: Runner, files: list[ScheduledFile], site: str | None) -> None:
        self.stopping, self.grace = threading.Event(), float(GRACE_SECONDS)
        self._files, self._supervisor = files, Supervisor(runner)
        self._store_check = StoreCheck(runner.db)
        self._loops = [
            BackgroundLoop("the store's check", self._store_check.turn, TURN_TIMEOUT, self.stopping),
            BackgroundLoop("the supervisor", self._supervisor.turn, TURN_TIMEOUT, self.stopping),
            BackgroundLoop("the notifier", partial(deliver_next, runner.db, site), TURN_TIMEOUT, self.stopping),
        ]
        for file in files:
            turn = Scheduler(runner, file, self._supervisor.make_way).turn
            self._loops.append(BackgroundLoop("a schedule", turn, PREPARING_TIMEOUT, self.stopping))

    def scheduled_names(self) -> list[str]:
        return [file.loaded.spec.name for file in self._files if file.loaded.spec.schedule]

    def health_problem(self) -> str | None:
        """Returns why it cannot do its work, if anything."""
        return self._store_check.health_problem() or self.liveness_problem()

    def liveness_problem(self) -> str | None:
        """Returns what is stuck, if anything. Being idle, short of quota or cut off from Redis or the store is not."""
        return next(
            filter(None, [self._supervisor.health_problem(), *(loop.health_problem() for loop in self._loops)]), None
        )

    def start(self) -> None:
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        """Hands every experiment back. `grace` may be lowered meanwhile. What is left behind is taken over."""
        self.stopping.set()
        began = time.monotonic()
        while any(loop.is_alive() for loop in self._loops) or not self._supervisor.idle:
            if time.monotonic() - began > self.grace + SHUTDOWN_SECONDS:
                return
            self._supervisor.hand_back(self.grace)
            time.sleep(0.05)
