"""The examples whose scores differ between two experiments, with the worst regressions first."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.moves import DIRECTIONS, Direction, Moves, Reading, moves_of
from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Pairing
from evalfleet_collector.analysis.summary.values import FAILED, PASSED, SCORED, Positions, metrics_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.texts import exact_response_of, query_of
from evalfleet_shared.json_values import shorten

MAX_TEXT_LENGTH = 1000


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
    base_label: str | None = None  # of a metric that gives labels, whose values are the shares that passed
    candidate_label: str | None = None


@dataclass(frozen=True)
class Changes:
    base: Experiment
    candidate: Experiment
    metrics: dict[str, dict[Direction, Moves]]
    shared: int  # the examples that both have
    compared: int  # of those, the ones that both sides scored, on some metric that can be compared

    @property
    def directions(self) -> list[Direction]:
        """Those that any example took, the worst first."""
        return [each for each in DIRECTIONS if any(each in moved for moved in self.metrics.values())]

    def matching(self, direction: Direction | None = None, metric: str | None = None) -> Positions:
        """Returns positions in the candidate, ranked by their total in each direction from the worst on.

        An example that is worse on one metric and better on another has both directions. Among equals, those with the
        same change of label stay together.
        """
        directions = [direction] if direction else self.directions or DIRECTIONS[:1]
        totals = np.zeros((len(directions), self.candidate.example_count))
        ranks = np.zeros(self.candidate.example_count, int)
        for key, moved in self.metrics.items():
            for total, each in zip(totals, directions, strict=True):
                if metric in (None, key) and (moves := moved.get(each)):
                    total[moves.positions] += moves.sizes
                    ranks[moves.positions] += moves.label_ranks()
        changed = np.flatnonzero(totals.any(axis=0))
        return changed[np.lexsort((ranks[changed], *-totals[::-1, changed]))]


@dataclass(frozen=True)
class Move:
    metric: str
    direction: Direction
    size: float
    before: Reading
    after: Reading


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
    pairing, metrics = Pairing(db, base, candidate), metrics_of(db, candidate)
    moved, compared = {}, np.zeros(len(pairing.in_base), bool)
    for key, paired in chain(pairing.pair_all(metrics), pairing.pair_lost(metrics)):
        old, new = paired.base.values, paired.candidate.values
        is_comparable = not paired.mismatch or bool(old.label_names and new.label_names)
        if (moves := moves_of(pairing, paired)) or (is_comparable and key in metrics):
            moved[key] = moves
        if is_comparable:
            before, after = (side.examples_with(SCORED, FAILED, PASSED) for side in (old, new))
            compared |= before[pairing.in_base] & after[pairing.in_candidate]
    return Changes(base, candidate, moved, len(compared), int(compared.sum()))


def changed_examples(
    db: Database, changes: Changes, positions: Positions, metric: str | None = None, direction: Direction | None = None
) -> list[ChangedExample]:
    """Each example's repetitions and direction are those of its worst move, of this metric and direction if any."""

    def rank(move: Move) -> tuple[bool, bool, int, float]:
        return move.metric != metric, move.direction != direction, DIRECTIONS.index(move.direction), -move.size

    moves = [list(_moves_at(changes, position)) for position in positions]
    leading = [min(example_moves, key=rank) for example_moves in moves]
    before = {row.item: row for row in rows_of(db, changes.base, [move.before.item for move in leading])}
    after = {row.item: row for row in rows_of(db, changes.candidate, [move.after.item for move in leading])}
    return [
        ChangedExample(before[move.before.item], after[move.after.item], move.direction, example_moves)
        for move, example_moves in zip(leading, moves, strict=True)
    ]


def _moves_at(changes: Changes, position: int) -> Iterator[Move]:
    for key, moved in changes.metrics.items():
        for direction, moves in moved.items():
            index = int(np.searchsorted(moves.positions, position))
            if index < len(moves.positions) and moves.positions[index] == position:
                yield Move(key, direction, float(moves.sizes[index]), moves.before.at(index), moves.after.at(index))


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
            base_response=shorten(exact_response_of(before), MAX_TEXT_LENGTH),
            candidate_response=shorten(exact_response_of(after), MAX_TEXT_LENGTH),
            reason=_reason(after, key),
            base_label=_label(before, key),
            candidate_label=_label(after, key),
        )
        for index, before, after in zip(worst, base_rows, candidate_rows, strict=True)
    ]


def _label(row: ItemRow, key: str) -> str | None:
    value = row.metrics[key].value if key in row.metrics else None
    return shorten(value, MAX_TEXT_LENGTH) if isinstance(value, str) else None


def _reason(row: ItemRow, key: str) -> str | None:
    reason = row.metrics[key].reason if key in row.metrics else None
    return reason and shorten(reason, MAX_TEXT_LENGTH)
