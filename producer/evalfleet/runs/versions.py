"""Keeps a plan true to the code that scores it, when evalfleet or the user's code has changed since planning."""

from evalfleet.plans.provenance import provenance_of
from evalfleet_collector.store import work
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.fleet.messages import Batch
from evalfleet_shared.logs import log
from evalfleet_shared.spec.plan import Plan, Step
from evalfleet_worker.evaluators.registry import evaluator_of, version_of
from evalfleet_worker.user_code.snapshot import Snapshot


def upgraded(plan: Plan) -> Plan:
    """Moves older steps that call no model to this release's version, unless the plan could still not run here."""
    steps = [step for step in map(_current, plan.steps) if step]
    return plan.model_copy(update={"steps": steps}) if len(steps) == len(plan.steps) else plan


def _current(step: Step) -> Step | None:
    """Returns the step as this release runs it, if it can."""
    if (version := version_of(step)) == step.version:
        return step
    if version is None or version < step.version or step.models:
        return None
    return step.model_copy(update={"version": version, "metrics": evaluator_of(step).metrics(), "upgraded": True})


def take_up(lease: Lease, snapshot: Snapshot) -> Lease:
    """Brings the stored plan up to date before a driver sends anything, and returns the lease with that plan."""
    stored = lease.experiment.plan
    plan = upgraded(stored)
    if plan.code_versions and not work.has_results(lease.db, lease.experiment):
        plan = plan.model_copy(update={"code_versions": []})
    if plan.provenance and not plan.code_versions and snapshot.digest not in (None, plan.provenance.code_digest):
        plan = plan.model_copy(update={"provenance": provenance_of(snapshot)})
    if plan == stored:
        return lease
    if moved := [new.key for old, new in zip(stored.steps, plan.steps, strict=True) if old.version != new.version]:
        log.info("scoring the stored answers again, with this release's version", evaluators=moved)
    work.replace_plan(lease, plan, forget_steps=moved)
    return lease.with_plan(plan)


class VersionCheck:
    """Looks at workers' reports before they are stored. They may have waited in Redis since an earlier driver."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._plan = lease, lease.experiment.plan
        self._upgraded = {step.key: step.version for step in self._plan.steps if step.upgraded}

    def admit(self, batches: list[Batch]) -> None:
        """Drops the scores of a step's older version, and records each version of the user's code that is new."""
        plan = self._plan
        for report in (report for batch in batches for report in batch.reports):
            if self._upgraded:
                report.scores = [
                    each for each in report.scores if self._upgraded.get(each.step, each.version) == each.version
                ]
            if report.code and (report.answer or report.scores or report.progress):
                plan = plan.with_code_version(report.code)
        if plan is not self._plan:
            work.replace_plan(self._lease, plan)
            self._plan = plan
