"""Summarizes an experiment's metrics for each value of a column."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from evalfleet_collector.analysis.summary.clusters import clustering_of
from evalfleet_collector.analysis.summary.metrics import summarize_groups
from evalfleet_collector.analysis.summary.models import Slice, Slices
from evalfleet_collector.analysis.summary.values import Positions, metrics_of, values_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import examples_at
from evalfleet_collector.store.scans import example_documents, example_documents_at
from evalfleet_collector.store.slice_filter import slice_key
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.conditions import NO_CELL, cell_in, values_in
from evalfleet_shared.records.examples import Example

_SAMPLE = 300
_FEW_VALUES, _SHORT_VALUE = 40, 60


def slices_of(db: Database, experiment: Experiment, column: str, limit: int = 50) -> Slices:
    """Returns the `limit` largest slices. An example whose cell is a list is in the slice of each entry."""
    groups = _largest_groups(db, experiment, column, limit)
    slices = [
        Slice(
            value=value and shorten(value),
            key=slice_key(column, value),
            examples=len(group),
            items=len(group) * experiment.repetitions,
            metrics={},
        )
        for value, group in groups.items()
    ]
    clustering = clustering_of(db, experiment)
    for key, metric in metrics_of(db, experiment).items():
        summaries = summarize_groups(
            db, experiment, values_of(db, experiment, metric), clustering, list(groups.values())
        )
        for part, summary in zip(slices, summaries, strict=True):
            part.metrics[key] = summary
    shown = np.zeros(experiment.example_count, bool)
    for group in groups.values():
        shown[group] = True
    return Slices(column=column, slices=slices, left_out=int((~shown).sum()))


def columns_to_slice(db: Database, experiment: Experiment) -> list[str]:
    """Returns the columns that have a few short, repeated values in a sample of the examples."""
    sample = _sample(db, experiment)
    seen: dict[str, set[str | None]] = defaultdict(set)
    for example in sample:
        for column, cell in example.columns.items():
            seen[column].update(values_in(cell))
    bound = experiment.plan.bound_columns()
    return [
        column
        for column, values in seen.items()
        if column not in bound
        and column not in sample[0].contexts
        and 2 <= len(values) <= min(_FEW_VALUES, len(sample) / 2)
        and all(len(value or "") <= _SHORT_VALUE for value in values)
    ]


def cells_of(db: Database, experiment: Experiment, column: str) -> Iterator[Any]:
    """Yields each example's value in the column, or NO_CELL. Raises Refused at the end if none has the column."""
    exists = False
    for document in example_documents(db, experiment):
        cell = _cell_in(document, column)
        exists = exists or cell is not NO_CELL
        yield cell
    if not exists:
        known = dict.fromkeys(name for example in _sample(db, experiment) for name in example.columns)
        raise Refused(Problem(f"{experiment.id} has no column {column!r}.", suggest(column, known)))


def _cell_in(document: str, column: str) -> Any:
    """Returns a stored example's value in a column or at a dotted path, or NO_CELL."""
    return cell_in(from_json(document, cache_strings="keys"), column)


def _largest_groups(db: Database, experiment: Experiment, column: str, limit: int) -> dict[str | None, Positions]:
    """Values are grouped by their hashes, so that a column of long, distinct texts costs no memory."""
    positions, hashes = array("q"), array("q")
    for position, cell in enumerate(cells_of(db, experiment, column)):
        for value in values_in(cell):
            positions.append(position)
            hashes.append(hash(value))
    members, member_hashes = np.asarray(positions), np.asarray(hashes)
    distinct, firsts, sizes = np.unique(member_hashes, return_index=True, return_counts=True)
    groups = {}
    for index in np.lexsort((firsts, -sizes))[:limit]:
        [document] = example_documents_at(db, experiment, [int(members[firsts[index]])])
        value = next(value for value in values_in(_cell_in(document, column)) if hash(value) == distinct[index])
        groups[value] = members[member_hashes == distinct[index]]
    return groups


def _sample(db: Database, experiment: Experiment) -> list[Example]:
    count = experiment.example_count
    drawn = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
    return examples_at(db, experiment, sorted(drawn.tolist()))
