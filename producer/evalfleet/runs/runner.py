"""Runs a stored experiment, in this process or on a fleet, and leaves it complete or resumable."""

import asyncio
from contextlib import nullcontext, suppress
from pathlib import Path

from structlog.contextvars import bound_contextvars

from evalfleet.plans.builder import check_budget
from evalfleet.plans.prepare import LiveFunctions
from evalfleet.runs.control import Control
from evalfleet.runs.driver import Driver
from evalfleet.runs.embedded import embedded_fleet
from evalfleet.runs.leases import renewing, wait_for_lease
from evalfleet.runs.reuse import prefill
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import conclude, summary_of
from evalfleet_collector.store import experiments, work
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.backend import DriverBackend
from evalfleet_shared.fleet.messages import Manifest
from evalfleet_worker.runtime.readiness import obstacles
from evalfleet_worker.user_code import UserCode


def check_redis(redis_url: str | None) -> None:
    if redis_url:
        from evalfleet_shared.fleet.connection import connect

        connect(redis_url).close()


def reopen(
    db: Database,
    experiment: Experiment,
    redis_url: str | None,
    retry_errors: bool = False,
    budget: float | None = None,
    live: LiveFunctions | None = None,
) -> Lease:
    """Takes a stopped experiment up again, for `drive`. Raises Refused."""
    plan = experiment.plan
    check_redis(redis_url)
    if budget is not None:
        check_budget(plan)
    code = UserCode(Path(plan.code_dir), live)
    if not redis_url and (problems := obstacles(Manifest(experiment=experiment.id, plan=plan), code)):
        raise Refused(*problems)
    lease = wait_for_lease(db, experiment)
    lease.renew(cancel_requested=False, budget=budget or experiment.budget)
    if retry_errors:
        work.forget_errors(lease)
    return lease


def drive(
    lease: Lease,
    redis_url: str | None,
    control: Control,
    live: LiveFunctions | None = None,
    loop: asyncio.AbstractEventLoop | None = None,
) -> Summary:
    """Blocks until the experiment is complete or stopped, and releases the lease."""
    try:
        with bound_contextvars(experiment=lease.experiment.id), renewing(lease, control):
            prefill(lease)
            if _run_items(lease, redis_url, control, live, loop):
                return conclude(lease)
            lease.release(control.status or "paused", control.reason)
    except BaseException as error:
        reason = str(error) if isinstance(error, Refused) else f"Its driver failed with {type(error).__name__}."
        with suppress(LeaseLost, StoreUnavailable):
            lease.release("paused", reason)
        raise
    return summary_of(lease.db, experiments.refreshed(lease.db, lease.experiment))


def _run_items(
    lease: Lease,
    redis_url: str | None,
    control: Control,
    live: LiveFunctions | None,
    loop: asyncio.AbstractEventLoop | None,
) -> bool:
    """Returns whether all are done."""
    experiment = experiments.refreshed(lease.db, lease.experiment)
    plan = experiment.plan
    code = UserCode(Path(plan.code_dir), live)
    manifest = Manifest(
        experiment=experiment.id, plan=plan, code=code.digests(plan.functions), budgeted=bool(experiment.budget)
    )
    with nullcontext(_redis_board(redis_url, experiment)) if redis_url else embedded_fleet(plan, code, loop) as board:
        erase = False
        try:
            driver = Driver(lease, board, manifest, control, embedded=not redis_url)
            drained = driver.run()
            lease.renew()  # raises if what is in Redis is now a successor's
            erase = drained or driver.complete
        finally:
            board.close(erase)
    return driver.complete


def _redis_board(url: str, experiment: Experiment) -> DriverBackend:
    from evalfleet_shared.fleet.connection import client_for
    from evalfleet_shared.fleet.redis_driver import RedisDriverBackend

    return RedisDriverBackend(client_for(url), url, experiment.key)
