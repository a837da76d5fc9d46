"""What is said about one pair of answers that a judge compared."""

from dataclasses import dataclass, replace

from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.pairwise import RESULTS
from evalfleet_shared.spec.plan import PairedAnswers

_RESULT_NAMES = {value: name for name, value in RESULTS.items()}
_CHOICES = {"base": "the base", "candidate": "the candidate", "tie": "neither"}


@dataclass(frozen=True)
class Side:
    role: str  # base or candidate
    experiment_id: str
    row: ItemRow  # as if this side alone had answered


def sides(row: ItemRow) -> list[Side]:
    """Returns the base and then each candidate, or nothing if the item is not a pair."""
    if not (row.example.pair and row.plan and isinstance(paired := row.plan.answers, PairedAnswers)):
        return []
    alone = replace(row, example=row.example.model_copy(update={"pair": None}), metrics={}, answered_by=None)
    named = [("base", paired.base), *(("candidate", candidate) for candidate in paired.candidates)]
    return [
        Side(role, experiment_id, replace(alone, answer=answers[row.repetition]))
        for (role, experiment_id), answers in zip(named, row.example.pair.answers, strict=True)
    ]


def result_of(row: ItemRow, metric: MetricResult) -> str | None:
    """Returns win, loss or tie, from the candidate's side, if the metric is a judgement of a pair."""
    return _RESULT_NAMES.get(metric.value) if row.example.pair and isinstance(metric.value, int | float) else None


def choices(metric: MetricResult) -> str | None:
    """Says what the judge chose in each order, where it was asked."""
    first, second = (_CHOICES.get(str(metric.metadata.get(order))) for order in ("base_first", "candidate_first"))
    if not (first and second):
        return None
    if first == second:
        return f"The judge chose {first} in both orders."
    return f"The judge chose {first} with the base shown first, and {second} with the candidate shown first."
