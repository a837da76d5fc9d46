"""The examples whose scores differ between two experiments, with the worst regressions first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Side, line_up, mismatch, pair
from evalfleet_collector.analysis.summary.values import Positions, metrics_of, values_of
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of

Direction = Literal["regressed", "improved"]


@dataclass(frozen=True)
class _Moved:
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
    metrics: dict[str, _Moved]

    def matching(self, direction: Direction | None = None, metric: str | None = None) -> Positions:
        """Positions in the candidate. One that is worse on one metric and better on another has both directions."""
        losses, gains = np.zeros((2, self.candidate.total // self.candidate.repetitions))
        for key, moved in self.metrics.items():
            if metric in (None, key):
                losses[moved.positions] += np.maximum(-moved.gains, 0)
                gains[moved.positions] += np.maximum(moved.gains, 0)
        if direction == "improved":
            losses[:] = 0
        found = np.flatnonzero(losses if direction == "regressed" else losses + gains)
        return found[np.lexsort((-gains[found], -losses[found]))]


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
class Pair:
    """One example on both sides. Of several repetitions, those that show the change best."""

    before: ItemRow
    after: ItemRow
    direction: Direction
    moves: list[Move]

    @property
    def tags(self) -> list[str]:
        """As `transcripts.tags`."""
        return [f"{way}:{key}" for move in self.moves for way in ("", move.direction) for key in ("", move.metric)]


def changes_between(db: Database, base: Experiment, candidate: Experiment) -> Changes:
    pairing, before, changes = line_up(db, base, candidate), metrics_of(db, base), Changes(base, candidate, {})
    for key, metric in metrics_of(db, candidate).items():
        if key in before:
            old, new = values_of(db, base, before[key]), values_of(db, candidate, metric)
            if not mismatch(old, new) and (paired := pair(pairing, (base, old), (candidate, new))).pairs:
                changes.metrics[key] = _moved(paired)
    return changes


def _moved(paired: PairedMetric) -> _Moved:
    gains, base, candidate = paired.gains(), paired.base, paired.candidate
    changed = np.flatnonzero(gains)
    rises = np.sign(gains[changed]) * paired.sign
    span = candidate.values.span or np.ptp([base.means, candidate.means])
    return _Moved(
        positions=candidate.positions[changed],
        before=base.means[changed],
        after=candidate.means[changed],
        gains=gains[changed] / span,
        base_items=_extreme_items(base, changed, -rises),
        candidate_items=_extreme_items(candidate, changed, rises),
    )


def _extreme_items(side: Side, places: Positions, signs: Floats) -> Positions:
    positions = side.positions[places]
    repetitions: Positions = np.nanargmax(side.values.values[positions] * signs[:, None], axis=1)
    return positions * side.experiment.repetitions + repetitions


def pairs_of(db: Database, changes: Changes, positions: Positions, metric: str | None = None) -> list[Pair]:
    """Each is told by `metric`, or else by the one that got most worse."""
    moves = [list(_moves_at(changes, position)) for position in positions]
    telling = [min(own, key=lambda move: (move.metric != metric, move.gain)) for own in moves]
    before = {row.item: row for row in rows_of(db, changes.base, [move.base_item for move in telling])}
    after = {row.item: row for row in rows_of(db, changes.candidate, [move.candidate_item for move in telling])}
    return [
        Pair(before[move.base_item], after[move.candidate_item], move.direction, own)
        for move, own in zip(telling, moves, strict=True)
    ]


def _moves_at(changes: Changes, position: int) -> Iterator[Move]:
    for key, moved in changes.metrics.items():
        at = np.searchsorted(moved.positions, position)
        if at < len(moved.positions) and moved.positions[at] == position:
            columns = (moved.before, moved.after, moved.gains, moved.base_items, moved.candidate_items)
            yield Move(key, *(column[at].item() for column in columns))
