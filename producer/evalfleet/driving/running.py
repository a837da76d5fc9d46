"""Runs a stored experiment, in this process or on a fleet, and leaves it complete or resumable."""

import asyncio
from contextlib import ExitStack, suppress
from pathlib import Path

from structlog.contextvars import bound_contextvars

from evalfleet.driving.control import Control
from evalfleet.driving.driver import Driver
from evalfleet.driving.embedded import embedded_fleet
from evalfleet.driving.leasing import renewing, wait_for_lease
from evalfleet.planning import check_budget
from evalfleet.preparing import LiveFunctions
from evalfleet_collector.store import experiments, work
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_collector.summarizing import conclude, summary_of
from evalfleet_collector.summary import Summary
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.seam import Board
from evalfleet_shared.messages import Brief
from evalfleet_worker.readiness import obstacles
from evalfleet_worker.user_code import UserCode


def check_redis(redis_url: str | None) -> None:
    if redis_url:
        from evalfleet_shared.fleet.connection import connect

        connect(redis_url).close()


def reopen(
    db: Database, experiment: Experiment, redis_url: str | None, retry_errors: bool = False, budget: float | None = None
) -> Lease:
    """Takes a stopped experiment up again, for `drive`. Raises Refused."""
    plan = experiment.plan
    check_redis(redis_url)
    if budget is not None:
        check_budget(plan)
    if not redis_url and (
        problems := obstacles(Brief(experiment=experiment.id, plan=plan), UserCode(Path(plan.code_dir)))
    ):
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
    db, drivers = lease.db, list[Driver]()
    try:
        with (
            bound_contextvars(experiment=lease.experiment.id),
            renewing(lease, control, lambda: drivers[0].note if drivers else None),
            ExitStack() as stack,
        ):
            experiment = experiments.refreshed(db, lease.experiment)
            plan, code = experiment.plan, UserCode(Path(experiment.plan.code_dir), live)
            brief = Brief(
                experiment=experiment.id, plan=plan, code=code.digests(plan.functions), budgeted=bool(experiment.budget)
            )
            board = (
                _redis_board(redis_url, experiment)
                if redis_url
                else stack.enter_context(embedded_fleet(plan, code, loop))
            )
            erase = False
            try:
                drivers.append(driver := Driver(lease, board, brief, control, embedded=not redis_url))
                drained = driver.run()
                lease.renew()  # what is in Redis may be a successor's
                erase = drained or driver.complete
            finally:
                board.close(erase)
            stack.close()
            if driver.complete:
                return conclude(lease)
            lease.release(control.status or "paused", control.reason)
    except LeaseLost:
        raise
    except BaseException as error:
        with suppress(LeaseLost, StoreUnavailable):
            lease.release(
                "paused",
                str(error) if isinstance(error, Refused) else f"Its driver failed with {type(error).__name__}.",
            )
        raise
    return summary_of(db, experiments.refreshed(db, experiment))


def _redis_board(url: str, experiment: Experiment) -> Board:
    from evalfleet_shared.fleet.connection import client_for
    from evalfleet_shared.fleet.redis_board import RedisBoard

    return RedisBoard(client_for(url), url, experiment.key)
