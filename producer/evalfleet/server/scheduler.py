"""Queues one experiment for each slot of a file's schedule."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from evalfleet.config import cron
from evalfleet.runs import ids, launch, notifications
from evalfleet.runs.runner import Runner
from evalfleet.server.scheduled_file import ScheduledFile
from evalfleet.server.supervisor import is_servable
from evalfleet_collector.present import slack
from evalfleet_collector.present.documents import webhook
from evalfleet_collector.store import experiments, matrices, schedules
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.schedules import Cursor
from evalfleet_shared.errors import Refused
from evalfleet_shared.logs import log
from evalfleet_shared.secrets import redact
from evalfleet_shared.spec.experiment import ScheduleSpec

LATE_SECONDS = 30  # a slot that has waited for this long is reported, which is before the next can replace it
_SHORTEST_DAY = 23 * 3600


def slot_id(name: str, due: float) -> str:
    """The id is the same on every copy of `serve`, and differs for names that differ only in what an id cannot hold."""
    stem = ids.id_stem(name)
    if stem != name:
        stem = f"{stem or 'experiment'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return f"{stem}-{datetime.fromtimestamp(due, UTC):%Y%m%dT%H%MZ}"


class _ClaimLost(Exception):
    """This copy of `serve` was slow, and another has settled the slot."""


class Scheduler:
    """`make_way` is asked to pause an experiment that holds a slot up, and returns whether it will."""

    def __init__(
        self, runner: Runner, file: ScheduledFile, make_way: Callable[[Experiment], bool] = lambda _: False
    ) -> None:
        self._runner, self._db, self._file, self._make_way = runner, runner.db, file, make_way
        self._reported: str | None = None
        self._registered: tuple[str, str] | None = None

    def turn(self) -> None:
        self._file.refresh()
        if (schedule := self._file.loaded.spec.schedule) is None:
            return
        cursor = self._cursor(self._file.loaded.spec.name, schedule)
        if cursor.starting:
            if cursor.claim_has_lapsed and schedules.reclaim(self._db, cursor):
                self._start(cursor.name, cursor.starting)
            return
        if (due := cron.latest_slot(schedule, cursor.taken_until, cursor.now)) is None:
            return
        if predecessors := self._predecessors(cursor.name):
            if staying := [each for each in predecessors if not self._make_way(each)]:
                self._report_if_late(staying[-1], cursor, next(cron.slots_after(schedule, cursor.taken_until)), due)
        elif schedules.claim(self._db, cursor, due, experiment_id := slot_id(cursor.name, due)):
            self._start(cursor.name, experiment_id)

    def _cursor(self, name: str, schedule: ScheduleSpec) -> Cursor:
        # Only on a change here: else, during a rollout, old and new copies would keep resetting each other.
        if (wanted := (name, " ".join([*schedule.cron.split(), schedule.timezone]))) != self._registered:
            schedules.register(self._db, *wanted)
        [cursor] = schedules.cursors(self._db, name)
        if wanted != self._registered:
            self._registered = wanted
            upcoming = datetime.fromtimestamp(next(cron.slots_after(schedule, cursor.now)), UTC)
            log.info("scheduled", name=name, schedule=wanted[1], next=upcoming.isoformat())
        return cursor

    def _predecessors(self, name: str) -> list[Experiment]:
        unfinished = [*experiments.queued_or_running(self._db, name), *matrices.queued_or_running(self._db, name)]
        return [experiment for experiment in unfinished if experiment.leased or is_servable(experiment)]

    def _report_if_late(self, predecessor: Experiment, cursor: Cursor, first_due: float, due: float) -> None:
        """Reports once for each run that holds slots up, and again for each further day's worth that it holds."""
        key = f"late:{predecessor.key}:{(due - first_due) // _SHORTEST_DAY:.0f}"
        if cursor.now - first_due < LATE_SECONDS or key == self._reported:
            return
        [current] = schedules.cursors(self._db, cursor.name)
        if current.taken_until == cursor.taken_until:  # else another copy has just started this very slot
            text = webhook.late_slot(predecessor, first_due, due)
            notifications.alert(self._db, self._file.loaded.spec.notify, key, text)
            self._reported = key

    def _start(self, name: str, experiment_id: str) -> None:
        failure = None
        try:
            if not self._is_stored(experiment_id):
                self._store(name, experiment_id)
        except StoreUnavailable:
            raise  # the claim lapses, and the slot is tried again
        except Refused as refusal:
            failure = redact(str(refusal))
        except Exception as error:
            log.exception("preparing failed in a way that it should not", experiment=experiment_id)
            failure = f"evalfleet failed with {type(error).__name__}. The log of `serve` has more."
        if failure is None or self._is_stored(experiment_id):  # by another copy, if not by this one
            return schedules.settle(self._db, name, experiment_id)
        log.error("cannot start", experiment=experiment_id, cause=failure)
        notify = self._file.loaded.spec.notify
        notification = (notify.url_env, slack.message(webhook.start_failure(name, failure))) if notify else None
        return schedules.settle(self._db, name, experiment_id, failure, notification)

    def _store(self, name: str, experiment_id: str) -> None:
        loaded = self._file.current()

        def check_claim() -> None:
            [cursor] = schedules.cursors(self._db, name)
            if cursor.starting != experiment_id:
                raise _ClaimLost

        with loaded.locating(), suppress(_ClaimLost):
            launch.submit(self._runner, loaded.request(), experiment_id, before_storing=check_claim)
            log.info("queued", experiment=experiment_id)

    def _is_stored(self, experiment_id: str) -> bool:
        return ids.is_taken(self._db, experiment_id)
