"""What is said about an item's outcome and its scores, and which filters it therefore matches."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evalfleet_collector.formatting import score
from evalfleet_collector.present.model import TONES, Tone
from evalfleet_collector.present.pairs import result_of
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.search import RowOutcome
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.pairwise import orders_key

_TONES: dict[str, Tone] = {**TONES, "win": "good", "loss": "bad"}
_OF_ANSWERS: dict[RowOutcome, str] = {"failed": "Failed", "errored": "Errored", "passed": "Passed"}
_OF_PAIRS: dict[RowOutcome, str] = {"win": "Wins", "loss": "Losses", "tie": "Ties", "errored": "Errored"}


class Score(NamedTuple):
    key: str
    value: str
    tone: Tone
    metric: MetricResult | None = None  # None while it is pending


def shown_keys(keys: Iterable[str], is_pairwise: bool) -> list[str]:
    """Whether a pair's two orders agree is told with its result, and not as a metric of its own."""
    keys = list(keys)
    hidden = set(map(orders_key, keys)) if is_pairwise else set()
    return [key for key in keys if key not in hidden]


def scores(row: ItemRow) -> list[Score]:
    """Returns the scores that the item has, and then those that it awaits."""
    keys = shown_keys([*row.metrics, *row.awaited], row.example.pair is not None)
    return [_score(row, row.metrics[key]) if key in row.metrics else Score(key, "pending", "busy") for key in keys]


def _score(row: ItemRow, metric: MetricResult) -> Score:
    result = result_of(row, metric)
    value = "errored" if metric.error else result or score(metric.value, metric.threshold)
    return Score(metric.key, value, _TONES.get(result or metric.outcome, ""), metric)


def outcomes(row: ItemRow) -> list[str]:
    """Returns the item's outcomes as `RowFilter` means them: it can both fail one metric and error on another."""
    seen: set[str | None] = {result_of(row, metric) or metric.outcome for metric in row.metrics.values()}
    found: list[str] = [outcome for outcome in ("failed", "win", "loss", "tie") if outcome in seen]
    if not row.done:
        return [*found, "pending"] if row.answer else []
    if "errored" in seen or (row.answer and row.answer.error):
        return ["errored", *found]
    return found or (["passed"] if "passed" in seen else [])


def tags(row: ItemRow, keys: Sequence[str]) -> list[str]:
    """Returns each "outcome:metric" filter that the item matches. Either part can be blank, for any."""
    found = [":", *(f"{outcome}:" for outcome in outcomes(row))]
    for key, metric in row.metrics.items():
        found += [f":{key}", f"{result_of(row, metric) or metric.outcome}:{key}"]
    return found if row.done else [*found, *(f"pending:{key}" for key in keys if key not in row.metrics)]


def outcome_labels(experiment: Experiment) -> dict[RowOutcome, str]:
    """Returns the outcomes to filter its rows by, each with its label."""
    settled = _OF_PAIRS if experiment.kind == "pairwise" else _OF_ANSWERS
    return settled if experiment.done == experiment.total else {**settled, "pending": "Pending"}
