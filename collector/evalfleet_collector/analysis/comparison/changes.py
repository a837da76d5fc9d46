"""The examples whose scores differ between two experiments, with the worst regressions first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Pairing
from evalfleet_collector.analysis.summary.values import Positions, metrics_of
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_shared.json_values import as_text, shorten

MAX_TEXT_LENGTH = 1000

Direction = Literal["regressed", "improved"]


class Regression(BaseModel):
    """An example that got worse. Values are means over repetitions; texts are cut short."""

    example_id: str
    query: str
    base: float
    candidate: float
    base_item: int  # its best repetition, for `rows.rows_of`
    candidate_item: int  # its worst
    base_response: str
    candidate_response: str
    reason: str | None = None  # the evaluator's, for the candidate


@dataclass(frozen=True)
class _MetricChanges:
    """The examples on which one metric differs, in the candidate's order."""

    positions: Positions  # in the candidate
    before: Floats
    after: Floats
    gains: Floats  # as shares of the metric's range, so that metrics can be added up
    base_items: Positions
    candidate_items: Positions


@dataclass(frozen=True)
class Changes:
    base: Experiment
    candidate: Experiment
    metrics: dict[str, _MetricChanges]

    def matching(self, direction: Direction | None = None, metric: str | None = None) -> Positions:
        """Returns positions in the candidate, ranked by their total loss and then by their total gain.

        An example that is worse on one metric and better on another has both directions.
        """
        losses, gains = np.zeros((2, self.candidate.example_count))
        for key, moved in self.metrics.items():
            if metric in (None, key):
                losses[moved.positions] += np.maximum(-moved.gains, 0)
                gains[moved.positions] += np.maximum(moved.gains, 0)
        if direction == "improved":
            losses[:] = 0
        changed = np.flatnonzero(losses if direction == "regressed" else losses + gains)
        return changed[np.lexsort((-gains[changed], -losses[changed]))]


@dataclass(frozen=True)
class Move:
    metric: str
    before: float  # the example's mean over its repetitions
    after: float
    gain: float
    base_item: int
    candidate_item: int

    @property
    def direction(self) -> Direction:
        return "regressed" if self.gain < 0 else "improved"


@dataclass(frozen=True)
class ChangedExample:
    """One example on both sides. Of several repetitions, it has those that show the change best."""

    before: ItemRow
    after: ItemRow
    direction: Direction
    moves: list[Move]

    @property
    def tags(self) -> list[str]:
        """Returns each "direction:metric" filter that the example matches."""
        return [
            f"{direction}:{key}"
            for move in self.moves
            for direction in ("", move.direction)
            for key in ("", move.metric)
        ]


def changes_between(db: Database, base: Experiment, candidate: Experiment) -> Changes:
    metrics = Pairing(db, base, candidate).pair_all(metrics_of(db, candidate))
    moved = {key: _moved(paired) for key, paired in metrics if paired.pairs and not paired.mismatch}
    return Changes(base, candidate, moved)


def _moved(paired: PairedMetric) -> _MetricChanges:
    gains, base, candidate = paired.gains(), paired.base, paired.candidate
    changed = np.flatnonzero(gains)
    span = candidate.values.span or np.ptp([base.means, candidate.means])
    before, after = base.means[changed], candidate.means[changed]
    positions = candidate.positions[changed]
    return _MetricChanges(positions, before, after, gains[changed] / span, *paired.representative_items(changed))


def changed_examples(
    db: Database, changes: Changes, positions: Positions, metric: str | None = None
) -> list[ChangedExample]:
    """Each example's repetitions and direction are those of `metric`, or else of the metric that got most worse."""
    moves = [list(_moves_at(changes, position)) for position in positions]
    leading = [min(example_moves, key=lambda move: (move.metric != metric, move.gain)) for example_moves in moves]
    before = {row.item: row for row in rows_of(db, changes.base, [move.base_item for move in leading])}
    after = {row.item: row for row in rows_of(db, changes.candidate, [move.candidate_item for move in leading])}
    return [
        ChangedExample(before[move.base_item], after[move.candidate_item], move.direction, example_moves)
        for move, example_moves in zip(leading, moves, strict=True)
    ]


def _moves_at(changes: Changes, position: int) -> Iterator[Move]:
    for key, moved in changes.metrics.items():
        index = np.searchsorted(moved.positions, position)
        if index < len(moved.positions) and moved.positions[index] == position:
            columns = (moved.before, moved.after, moved.gains, moved.base_items, moved.candidate_items)
            yield Move(key, *(column[index].item() for column in columns))


def worst_regressions(db: Database, paired: PairedMetric, count: int) -> list[Regression]:
    gains, key = paired.gains(), paired.candidate.values.info.key
    worse = np.flatnonzero(gains < 0)
    worst = worse[np.argsort(gains[worse], kind="stable")[:count]]
    base_items, candidate_items = paired.representative_items(worst)
    base_rows = rows_of(db, paired.base.experiment, base_items.tolist())
    candidate_rows = rows_of(db, paired.candidate.experiment, candidate_items.tolist())
    return [
        Regression(
            example_id=after.example.id,
            query=shorten(query_of(after), MAX_TEXT_LENGTH),
            base=float(paired.base.means[index]),
            candidate=float(paired.candidate.means[index]),
            base_item=before.item,
            candidate_item=after.item,
            base_response=shorten(response_of(before), MAX_TEXT_LENGTH),
            candidate_response=shorten(response_of(after), MAX_TEXT_LENGTH),
            reason=_reason(after, key),
        )
        for index, before, after in zip(worst, base_rows, candidate_rows, strict=True)
    ]


def query_of(row: ItemRow) -> str:
    return row.example.query_text or as_text(row.example.inputs)


def response_of(row: ItemRow) -> str:
    if row.answer is None or row.answer.empty:
        return ""
    return row.answer.response or row.answer.refusal or as_text(row.answer.outputs or None)


def _reason(row: ItemRow, key: str) -> str | None:
    reason = row.metrics[key].reason if key in row.metrics else None
    return reason and shorten(reason, MAX_TEXT_LENGTH)
