"""All that `serve` does in the background: it schedules, drives and notifies."""

import threading
import time
from functools import partial

from evalfleet.runs.control import GRACE_SECONDS
from evalfleet.runs.notifications import deliver_next
from evalfleet.server.chores import Chore
from evalfleet.server.dispatcher import Dispatcher
from evalfleet.server.scheduled_file import ScheduledFile
from evalfleet.server.scheduler import Scheduler
from evalfleet_collector.store.database import Database

PATIENCE = 180  # above the store's own timeouts, so that waiting for it is not being stuck
PREPARING_PATIENCE = 1800  # a turn may read and store a whole dataset
LEAVING_SECONDS = 10  # beyond the grace, to store what came back and release the leases


class Service:
    def __init__(self, db: Database, redis_url: str | None, files: list[ScheduledFile], site: str | None) -> None:
        self.stopping, self.grace = threading.Event(), float(GRACE_SECONDS)
        self._files, self._dispatcher = files, Dispatcher(db, redis_url)
        self._chores = [
            Chore("the dispatcher", self._dispatcher.turn, PATIENCE, self.stopping),
            Chore("the notifier", partial(deliver_next, db, site), PATIENCE, self.stopping),
        ]
        for file in files:
            turn = Scheduler(db, file, embedded=not redis_url).turn
            self._chores.append(Chore("a schedule", turn, PREPARING_PATIENCE, self.stopping))

    def scheduled_names(self) -> list[str]:
        return [file.loaded.spec.name for file in self._files if file.loaded.spec.schedule]

    def trouble(self) -> str | None:
        """What is stuck, if anything. Being idle, short of quota or cut off from Redis or the store is not."""
        return next(filter(None, [self._dispatcher.trouble(), *(chore.trouble() for chore in self._chores)]), None)

    def start(self) -> None:
        for chore in self._chores:
            chore.start()

    def stop(self) -> None:
        """Hands every experiment back. `grace` may be lowered meanwhile. What is left behind is taken over."""
        self.stopping.set()
        began = time.monotonic()
        while any(chore.is_alive() for chore in self._chores) or not self._dispatcher.idle:
            if time.monotonic() - began > self.grace + LEAVING_SECONDS:
                return
            self._dispatcher.hand_back(self.grace)
            time.sleep(0.05)
