"""Deletes experiments, but never a baseline in use."""

from contextlib import suppress

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.archives.importing import is_copy
from evalfleet_collector.analysis.labels.samples import labels_only_in
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import archives, experiments, history, space
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused


def prune(db: Database, experiment: Experiment) -> list[str]:
    """Applies `keep` once an experiment is complete, and returns the ids that it deleted."""
    experiment, [newest] = experiments.refreshed(db, experiment), history.own_runs(db, experiment.name, limit=1)
    spec = newest.plan.spec  # an old run that is resumed must not bring its old `keep` back
    if experiment.status != "completed" or spec.keep is None:
        return []
    spared = baselines.baselines_in_use(db) | {experiment.id}
    if spec.drop_rules:  # a smoke run must not push out the full run's baseline
        spared |= baselines.behind_small_runs(db, experiment.name)
    # The latest verdict and message are about a comparison, which should still be there to open.
    is_compared = spec.notify or spec.drop_rules
    if is_compared and (baseline := baselines.baseline_of(db, newest)):
        spared.add(baseline.id)
    deleted, their_baselines = [], set()
    for old in history.own_runs(db, experiment.name, offset=spec.keep):
        if old.id not in spared and old.status not in ("queued", "running"):
            with suppress(Refused):  # it has just been resumed
                _remove(db, old)
                deleted.append(old.id)
                their_baselines.add(old.baseline_pk)
    # The copy of an archive goes with the last run that was measured against it.
    for copy in filter(None, (experiments.by_pk(db, pk) for pk in their_baselines)):
        if is_copy(copy) and copy.id not in spared and not archives.is_a_baseline(db, copy):
            experiments.remove(db, copy)
            deleted.append(copy.id)
    if deleted:
        space.reclaim(db)
    return deleted


def delete(db: Database, *chosen: Experiment) -> None:
    """Raises Refused, before it deletes any, if one of them must stay."""
    in_use = baselines.baselines_in_use(db)
    if problems := [problem for each in chosen if (problem := _reason_to_keep(db, each, in_use))]:
        raise Refused(*problems)
    for experiment in chosen:
        _remove(db, experiment)
    space.reclaim(db)


def _remove(db: Database, experiment: Experiment) -> None:
    orphans = labels_only_in(db, experiment)
    experiments.remove(db, experiment)
    if orphans:
        from evalfleet_shared.logs import log

        log.warning(
            f"{experiment.id} had the answers of {counted(orphans, 'label')}, which no other experiment has. The labels"
            " stay in the store, and apply again if the same answers are run or imported."
        )


def _reason_to_keep(db: Database, experiment: Experiment, in_use: set[str]) -> Problem | None:
    """A name's latest run may go, though it would be the next `previous`: that is how a bad run is discarded."""
    if experiment.pinned:
        fix = f"Pin another first, or run `evalfleet pin {experiment.id} --clear`."
        return Problem(f"{experiment.id} is the pinned baseline.", fix)
    if experiment.id in in_use and (dependent := _dependent_of(db, experiment)):
        fix = f"Delete {dependent.id} first, or complete a run that takes its place."
        return Problem(f"{experiment.id} is the baseline of {dependent.id}.", fix)
    return Problem(f"{experiment.id} is running.", "Cancel it first.") if experiment.leased else None


def _dependent_of(db: Database, baseline: Experiment) -> Experiment | None:
    others = [*history.newest_evaluations(db), *history.unfinished(db)]
    for other in sorted(others, key=lambda other: -other.pk):
        current = baselines.baseline_of(db, other)
        upcoming = baselines.resolve(db, other.plan.spec.baseline, other.name)
        if other.pk != baseline.pk and baseline.pk in [used.pk for used in (current, upcoming) if used]:
            return other
    return None
