"""Drives each experiment that is queued or whose driver died, in a thread of its own."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from evalfleet.runs.aftermath import apply_keep
from evalfleet.runs.control import Control, Progress
from evalfleet.runs.leases import try_lease
from evalfleet.runs.runner import drive
from evalfleet_collector.store import experiments, outbox, tables
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import EvalfleetError
from evalfleet_shared.fleet.messages import Manifest
from evalfleet_shared.logs import log
from evalfleet_shared.secrets import redact
from evalfleet_worker.runtime.readiness import obstacles
from evalfleet_worker.user_code import LIVE_MODULE, UserCode

MAX_AT_ONCE = 32
MAX_DRIVERS = 20  # else a run that kills its process would kill each new one for ever
STUCK_SECONDS = 600  # a driver tells its progress several times a second, but not while it makes the summary
UNFINISHED = tables.experiments.c.status.in_(["queued", "running"])


def is_servable(experiment: Experiment) -> bool:
    """False if it needs live Python objects, which die with their process, or was planned by a later release."""
    try:
        return not any(path.startswith(f"{LIVE_MODULE}:") for path in experiment.plan.functions)
    except ValidationError:
        return False


@dataclass
class _Drive:
    lease: Lease
    was_abandoned: bool
    control: Control = field(default_factory=Control)
    pulse: float = field(default_factory=time.monotonic)

    def hear(self, _: Progress) -> None:
        self.pulse = time.monotonic()


class Dispatcher:
    def __init__(self, db: Database, redis_url: str | None) -> None:
        self._db, self._redis_url = db, redis_url
        self._drives: dict[int, _Drive] = {}

    @property
    def idle(self) -> bool:
        return not self._drives

    def turn(self) -> None:
        others = experiments.where(self._db, UNFINISHED, tables.experiments.c.pk.not_in(list(self._drives)))
        for experiment in sorted(filter(is_servable, others), key=lambda one: (-one.plan.spec.priority, one.pk)):
            if len(self._drives) < MAX_AT_ONCE and (lease := try_lease(self._db, experiment)):
                self._drives[experiment.pk] = started = _Drive(lease, was_abandoned=experiment.status == "running")
                log.info("taking over" if started.was_abandoned else "driving", experiment=experiment.id)
                threading.Thread(target=self._run, args=[started], name="evalfleet-driver", daemon=True).start()

    def hand_back(self, grace: float) -> None:
        """Leaves every experiment queued, for another copy or the next start."""
        for started in list(self._drives.values()):
            started.control.stop("queued", None, grace)

    def trouble(self) -> str | None:
        stuck = any(time.monotonic() - started.pulse > STUCK_SECONDS for started in list(self._drives.values()))
        return "an experiment's driver is stuck" if stuck else None

    def _run(self, started: _Drive) -> None:
        experiment = started.lease.experiment
        try:
            self._drive(started)
        except EvalfleetError as error:
            log.warning("stopped driving", experiment=experiment.id, cause=str(error))
        except Exception:
            log.exception("the driver failed", experiment=experiment.id)
        finally:
            del self._drives[experiment.pk]

    def _drive(self, started: _Drive) -> None:
        lease, plan = started.lease, started.lease.experiment.plan
        if plan.spec.notify:
            outbox.owe(self._db, lease.experiment, plan.spec.notify.url_env)
        if reason := self._obstacle(started):
            # Paused, it shows why, and is not picked up again.
            log.warning("cannot run", experiment=lease.experiment.id, reason=reason)
            lease.release("paused", redact(f"`serve` cannot run it. {reason}"))
            return
        started.control.on_progress = started.hear
        summary = drive(lease, self._redis_url, started.control)
        verdict = summary.gate.verdict if summary.gate else None
        log.info(summary.status, experiment=summary.id, verdict=verdict, reason=summary.reason)
        apply_keep(self._db, lease.experiment)

    def _obstacle(self, started: _Drive) -> str:
        experiment = started.lease.experiment
        if started.was_abandoned and experiment.lease_epoch > MAX_DRIVERS:
            return f"It has had {experiment.lease_epoch - 1} drivers, and the last died: it may be what kills them."
        if self._redis_url:  # keys and code are the workers' to have
            return ""
        manifest = Manifest(experiment=experiment.id, plan=experiment.plan)
        return " ".join(map(str, obstacles(manifest, UserCode(Path(experiment.plan.code_dir)))))
