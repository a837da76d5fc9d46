"""Gets an experiment's lease, and keeps it for as long as the driver lives."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalfleet.runs.control import Control
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.stops import Stop, StopReason

RENEW_SECONDS = 1


def this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _holder_is_dead(experiment: Experiment) -> bool:
    """This is known only of a process on this machine. If it is wrong, the epoch still fences the holder out."""
    host, _, pid = (experiment.lease_owner or "").rpartition(":")
    if host != socket.gethostname() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def try_lease(db: Database, experiment: Experiment) -> Lease | None:
    return Lease.take(db, experiment, this_process(), _holder_is_dead(experiment))


def wait_for_lease(db: Database, experiment: Experiment) -> Lease:
    """Waits out a dead driver's lease. Refuses as soon as the holder shows that it is alive."""
    first = experiment = experiments.refreshed(db, experiment)
    while (lease := try_lease(db, experiment)) is None:
        time.sleep(0.25)
        experiment = experiments.refreshed(db, experiment)
        if experiment.leased and experiment.lease_until != first.lease_until:
            fix = "Watch it with `evalfleet status`, or stop it with `evalfleet cancel`."
            raise Refused(Problem(f"{experiment.id} is already being run, by {experiment.lease_owner}.", fix))
    return lease


@contextmanager
def renewing(lease: Lease, control: Control) -> Iterator[None]:
    """Renews the lease in a thread of its own, so that a slow summary or a stalled Redis does not cost the lease."""
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            try:
                with suppress(StoreUnavailable):
                    if lease.renew_with_note(control.note):
                        control.stop(Stop(StopReason.CANCELLED))
            except LeaseLost as error:
                return control.stop(Stop(StopReason.LEASE_LOST, cause=error), grace=0)
        return None

    thread = threading.Thread(target=renew, name="evalfleet-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
