"""Delivers the outbox's messages, and tries again for about a day."""

import time
from dataclasses import replace

from evalfleet.runs import webhook
from evalfleet_collector.present import slack
from evalfleet_collector.store import experiments, outbox, tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.outbox import Notification
from evalfleet_shared.logs import log

MAX_ATTEMPTS = 105


def wait_after(attempts: int, failure: webhook.Failure) -> float | None:
    """The seconds until the next attempt, or None to give up."""
    if failure.final or attempts >= MAX_ATTEMPTS:
        return None
    return max(failure.retry_after, min(2.0**attempts, webhook.MAX_WAIT))


def deliver_next(db: Database, site: str | None) -> None:
    if notice := outbox.claim_next(db):
        deliver(db, notice, site)


def deliver(db: Database, notice: Notification, site: str | None, tries: int = 1) -> None:
    """The caller holds the notice's claim. `site` is where the web pages are, for a link."""
    if (body := notice.body or _compose(db, notice, site)) is None:
        return outbox.drop(db, notice)
    attempts = notice.attempts
    while failure := webhook.post(notice.url_env, body):
        attempts += 1
        if (wait := wait_after(attempts, failure)) is None:
            log.error("giving up on a webhook", variable=notice.url_env, cause=failure.cause, message=body)
            return outbox.drop(db, notice)
        if attempts >= tries or wait > webhook.TIMEOUT:
            log.warning("a webhook failed; `serve` will try again", variable=notice.url_env, cause=failure.cause)
            return outbox.postpone(db, replace(notice, body=body, attempts=attempts), wait)
        time.sleep(wait)
    log.info("notified", variable=notice.url_env)
    return outbox.drop(db, notice)


def _compose(db: Database, notice: Notification, site: str | None) -> str | None:
    """None if the experiment was cancelled, deleted or handed on: its next driver owes a message of its own."""
    column = tables.experiments.c
    ended = column.status.in_(["completed", "paused"]) & (column.lease_epoch == notice.lease_epoch)
    found = experiments.where(db, column.pk == notice.experiment, ended)
    return slack.of_ending(db, found[0], site) if found else None
