"""Waits out a failure of the store before or after the driver's loop, as that loop does itself."""

import time
from collections.abc import Callable
from typing import TypeVar

from evalfleet.runs.control import Control
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason

T = TypeVar("T")

_RETRY_SECONDS = 0.5


def patiently(action: Callable[[], T], patience: float, control: Control) -> T:
    """The action must be safe to repeat, even after a commit whose acknowledgement was lost."""
    failed_at = None
    while True:
        try:
            return action()
        except StoreUnavailable as error:
            control.note = str(Stop(StopReason.STORE_OUTAGE, cause=error).message)
            # Its own commit may be what ended the lease.
            is_stopped = control.requested and control.requested.reason is not StopReason.LEASE_LOST
            if is_stopped or (failed_at and time.monotonic() - failed_at > patience):
                raise
            if failed_at is None:
                failed_at = time.monotonic()
                log.warning("waiting out a failure", cause=control.note)
            time.sleep(_RETRY_SECONDS)
