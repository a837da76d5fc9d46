"""What an experiment's answers cost, apart from what the run happened to spend."""

from pydantic import BaseModel

from evalfleet_collector.analysis.summary.values import cached
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment


class _Priced(BaseModel):
    error: object = None
    cost: float | None = None


def cost_per_answer(db: Database, experiment: Experiment) -> float | None:
    """Returns the mean over the successful answers, or None unless each one's cost is known.

    An answer that was reused or rescored keeps the cost of its call. Judges are no part of it.
    """

    def read() -> float | None:
        total, count = 0.0, 0
        for answer in map(_Priced.model_validate_json, scans.answer_documents(db, experiment)):
            if answer.error is None:
                if answer.cost is None:
                    return None
                total, count = total + answer.cost, count + 1
        return float(f"{total / count:.9g}") if count else None  # so that equal costs stay equal

    return cached(experiment, "cost per answer", read)
