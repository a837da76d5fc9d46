"""Queues one experiment for each slot of a file's schedule."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime

from evalfleet.config import cron
from evalfleet.plans.prepare import EvaluationRequest
from evalfleet.runs.runner import Runner, id_stem
from evalfleet.server.scheduled_file import ScheduledFile
from evalfleet.server.supervisor import is_servable
from evalfleet_collector.present import slack
from evalfleet_collector.present.documents import webhook
from evalfleet_collector.store import experiments, schedules
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.schedules import Cursor
from evalfleet_shared.errors import Refused
from evalfleet_shared.logs import log
from evalfleet_shared.secrets import redact
from evalfleet_shared.spec.experiment import ScheduleSpec


def slot_id(name: str, due: float) -> str:
    """The id is the same on every copy of `serve`, and differs for names that differ only in what an id cannot hold."""
    stem = id_stem(name)
    if stem != name:
        stem = f"{stem or 'experiment'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return f"{stem}-{datetime.fromtimestamp(due, UTC):%Y%m%dT%H%MZ}"


class _ClaimLost(Exception):
    """This copy of `serve` was slow, and another has settled the slot."""


class Scheduler:
    def __init__(self, runner: Runner, file: ScheduledFile) -> None:
        self._runner, self._db, self._file = runner, runner.db, file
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
        due = cron.latest_slot(schedule, cursor.taken_until, cursor.now)
        if due is not None and not self._predecessor_runs(cursor.name):
            experiment_id = slot_id(cursor.name, due)
            if schedules.claim(self._db, cursor, due, experiment_id):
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

    def _predecessor_runs(self, name: str) -> bool:
        unfinished = experiments.queued_or_running(self._db, name)
        return any(experiment.leased or is_servable(experiment) for experiment in unfinished)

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
        if self._file.refusal:
            raise Refused(*self._file.refusal.problems)
        loaded = self._file.loaded

        def check_claim() -> None:
            [cursor] = schedules.cursors(self._db, name)
            if cursor.starting != experiment_id:
                raise _ClaimLost

        with loaded.locating(), suppress(_ClaimLost):
            request = EvaluationRequest(spec=loaded.spec, folder=loaded.folder)
            self._runner.submit(request, experiment_id, before_storing=check_claim)
            log.info("queued", experiment=experiment_id)

    def _is_stored(self, experiment_id: str) -> bool:
        return experiments.by_id(self._db, experiment_id) is not None
