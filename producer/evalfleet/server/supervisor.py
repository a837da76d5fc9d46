"""Drives each experiment that is queued or whose driver died, in a thread of its own."""

import threading
import time
from dataclasses import dataclass, field

from pydantic import ValidationError

from evalfleet.runs import notifications
from evalfleet.runs.control import Control, Progress
from evalfleet.runs.leases import try_lease
from evalfleet.runs.runner import Runner
from evalfleet.runs.turns import variants_at_once
from evalfleet_collector.present.documents import webhook
from evalfleet_collector.store import experiments
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import EvalfleetError
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.secrets import redact
from evalfleet_worker.user_code import LIVE_MODULE

MAX_AT_ONCE = 32
MAX_DRIVERS = 20  # else a run that kills its process would kill each new one for ever
STUCK_SECONDS = 600  # a driver reports its progress several times a second, but not while it makes the summary


def is_servable(experiment: Experiment) -> bool:
    """It is not if it needs live Python objects, which die with their process, or a later release planned it."""
    try:
        return not any(path.startswith(f"{LIVE_MODULE}:") for path in experiment.plan.functions)
    except ValidationError:
        return False


@dataclass
class _Run:
    lease: Lease
    was_abandoned: bool
    control: Control = field(default_factory=Control)
    progressed_at: float = field(default_factory=time.monotonic)
    stranded_at: int | None = None  # the items done, while it has had no worker for longer than `patience`
    reported_at: int | None = None  # the same, when that was last reported

    def note_progress(self, progress: Progress) -> None:
        self.progressed_at = time.monotonic()
        is_stranded = progress.seconds_without_worker > self.lease.experiment.plan.spec.patience
        self.stranded_at = progress.done if is_stranded else None


class Supervisor:
    def __init__(self, runner: Runner) -> None:
        self._db, self._runner = runner.db, runner
        self._runs: dict[int, _Run] = {}

    @property
    def idle(self) -> bool:
        return not self._runs

    def turn(self) -> None:
        self._report_stranded()
        others = experiments.queued_or_running(self._db, excluding=list(self._runs))
        for experiment in sorted(filter(is_servable, others), key=lambda one: (-one.plan.spec.priority, one.pk)):
            if self._has_room_for(experiment) and (lease := try_lease(self._db, experiment)):
                self._runs[experiment.pk] = started = _Run(lease, was_abandoned=experiment.status == "running")
                log.info("taking over" if started.was_abandoned else "driving", experiment=experiment.id)
                threading.Thread(target=self._run, args=[started], name="evalfleet-driver", daemon=True).start()

    def make_way(self, experiment: Experiment) -> bool:
        """Pauses the experiment if it is driven here and is known to lack workers. Returns whether it does."""
        started = self._runs.get(experiment.pk)
        if started is None or started.stranded_at is None or started.stranded_at != started.reported_at:
            return False
        started.control.stop(Stop(StopReason.NO_WORKER))
        return True

    def hand_back(self, grace: float) -> None:
        """Leaves every experiment queued, for another copy or the next start."""
        for started in list(self._runs.values()):
            started.control.stop(Stop(StopReason.HANDED_BACK), grace)

    def health_problem(self) -> str | None:
        stuck = any(time.monotonic() - started.progressed_at > STUCK_SECONDS for started in list(self._runs.values()))
        return "an experiment's driver is stuck" if stuck else None

    def _has_room_for(self, experiment: Experiment) -> bool:
        """A variant that would only wait for its turn must not keep other experiments out."""
        driven = [started.lease.experiment for started in list(self._runs.values())]
        siblings = sum(each.matrix_pk == experiment.matrix_pk for each in driven) if experiment.matrix_pk else 0
        return len(driven) < MAX_AT_ONCE and (not siblings or siblings < variants_at_once(experiment.plan))

    def _report_stranded(self) -> None:
        """Such a run is not paused: its demand makes an autoscaler start workers, and it goes on when they come."""
        for started in list(self._runs.values()):
            if (done := started.stranded_at) is not None and done != started.reported_at:
                experiment = started.lease.experiment
                key = f"no-worker:{experiment.key}:{done}"
                notifications.alert(self._db, experiment.plan.spec.notify, key, webhook.no_worker(experiment, done))
                started.reported_at = done

    def _run(self, started: _Run) -> None:
        experiment = started.lease.experiment
        try:
            self._drive(started)
        except EvalfleetError as error:
            log.warning("stopped driving", experiment=experiment.id, cause=str(error))
        except Exception:
            log.exception("the driver failed", experiment=experiment.id)
        finally:
            del self._runs[experiment.pk]

    def _drive(self, started: _Run) -> None:
        lease, runner = started.lease, self._runner
        runner.enqueue_notification(lease)
        if reason := self._obstacle(started):
            # Paused, it shows why, and is not picked up again.
            log.warning("cannot run", experiment=lease.experiment.id, reason=reason)
            lease.stop(Stop(StopReason.CANNOT_SERVE, cause=redact(reason)))
            return
        started.control.on_progress = started.note_progress
        summary = runner.run(lease, started.control).summary
        verdict = summary.gate.verdict if summary.gate else None
        log.info(summary.status, experiment=summary.id, verdict=verdict, reason=summary.reason)
        if summary.gate and summary.gate.skipped:
            log.warning("every rule of the gate was skipped, so nothing was checked", experiment=summary.id)

    def _obstacle(self, started: _Run) -> str:
        experiment = started.lease.experiment
        if started.was_abandoned and experiment.lease_epoch > MAX_DRIVERS:
            return f"It has had {experiment.lease_epoch - 1} drivers, and the last died: it may be what kills them."
        return " ".join(map(str, self._runner.obstacles(experiment)))
