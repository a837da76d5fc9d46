"""The one way from a request to a stored experiment, and from there to its verdict, notification and retention."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from structlog.contextvars import bound_contextvars

from evalfleet.plans.prepare import Prepared, Request, check_budget
from evalfleet.plans.summary_checks import summary_problems
from evalfleet.runs import ids, leases, notifications, turns, versions
from evalfleet.runs.budget import mean_outputs
from evalfleet.runs.control import Control
from evalfleet.runs.driver import Driver
from evalfleet.runs.embedded import embedded_backend, slots_for
from evalfleet.runs.explaining import Explainer
from evalfleet.runs.patience import patiently
from evalfleet.runs.reuse import prefill
from evalfleet.runs.summary_evaluators import summary_metrics
from evalfleet_collector.analysis.completion import complete_experiment
from evalfleet_collector.analysis.retention import prune
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import experiments, matrices, outbox, rows, work
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment, NewExperiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_shared.errors import EvalfleetError, Problem, Refused
from evalfleet_shared.fleet.backend import DriverBackend
from evalfleet_shared.fleet.messages import Manifest
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.spec.plan import Plan, Provenance
from evalfleet_worker.runtime.readiness import obstacles
from evalfleet_worker.user_code import LiveFunctions, UserCode


def new_experiment(prepared: Prepared, experiment_id: str) -> NewExperiment:
    plan, spool = prepared.plan, prepared.examples
    images = spool.image_digests(), prepared.load_image
    return NewExperiment(
        experiment_id, plan, spool.stored_form(), spool.digest, spool.partial, prepared.parent, *images
    )


def _with_summary_evaluators(plan: Plan, paths: Sequence[str]) -> Plan:
    return plan.model_copy(update={"spec": plan.spec.model_copy(update={"summary_evaluators": list(paths)})})


class Outcome(NamedTuple):
    experiment: Experiment
    summary: Summary

    @property
    def result(self) -> Summary:
        return self.summary


@dataclass(frozen=True)
class Runner:
    """Runs experiments on a fleet or, without a Redis, in this process."""

    db: Database
    redis_url: str | None = field(default=None, repr=False)
    live: LiveFunctions = field(default_factory=dict)
    loop: asyncio.AbstractEventLoop | None = None  # in another thread, for the user's async functions
    has_notifier: bool = False  # a background loop delivers the outbox, as in `serve`

    @property
    def embedded(self) -> bool:
        return not self.redis_url

    def check_redis(self) -> None:
        """Raises Refused if there is one and it cannot be used."""
        if self.redis_url:
            from evalfleet_shared.fleet.connection import connect

            connect(self.redis_url).close()

    def submit(
        self,
        request: Request,
        experiment_id: str | None = None,
        *,
        detached: bool = False,
        before_storing: Callable[[], object] = lambda: None,
    ) -> Experiment:
        """Stores a queued experiment, for `serve`. A detached one may run elsewhere, so needs no key or code here."""
        with request.prepare(self.db, self.live, self.embedded and not detached, detached) as prepared:
            before_storing()
            return self._store(prepared, experiment_id)

    def start(self, request: Request, experiment_id: str | None = None) -> Lease:
        """Stores an experiment whose lease this process holds, for `run`. Raises Refused."""
        self.check_redis()
        with request.prepare(self.db, self.live, self.embedded) as prepared:
            return self.start_prepared(prepared, experiment_id)

    def start_prepared(self, prepared: Prepared, experiment_id: str | None = None) -> Lease:
        return Lease(self.db, self._store(prepared, experiment_id, lease_owner=leases.this_process()))

    def resume(
        self,
        experiment: Experiment,
        retry_errors: bool = False,
        budget: float | None = None,
        summary_evaluators: Sequence[str] = (),
    ) -> Lease | None:
        """Takes the lease of a stopped experiment, for `run`. None where nothing is left to do. Raises Refused.

        Any `summary_evaluators` replace the stored ones, which have given nothing that is kept.
        """
        if not self.has_work(experiment, retry_errors):
            return None
        self.check_redis()
        if budget is not None:
            check_budget(experiment.plan)
        if problems := self.obstacles(experiment, summary_evaluators):
            raise Refused(*problems)
        lease = leases.wait_for_lease(self.db, experiment)
        lease.reset_for_resume(budget or experiment.budget)
        if budget is not None and experiment.matrix_pk:
            matrices.set_budget(self.db, experiment, budget)
        if retry_errors:
            work.forget_errors(lease)
        if summary_evaluators:
            work.replace_plan(lease, plan := _with_summary_evaluators(lease.experiment.plan, summary_evaluators))
            return lease.with_plan(plan)
        return lease

    def has_work(self, experiment: Experiment, retry_errors: bool) -> bool:
        return experiment.status != "completed" or (retry_errors and self._has_errors(experiment))

    def obstacles(self, experiment: Experiment, summary_evaluators: Sequence[str] = ()) -> list[Problem]:
        """Why this process cannot run it. On a fleet, keys and the items' code are the workers' to have."""
        if experiment.imported:
            what = f"{experiment.id} came from an archive, whose code and endpoints are never used."
            return [Problem(what, "Run its file again, or score its answers with `evalfleet rescore`.")]
        if summary_evaluators:
            plan = _with_summary_evaluators(experiment.plan, summary_evaluators)
            experiment = replace(experiment, plan_json=plan.model_dump_json())
        manifest = Manifest(experiment=experiment.id, plan=versions.upgraded(experiment.plan))
        with self._code(experiment) as code, self._summary_code(experiment) as summary_code:
            problems = obstacles(manifest, code) if self.embedded else []
            return [*problems, *summary_problems(experiment.plan, summary_code)]

    def has_other_code(self, experiment: Experiment) -> bool:
        """Whether the user's code here is known to differ from that which the experiment ran."""
        ran = (experiment.plan.provenance or Provenance()).code_digest
        with self._code(experiment) as code:
            return ran is not None and code.snapshot.digest not in (None, ran, *experiment.plan.code_versions)

    def run(
        self, lease: Lease, control: Control, while_driving: AbstractContextManager[object] | None = None
    ) -> Outcome:
        """Drives the experiment, and applies `notify` and `keep` unless interrupted."""
        with while_driving or nullcontext():
            experiment = self.drive(lease, control)
        summary = summary_of(self.db, experiment)
        if not control.signals and experiment.stop_reason != StopReason.INTERRUPTED:
            self._notify_and_prune(lease.experiment)
        return Outcome(experiment, summary)

    def drive(self, lease: Lease, control: Control) -> Experiment:
        """Blocks until the experiment is complete or stopped, releases the lease, and returns it as it then stands."""
        patience = lease.experiment.plan.spec.patience
        try:
            with bound_contextvars(experiment=lease.experiment.id), leases.renewing(lease, control):
                with self._code(lease.experiment) as code, self._summary_code(lease.experiment) as summary_code:
                    if problems := list(summary_problems(lease.experiment.plan, summary_code)):
                        raise Refused(*problems)
                    lease = versions.take_up(lease, code.snapshot)
                    is_complete = self._take_turns(lease, control, code)
                    overall = summary_metrics(lease, summary_code, control, self.loop) if is_complete else None
                if overall is not None:
                    explain = Explainer(self.db, control, self.obstacles, self.has_other_code, self.drive)
                    return patiently(partial(complete_experiment, lease, overall, explain), patience, control)
                lease.stop(control.requested or Stop(StopReason.LATE_ANSWER))
        except BaseException as error:
            refused = Stop(StopReason.SETUP, cause=error) if isinstance(error, Refused) else None
            with suppress(LeaseLost, StoreUnavailable):
                lease.stop(refused or Stop(StopReason.DRIVER_FAILED, error=type(error).__name__))
            raise
        return experiments.refreshed(self.db, lease.experiment)

    def enqueue_notification(self, lease: Lease) -> None:
        """Leaves the notifier a message to send when this lease ends, which a crash at the end then cannot lose."""
        if notify := lease.experiment.plan.spec.notify:
            outbox.enqueue(self.db, lease.experiment, notify.url_env)

    def _notify_and_prune(self, experiment: Experiment) -> None:
        """A failure is only logged: it must not hide the verdict."""
        spec = experiment.plan.spec
        if spec.notify and not self.has_notifier:
            try:
                notifications.send_now(self.db, experiment, spec.notify.url_env)
            except Exception:
                log.exception("could not notify")
        try:
            for deleted in prune(self.db, experiment) if spec.keep else ():
                log.info("deleted, by `keep`", deleted=deleted)
        except EvalfleetError as error:
            log.warning("could not apply `keep`", cause=str(error))

    def _store(self, prepared: Prepared, experiment_id: str | None, lease_owner: str | None = None) -> Experiment:
        new = new_experiment(prepared, ids.new_id(self.db, prepared.plan.spec.name, experiment_id))
        for warning in prepared.plan.warnings:
            log.warning(warning)
        return experiments.create(self.db, new, lease_owner)

    def _code(self, experiment: Experiment) -> UserCode:
        plan = experiment.plan
        return UserCode(plan.code_folders, self.live if self.embedded else None, plan.functions)

    def _summary_code(self, experiment: Experiment) -> UserCode:
        """It is apart from the items' code, which is all that workers need and all that they digest."""
        plan = experiment.plan
        return UserCode(plan.code_folders, self.live, plan.spec.summary_evaluators)

    def _has_errors(self, experiment: Experiment) -> bool:
        overall = summary_of(self.db, experiment).summary_metrics if experiment.plan.spec.summary_evaluators else {}
        return bool(experiment.errored) or any(metric.error for metric in overall.values())

    def _take_turns(self, lease: Lease, control: Control, code: UserCode) -> bool:
        """Returns whether all the items are done. Only a variant of a matrix waits, or needs a second turn."""
        patience, alone = lease.experiment.plan.spec.patience, False
        while patiently(partial(turns.wait_for_turn, lease, control, alone), patience, control):
            if not (alone or patiently(partial(prefill, lease, control), patience, control)):
                break
            driver = self._run_items(lease, control, code)
            if driver.complete or not driver.gives_way or control.requested:
                return driver.complete
            alone = True
        return False

    def _run_items(self, lease: Lease, control: Control, code: UserCode) -> Driver:
        experiment = experiments.refreshed(self.db, lease.experiment)
        manifest = Manifest(
            experiment=experiment.id, plan=experiment.plan, code=code.snapshot.digests, budgeted=bool(experiment.budget)
        )
        manifest.mean_outputs = mean_outputs(rows.spend_of(self.db, experiment))
        with self._backend(lease, code) as backend:
            erase = False
            try:
                driver = Driver(lease, backend, manifest, control, self.embedded)
                drained = driver.run()
                # This raises if what is in Redis is now a successor's.
                patiently(lease.renew, experiment.plan.spec.patience, control)
                erase = drained or driver.complete
            finally:
                backend.close(erase)
        return driver

    def _backend(self, lease: Lease, code: UserCode) -> AbstractContextManager[DriverBackend]:
        experiment = lease.experiment
        if not self.redis_url:  # a matrix has no more in flight than one experiment has
            return embedded_backend(slots_for(experiment.plan) // turns.running_together(lease), code, self.loop)
        from evalfleet_shared.fleet.connection import client_for
        from evalfleet_shared.fleet.redis_driver import RedisDriverBackend

        return nullcontext(RedisDriverBackend(client_for(self.redis_url), self.redis_url, experiment.key))
