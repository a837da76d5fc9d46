"""What follows an experiment's end: `notify` and `keep`."""

import os

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import EvalfleetError
from evalfleet_shared.logs import log

SITE_VARIABLE = "EVALFLEET_PUBLIC_URL"
FOREGROUND_TRIES = 3


def public_url() -> str | None:
    """Where the readers of a message can reach the web pages."""
    return os.environ.get(SITE_VARIABLE, "").strip().rstrip("/") or None


def wrap_up(db: Database, experiment: Experiment) -> None:
    """For whoever drove the experiment outside `serve`. A failure is only logged: it must not hide the verdict."""
    try:
        _notify(db, experiment)
    except Exception:
        log.exception("could not notify")
    apply_keep(db, experiment)


def apply_keep(db: Database, experiment: Experiment) -> None:
    if experiment.plan.spec.keep is None:
        return
    from evalfleet_collector.analysis.retention import prune

    try:
        for removed in prune(db, experiment):
            log.info("deleted, by `keep`", deleted=removed)
    except EvalfleetError as error:
        log.warning("could not apply `keep`", cause=str(error))


def _notify(db: Database, experiment: Experiment) -> None:
    if (notify := experiment.plan.spec.notify) is None:
        return
    from evalfleet.runs import notifications, webhook
    from evalfleet_collector.store import outbox

    if fault := webhook.variable_fault(notify.url_env):
        log.warning("nobody is notified", cause=fault)
    elif notice := outbox.owe(db, experiment, notify.url_env, claimed=True):
        notifications.deliver(db, notice, public_url(), FOREGROUND_TRIES)
