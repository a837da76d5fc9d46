"""Reads where a judge's verdicts came from: a call of their own, an earlier experiment, or no call at all."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from evalfleet_collector.analysis.summary.judges import judges_of
from evalfleet_collector.analysis.summary.values import Positions, cached
from evalfleet_collector.stats.effects import Mask
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment


class Verdicts(NamedTuple):
    """Each array is examples by repetitions."""

    asked: Mask  # a model gave it, which none does for a blank answer
    reused: Mask
    requests: Positions  # a hash of all that the model was shown, or 0 where that is not stored


class _Score(BaseModel):
    metadata: dict[str, Any] = {}


def verdicts_of(db: Database, experiment: Experiment, key: str) -> Verdicts:
    def read() -> Verdicts:
        asked, reused = np.zeros((2, experiment.total), bool)
        requests = np.zeros(experiment.total, np.int64)
        for item, request, document in scans.verdict_documents(db, experiment, key):
            metadata = _Score.model_validate_json(document).metadata
            asked[item], reused[item] = bool(metadata), metadata.get("reused") is True
            requests[item] = hash(request) if request else 0
        shape = (-1, experiment.repetitions)
        return Verdicts(asked.reshape(shape), reused.reshape(shape), requests.reshape(shape))

    return cached(experiment, ("verdicts", key), read)


def other_judges(db: Database, candidate: Experiment, rejudged: Experiment) -> dict[str, list[str]]:
    """Returns, by evaluator, the models that judged again but never judged the candidate. They cannot explain it."""
    known = {step: counts.models for step, counts in judges_of(db, candidate).items() if counts.models}
    return {
        step: others
        for step, counts in judges_of(db, rejudged).items()
        if step in known and (others := sorted(counts.models.keys() - known[step].keys()))
    }
