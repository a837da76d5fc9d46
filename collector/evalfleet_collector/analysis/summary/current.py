"""Gives an experiment's verdict as it stands, for whatever reads many experiments and not their summaries."""

from pydantic import BaseModel

from evalfleet_collector.analysis.summary.models import GateResult
from evalfleet_collector.store import labels
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

# By experiment, with the state that it holds for. A run looks through its history several times, and each look would
# read every item of the runs that have labels.
_verdicts: dict[str, tuple[object, str | None]] = {}


class _StoredGate(BaseModel):
    gate: GateResult


def current_verdict(db: Database, experiment: Experiment) -> str | None:
    """People's labels can settle a verdict that is stored as inconclusive. They never change another."""
    if experiment.verdict != "inconclusive" or experiment.summary is None:
        return experiment.verdict
    corrected = {
        rule.metric for rule in _StoredGate.model_validate_json(experiment.summary).gate.rules if rule.corrected
    }
    if not corrected or corrected.isdisjoint(versions := labels.versions(db, experiment)):
        return experiment.verdict
    state = (experiment.lease_epoch, versions)
    if (known := _verdicts.get(experiment.key)) and known[0] == state:
        return known[1]
    from evalfleet_collector.analysis.summary.summarize import summary_of  # it loads NumPy

    gate = summary_of(db, experiment).gate
    verdict = gate.verdict if gate else None
    _verdicts[experiment.key] = state, verdict
    return verdict
