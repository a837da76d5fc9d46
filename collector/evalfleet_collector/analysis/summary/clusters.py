"""Finds which examples count as one unit: those that share the `cluster` column, or the turns of a conversation."""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic_core import from_json

from evalfleet_collector.analysis.summary.models import ClusterCounts
from evalfleet_collector.analysis.summary.values import Positions, cached
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conditions import NO_CELL, Fields, canonical, cell_in, values_in

# A derived id that is repeated has a number after its turn's.
_TURN_ID = re.compile(r"(?P<row>.*)#(?P<turn>[0-9]+)(?P<repeat>-[0-9]+)?", re.DOTALL)


@dataclass(frozen=True)
class Clustering:
    """How a sequence of examples is clustered, and by what."""

    units: Units
    column: str | None = None
    has_turns: bool = False

    def take(self, positions: Positions) -> "Clustering":
        return replace(self, units=self.units.take(positions))

    def are_tasks(self, repetitions: int) -> bool:
        """Returns whether a cluster's rows are the trials of one task. Turns never are, and repetitions come first."""
        return repetitions == 1 and not self.has_turns

    def counts(self, repetitions: int) -> ClusterCounts | None:
        if not (units := self.units).clusters:
            return None
        return ClusterCounts(
            column=self.column,
            count=units.count,
            effective=units.effective,
            smallest=int(units.sizes.min()),
            largest=int(units.sizes.max()),
            are_tasks=self.are_tasks(repetitions),
        )

    def __str__(self) -> str:
        return f"by {self.column}" if self.column else "by conversation"


def clustering_of(db: Database, experiment: Experiment) -> Clustering:
    column = experiment.plan.spec.cluster
    if column is None and not scans.any_id_holds(db, experiment, "#"):  # which spares reading the examples
        return Clustering(Units(experiment.example_count))
    return cached(experiment, "clusters", lambda: _read(db, experiment, column), is_final=True)


def _read(db: Database, experiment: Experiment, column: str | None) -> Clustering:
    clustering = cluster(fields_in(scans.example_documents(db, experiment)), column)
    # An experiment that is deleted meanwhile has lost examples.
    is_whole = clustering.units.examples == experiment.example_count
    return clustering if is_whole else Clustering(Units(experiment.example_count))


def fields_in(documents: Iterable[str]) -> Iterator[Fields]:
    return (from_json(document, cache_strings="keys") for document in documents)


def cluster(examples: Iterable[Fields], column: str | None) -> Clustering:
    """An example with a blank cell stays with its conversation, or else alone. Only hashes are kept in memory."""
    hashes, has_turns = array("q"), False
    for position, (example, conversation) in enumerate(_with_conversations(examples)):
        label = label_in(cell_in(example, column)) if column else None
        hashes.append(hash(label or conversation or (position,)))
        has_turns = has_turns or conversation is not None
    return Clustering(Units.of(np.asarray(hashes)), column, has_turns)


def label_in(cell: Any) -> str | None:
    """Returns one spelling for 1, "1" and 1.0, or None for a blank cell. A list is one value."""
    if type(cell) is int:  # the commonest case, at a fraction of the time
        return str(cell)
    if cell is NO_CELL or cell in ([], {}):
        return None
    text = as_text(cell) if isinstance(cell, list) else values_in(cell)[0]
    return text and canonical(text)


def _with_conversations(examples: Iterable[Fields]) -> Iterator[tuple[Fields, tuple[str, str] | None]]:
    """Yields each example with what names its conversation, if it is a turn: a '#' in its id does not make it one."""
    conversation, last_turn = ("", ""), 0
    for example in examples:
        turn = example.get("metadata", {}).get("turn")
        if type(turn) is not int or not (named := _TURN_ID.fullmatch(example["id"])) or named["turn"] != str(turn):
            yield example, None
            continue
        # Each turn's repeats are numbered apart, so a conversation goes by the number of its first.
        if named["row"] != conversation[0] or turn <= last_turn:
            conversation = named["row"], named["repeat"] or ""
        last_turn = turn
        yield example, conversation


def shared_clustering(sides: dict[str, Clustering]) -> tuple[Units, str | None]:
    """Chooses the units for comparing experiments, given by id on the same examples, with a note if they differ.

    They are those of the first that has any clusters. A column comes before conversations, which it holds whole.
    """
    owner, chosen = min(sides.items(), key=lambda side: (not side[1].units.clusters, side[1].column is None))
    if not (others := [name for name, side in sides.items() if not side.units.groups_like(chosen.units)]):
        return chosen.units, None
    return chosen.units, f"{owner} is clustered {chosen}, unlike {others[0]}. The comparison uses those clusters."
