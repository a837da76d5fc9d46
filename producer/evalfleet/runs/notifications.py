"""Delivers the outbox's messages, and tries again for about a day."""

import os
import time
from dataclasses import replace

from evalfleet.runs import webhook
from evalfleet_collector.present import slack
from evalfleet_collector.store import experiments, outbox
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.outbox import Notification
from evalfleet_shared.logs import log

MAX_ATTEMPTS = 105
FOREGROUND_ATTEMPTS = 3
SITE_VARIABLE = "EVALFLEET_PUBLIC_URL"


def public_url() -> str | None:
    """Returns where the readers of a message can reach the web pages."""
    return os.environ.get(SITE_VARIABLE, "").strip().rstrip("/") or None


def send_now(db: Database, experiment: Experiment, url_env: str) -> None:
    """Reports how a run ended, where no `serve` drove it. What cannot be delivered stays in the outbox."""
    if error := webhook.variable_error(url_env):
        log.warning("nobody is notified", cause=error)
    elif notification := outbox.owe(db, experiment, url_env, claimed=True):
        deliver(db, notification, public_url(), FOREGROUND_ATTEMPTS)


def wait_after(attempts: int, failure: webhook.Failure) -> float | None:
    """Returns the seconds until the next attempt, or None to give up."""
    if failure.final or attempts >= MAX_ATTEMPTS:
        return None
    return max(failure.retry_after, min(2.0**attempts, webhook.MAX_WAIT))


def deliver_next(db: Database, site: str | None) -> None:
    if notification := outbox.claim_next(db):
        deliver(db, notification, site)


def deliver(db: Database, notification: Notification, site: str | None, tries: int = 1) -> None:
    """The caller holds the notification's claim. `site` is where the web pages are, for a link."""
    if (body := notification.body or _compose(db, notification, site)) is None:
        return outbox.drop(db, notification)
    attempts = notification.attempts
    while failure := webhook.post(notification.url_env, body):
        attempts += 1
        if (wait := wait_after(attempts, failure)) is None:
            log.error("giving up on a webhook", variable=notification.url_env, cause=failure.cause, message=body)
            return outbox.drop(db, notification)
        if attempts >= tries or wait > webhook.TIMEOUT:
            log.warning("a webhook failed; `serve` will try again", variable=notification.url_env, cause=failure.cause)
            return outbox.postpone(db, replace(notification, body=body, attempts=attempts), wait)
        time.sleep(wait)
    log.info("notified", variable=notification.url_env)
    return outbox.drop(db, notification)


def _compose(db: Database, notification: Notification, site: str | None) -> str | None:
    """Returns None if the experiment was cancelled, deleted or handed back: its next driver sends the message."""
    experiment = experiments.by_pk(db, notification.experiment)
    if (
        experiment
        and experiment.status in ("completed", "paused")
        and experiment.lease_epoch == notification.lease_epoch
    ):
        return slack.ending_message(db, experiment, site)
    return None
