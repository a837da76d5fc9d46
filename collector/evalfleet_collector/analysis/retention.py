"""Deletes experiments, but never a baseline in use."""

from contextlib import suppress

from sqlalchemy import func, select

from evalfleet_collector.analysis import baselines
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import Problem, Refused


def prune(db: Database, experiment: Experiment) -> list[str]:
    """Applies `keep` once an experiment is complete, and returns the ids that it deleted."""
    named = table.c.name == experiment.name
    experiment, [newest] = experiments.refreshed(db, experiment), experiments.where(db, named, limit=1)
    spec = newest.plan.spec  # an old run that is resumed must not bring its old `keep` back
    if experiment.status != "completed" or spec.keep is None:
        return []
    spared = baselines.baselines_in_use(db) | {experiment.id}
    # The latest verdict and message are about a comparison, which should still be there to open.
    is_compared = spec.notify or any(rule.max_drop is not None for rule in spec.gate)
    if is_compared and (baseline := baselines.baseline_of(db, newest)):
        spared.add(baseline.id)
    deleted = []
    for old in experiments.where(db, named, offset=spec.keep):
        if old.id not in spared and old.status not in ("queued", "running"):
            with suppress(Refused):  # it has just been resumed
                experiments.remove(db, old)
                deleted.append(old.id)
    return deleted


def delete(db: Database, experiment: Experiment) -> None:
    """A name's latest run may go, though it would be the next `previous`: that is how a bad run is disowned."""
    if experiment.pinned:
        fix = f"Pin another first, or run `evalfleet pin {experiment.id} --clear`."
        raise Refused(Problem(f"{experiment.id} is the pinned baseline.", fix))
    if experiment.id in baselines.baselines_in_use(db) and (user := _measured_against(db, experiment)):
        fix = f"Delete {user.id} first, or complete a run that takes its place."
        raise Refused(Problem(f"{experiment.id} is the baseline of {user.id}.", fix))
    experiments.remove(db, experiment)


def _measured_against(db: Database, baseline: Experiment) -> Experiment | None:
    newest = select(func.max(table.c.pk)).where(table.c.ready, (table.c.kind == "evaluation")).group_by(table.c.name)
    current = table.c.pk.in_(newest) | table.c.status.in_(["queued", "running", "paused"])
    for other in experiments.where(db, current, table.c.pk != baseline.pk):
        own, next_runs = baselines.baseline_of(db, other), baselines.resolve(db, other.plan.spec.baseline, other.name)
        if baseline.pk in [found.pk for found in (own, next_runs) if found]:
            return other
    return None
