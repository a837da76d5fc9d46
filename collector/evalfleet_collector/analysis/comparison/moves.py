"""Sorts the examples on which one metric differs between two experiments, by the way in which it differs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from evalfleet_collector.analysis.comparison.pairing import PairedMetric, Pairing
from evalfleet_collector.analysis.summary.values import ERRORED, SCORED, MetricValues, Positions
from evalfleet_collector.stats.intervals import Floats

# The worst first. errored: more of its repetitions errored than in the base, which scored it; recovered: the reverse;
# relabelled: it has another label, which neither passes more nor less.
Direction = Literal["regressed", "errored", "relabelled", "recovered", "improved"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


@dataclass(frozen=True)
class Reading:
    """What one side says of an example."""

    item: int  # the repetition that shows the change best
    mean: float | None  # over its repetitions; of labels, the share that passed
    label: str | None  # that item's


@dataclass(frozen=True)
class _Readings:
    items: Positions
    means: Floats
    labels: Positions  # indexes into `names`, or -1
    names: list[str]

    @classmethod
    def of(cls, values: MetricValues, items: Positions) -> "_Readings":
        means = values.of_examples(items // values.values.shape[1]).example_means()
        return cls(items, means, values.labels.ravel()[items].astype(np.int64), values.label_names)

    def at(self, index: int) -> Reading:
        mean, label = float(self.means[index]), int(self.labels[index])
        return Reading(
            int(self.items[index]), None if np.isnan(mean) else mean, self.names[label] if label >= 0 else None
        )


@dataclass(frozen=True)
class Moves:
    """The examples that went in one direction, in the candidate's order."""

    positions: Positions  # in the candidate
    sizes: Floats  # as shares of the metric's range, so that metrics can be added up
    before: _Readings
    after: _Readings

    def label_ranks(self) -> Positions:
        """Returns 0 for the examples with the commonest pair of labels, 1 for those with the next, and so on."""
        pairs = self.before.labels * (len(self.after.names) + 1) + self.after.labels
        _, inverse, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        ranks: Positions = np.argsort(np.argsort(-counts, kind="stable"))[inverse]
        return ranks


class LabelChange(BaseModel):
    """The examples that went from one label to another."""

    base: str
    candidate: str
    direction: Direction
    examples: int


def moves_of(pairing: Pairing, paired: PairedMetric) -> dict[Direction, Moves]:
    """Returns the directions that any example took, the worst first."""
    old, new = paired.base.values, paired.candidate.values
    found = dict(_errors(pairing, old, new))
    if paired.pairs and not paired.mismatch:
        found.update(_gains(paired))
    if old.label_names and new.label_names:
        found["relabelled"] = _relabelled(pairing, old, new)
    return {each: found[each] for each in DIRECTIONS if each in found and len(found[each].positions)}


def label_changes(moved: dict[Direction, Moves], limit: int) -> list[LabelChange]:
    """Returns the worst first, and then the commonest, with up to `limit` of each direction."""
    changes = []
    for direction, moves in moved.items():
        _, firsts, counts = np.unique(moves.label_ranks(), return_index=True, return_counts=True)
        for first, count in zip(firsts[:limit], counts, strict=False):
            before, after = moves.before.at(first).label, moves.after.at(first).label
            if before is not None and after is not None:
                changes.append(LabelChange(base=before, candidate=after, direction=direction, examples=count))
    return changes


def _gains(paired: PairedMetric) -> Iterator[tuple[Direction, Moves]]:
    gains, base, candidate = paired.gains(), paired.base, paired.candidate
    span = candidate.values.span or np.ptp([base.means, candidate.means])

    def moves(indexes: Positions) -> Moves:
        before, after = map(_Readings.of, (base.values, candidate.values), paired.representative_items(indexes))
        return Moves(candidate.positions[indexes], np.abs(gains[indexes]) / span, before, after)

    yield "regressed", moves(np.flatnonzero(gains < 0))
    yield "improved", moves(np.flatnonzero(gains > 0))


def _errors(pairing: Pairing, old: MetricValues, new: MetricValues) -> Iterator[tuple[Direction, Moves]]:
    before, after = old.outcomes[pairing.in_base], new.outcomes[pairing.in_candidate]
    rises = (after == ERRORED).mean(axis=1) - (before == ERRORED).mean(axis=1)
    was_scored, is_scored = before >= SCORED, after >= SCORED
    yield "errored", _picked(pairing, old, new, rises * was_scored.any(axis=1), was_scored, after == ERRORED)
    yield "recovered", _picked(pairing, old, new, -rises * is_scored.any(axis=1), before == ERRORED, is_scored)


def _relabelled(pairing: Pairing, old: MetricValues, new: MetricValues) -> Moves:
    """An example's label is the commonest of its repetitions'. Of several, it is the first in the alphabet."""
    shared = {name: index for index, name in enumerate(sorted({*old.label_names, *new.label_names}))}
    labels, votes = [], []
    for values, positions in ((old, pairing.in_base), (new, pairing.in_candidate)):
        given = np.array([*(shared[name] for name in values.label_names), -1])[values.labels[positions]]
        counts = np.column_stack([(given == column[:, None]).sum(axis=1) for column in given.T])
        votes.append(np.where(given < 0, 0, counts * len(shared) - given))
        labels.append(given[np.arange(len(given)), votes[-1].argmax(axis=1)])
    gains = new.example_means()[pairing.in_candidate] - old.example_means()[pairing.in_base]
    differs = (labels[0] != labels[1]) & (np.minimum(*labels) >= 0) & ~(np.abs(gains) > 0)
    return _picked(pairing, old, new, differs.astype(float), *votes)


def _picked(pairing: Pairing, old: MetricValues, new: MetricValues, sizes: Floats, *merits: NDArray[Any]) -> Moves:
    """Returns the shared examples whose size is positive. On each side, the repetition of most merit is shown."""
    moved = np.flatnonzero(sizes > 0)
    before, after = (
        _Readings.of(values, positions[moved] * merit.shape[1] + merit[moved].argmax(axis=1))
        for values, positions, merit in zip((old, new), (pairing.in_base, pairing.in_candidate), merits, strict=True)
    )
    return Moves(pairing.in_candidate[moved], sizes[moved], before, after)
