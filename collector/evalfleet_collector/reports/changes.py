"""The examples whose scores differ between two experiments, with the worst regressions first."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from evalfleet_collector.metric_keys import metrics_of
from evalfleet_collector.metric_values import Positions, values_of
from evalfleet_collector.pairing import PairedMetric, Side, line_up, mismatch, pair
from evalfleet_collector.statistics.intervals import Floats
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
    direction: Direction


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
    repetitions = np.nanargmax(side.values.values[positions] * signs[:, None], axis=1)
    return positions * side.experiment.repetitions + repetitions


def pairs_of(db: Database, changes: Changes, positions: Positions, metric: str | None = None) -> list[Pair]:
    """Each is told by `metric`, or else by the one that got most worse."""
    pairs = []
    for position in positions:
        moves, telling = [], []
        for key, moved in changes.metrics.items():
            at = int(np.searchsorted(moved.positions, position))
            if at < len(moved.positions) and moved.positions[at] == position:
                direction: Direction = "regressed" if moved.gains[at] < 0 else "improved"
                moves.append(Move(key, float(moved.before[at]), float(moved.after[at]), direction))
                items = int(moved.base_items[at]), int(moved.candidate_items[at])
                telling.append((key != metric, moved.gains[at], items, direction))
        *_, (base_item, candidate_item), direction = min(telling)
        [before], [after] = rows_of(db, changes.base, [base_item]), rows_of(db, changes.candidate, [candidate_item])
        pairs.append(Pair(before, after, direction, moves))
    return pairs
