"""Each example's answers from several experiments, with the examples that they disagree on first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.summary.values import ERRORED, MetricValues, Positions, metrics_of, values_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of

_PAGE = 25


@dataclass(frozen=True)
class Attempt:
    """One experiment's answer to an example. Of several repetitions, it is the one nearest to their mean."""

    experiment: Experiment
    row: ItemRow
    mean: float | None
    is_behind: bool  # another that can be compared with it scored better


@dataclass(frozen=True)
class _Column:
    experiment: Experiment
    positions: Positions  # of each of the first experiment's examples in this one, or -1
    values: MetricValues | None


class Disputes:
    """The first experiment's examples, by how far the scores of the `comparable` ids are spread."""

    def __init__(self, db: Database, experiments: Sequence[Experiment], key: str | None, comparable: set[str]) -> None:
        self._db = db
        self._columns = [_column(db, experiments[0], experiment, key) for experiment in experiments]
        shape = len(experiments), experiments[0].example_count
        self._means, errored, merits = np.full(shape, np.nan), np.zeros(shape, bool), np.full(shape, np.nan)
        for index, column in enumerate(self._columns):
            if values := column.values:
                has = column.positions >= 0
                self._means[index, has] = values.example_means()[column.positions[has]]
                errored[index, has] = values.examples_with(ERRORED)[column.positions[has]]
                if column.experiment.id in comparable:
                    merits[index] = self._means[index] * (1 if values.info.higher_is_better else -1)
        scored, best = np.ma.masked_invalid(merits), np.fmax.reduce(merits)
        self._behind = (merits < best) & ~np.isclose(merits, best, rtol=1e-12, atol=0)
        is_disputed = self._behind.any(axis=0)
        spread = np.where(is_disputed, scored.std(axis=0).filled(0), 0)
        # Where they agree, those that errored come first, and then those that all got wrong.
        self.order: Positions = np.lexsort((scored.mean(axis=0).filled(np.inf), ~errored.any(axis=0), -spread))
        self.disputed = int(is_disputed.sum())

    def examples(self, positions: Positions) -> Iterator[list[Attempt]]:
        """Yields, for each of these examples, the attempts of the experiments that have it."""
        for start in range(0, len(positions), _PAGE):
            page = positions[start : start + _PAGE].tolist()
            columns = [self._attempts(index, page) for index in range(len(self._columns))]
            for position in page:
                yield [column[position] for column in columns if position in column]

    def _attempts(self, index: int, positions: list[int]) -> dict[int, Attempt]:
        column, means, items = self._columns[index], self._means[index], {}
        for position in positions:
            if (own := int(column.positions[position])) >= 0:
                repetition = 0
                if column.values and not np.isnan(means[position]):
                    repetition = int(np.nanargmin(np.abs(column.values.values[own] - means[position])))
                items[position] = own * column.experiment.repetitions + repetition
        rows = rows_of(self._db, column.experiment, list(items.values()))
        return {
            position: Attempt(
                column.experiment,
                row,
                None if np.isnan(means[position]) else float(means[position]),
                bool(self._behind[index, position]),
            )
            for position, row in zip(items, rows, strict=True)
        }


def _column(db: Database, first: Experiment, experiment: Experiment, key: str | None) -> _Column:
    pairing, positions = Pairing(db, first, experiment), np.full(first.example_count, -1)
    if 2 * edits_of(pairing).replaced <= len(pairing.in_base):  # or else its ids name other examples
        positions[pairing.in_base] = pairing.in_candidate
    metric = metrics_of(db, experiment).get(key or "")
    values = values_of(db, experiment, metric) if metric else None
    return _Column(experiment, positions, values.as_passes() if values and values.kind == "label" else values)
