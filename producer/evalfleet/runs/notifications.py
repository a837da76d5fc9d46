"""Posts the outbox's messages to webhooks, and retries for about a day. A URL is a secret, so no error quotes it."""

import json
import os
import time
import urllib.request
from dataclasses import dataclass, replace
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from evalfleet_collector.present import slack
from evalfleet_collector.present.documents import webhook
from evalfleet_collector.present.text import plain
from evalfleet_collector.store import experiments, outbox
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.outbox import Notification
from evalfleet_shared.errors import Problem
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import StopReason
from evalfleet_shared.secrets import register_secret
from evalfleet_shared.spec.experiment import NotifySpec

TIMEOUT = 10
MAX_WAIT = 900


@dataclass(frozen=True)
class Failure:
    cause: str
    final: bool = False
    retry_after: float = 0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect turns the POST into a GET, whose success would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _url(variable: str) -> str:
    return register_secret(os.environ.get(variable, "").strip())


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return has_place and parts.scheme in ("http", "https") and url.isascii() and url.isprintable() and " " not in url


def variable_error(variable: str) -> str | None:
    if not (url := _url(variable)):
        return f"{variable} is not set"
    return None if is_web_address(url) else f"{variable} should hold an http:// or https:// URL, with no user name"


def notify_problems(notify: NotifySpec | None) -> list[Problem]:
    if notify and (error := variable_error(notify.url_env)):
        return [Problem(f"{error}.", "Export the webhook's URL, or put it in .env.", key=("notify", "url_env"))]
    return []


def post(variable: str, text: str) -> Failure | None:
    """Uses urllib, since httpx2 logs each URL that it calls."""
    if cause := variable_error(variable):
        return Failure(cause)
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "evalfleet"}
    opener = urllib.request.build_opener(_NoRedirects)
    try:
        opener.open(urllib.request.Request(_url(variable), body, headers), timeout=TIMEOUT).close()
    except HTTPError as error:
        with error:
            transient, hint = error.code >= 500 or error.code in (408, 429), error.headers.get("Retry-After", "")
        wait = min(float(hint), MAX_WAIT) if hint.isdecimal() else 0
        return Failure(f"it answered {error.code}", final=not transient, retry_after=wait)
    except (OSError, HTTPException, ValueError) as error:
        return Failure(f"it could not be reached ({type(getattr(error, 'reason', error)).__name__})")
    return None


MAX_ATTEMPTS = 105
FOREGROUND_ATTEMPTS = 3
SITE_VARIABLE = "EVALFLEET_PUBLIC_URL"


def public_url() -> str | None:
    """Returns where the readers of a message can reach the web pages."""
    return os.environ.get(SITE_VARIABLE, "").strip().rstrip("/") or None


def send_now(db: Database, experiment: Experiment, url_env: str) -> None:
    """Reports how a run ended, where no `serve` drove it. What cannot be delivered stays in the outbox."""
    if error := variable_error(url_env):
        log.warning("nobody is notified", cause=error)
    elif notification := outbox.enqueue(db, experiment, url_env, claimed=True):
        deliver(db, notification, public_url(), FOREGROUND_ATTEMPTS)


def alert(db: Database, notify: NotifySpec | None, key: str, text: webhook.WebhookText) -> None:
    """Logs that something needs a person, and queues that for the webhook, which gets it once for each key."""
    if notify:
        outbox.enqueue_alert(db, key, notify.url_env, slack.message(text))
    headline, *details = map(plain, text.lines)
    log.warning(headline, details=" ".join(details))


def wait_after(attempts: int, failure: Failure) -> float | None:
    """Returns the seconds until the next attempt, or None to give up."""
    if failure.final or attempts >= MAX_ATTEMPTS:
        return None
    return max(failure.retry_after, min(2.0**attempts, MAX_WAIT))


def deliver_next(db: Database, site: str | None) -> None:
    if notification := outbox.claim_next(db):
        deliver(db, notification, site)


def deliver(db: Database, notification: Notification, site: str | None, tries: int = 1) -> None:
    """The caller holds the notification's claim. `site` is where the web pages are, for a link."""
    if (body := notification.body or _compose(db, notification, site)) is None:
        return outbox.drop(db, notification)
    attempts = notification.attempts
    while failure := post(notification.url_env, body):
        attempts += 1
        if (wait := wait_after(attempts, failure)) is None:
            log.error("giving up on a webhook", variable=notification.url_env, cause=failure.cause, message=body)
            return outbox.drop(db, notification)
        if attempts >= tries or wait > TIMEOUT:
            log.warning("a webhook failed; `serve` will try again", variable=notification.url_env, cause=failure.cause)
            return outbox.postpone(db, replace(notification, body=body, attempts=attempts), wait)
        time.sleep(wait)
    log.info("notified", variable=notification.url_env)
    return outbox.drop(db, notification)


def _compose(db: Database, notification: Notification, site: str | None) -> str | None:
    """Returns None if the experiment was cancelled, deleted or handed back: its next driver sends the message.

    One that was paused for want of a worker has had its message.
    """
    experiment = experiments.by_pk(db, notification.experiment)
    if (
        experiment
        and experiment.status in ("completed", "paused")
        and experiment.stop_reason != StopReason.NO_WORKER
        and experiment.lease_epoch == notification.lease_epoch
    ):
        return slack.message(webhook.ending(db, experiment, site))
    return None
