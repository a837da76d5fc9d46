"""Lines up all the examples of two experiments: the candidate's in their order, and then those that it lacks."""

from array import array
from collections import defaultdict
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.explanation.attribution import Columns
from evalfleet_collector.analysis.summary.clusters import clustering_of
from evalfleet_collector.analysis.summary.slices import columns_to_slice
from evalfleet_collector.analysis.summary.values import Positions, cached
from evalfleet_collector.stats.effects import Mask
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.conditions import cell_in, values_in

T = TypeVar("T", bound=np.generic)

_MAX_VALUES, _MAX_LENGTH = 200, 200  # of a column's values; an example with another is in no slice


class Alignment:
    def __init__(self, db: Database, base: Experiment, candidate: Experiment) -> None:
        self.db, self.base, self.candidate = db, base, candidate
        self.pairing = pairing = Pairing(db, base, candidate)
        self.size = candidate.example_count + base.example_count - len(pairing.in_base)
        self.of_candidate: Positions = np.arange(candidate.example_count)
        self.of_base: Positions = np.full(base.example_count, -1)
        self.of_base[pairing.in_base] = pairing.in_candidate
        self.of_base[self.of_base < 0] = np.arange(candidate.example_count, self.size)

    def spread(self, places: Positions, values: NDArray[T], missing: float = 0) -> NDArray[T]:
        """Returns an array over all the examples, with these values at these places."""
        spread = np.full(self.size, missing, values.dtype)
        spread[places] = values
        return spread

    def mask(self, places: "Positions | array[int]") -> Mask:
        return self.spread(np.asarray(places, np.int64), np.array(True))

    @cached_property
    def retrieved_anew(self) -> Mask:
        """What was retrieved for a recorded answer is the target's doing, although it is in the dataset."""
        return self.mask(edits_of(self.pairing).retrieval_positions)

    @cached_property
    def edited(self) -> Mask:
        return self.mask(edits_of(self.pairing).positions) & ~self.retrieved_anew

    @cached_property
    def identical(self) -> Mask:
        """The examples whose answers are the same on both sides, in every repetition."""
        pairing = self.pairing
        before, after = (_answer_hashes(self.db, side) for side in (self.base, self.candidate))
        before, after = before[pairing.in_base], after[pairing.in_candidate]
        if before.shape == after.shape:
            same = (before == after).all(axis=1)
        else:
            same = (np.hstack([before, after]) == before[:, :1]).all(axis=1)
        return self.mask(pairing.in_candidate[same]) & ~self.retrieved_anew

    @cached_property
    def units(self) -> Units:
        """An example that only one side has joins the shared examples of its cluster there."""
        pairing, shared = self.pairing, self.pairing.units.codes
        labels = np.arange(self.size)
        if shared is not None:
            labels[pairing.in_candidate] = self.size + shared
        sides = ((self.base, self.of_base, pairing.in_base), (self.candidate, self.of_candidate, pairing.in_candidate))
        for side, places, in_both in sides:
            if (codes := clustering_of(self.db, side).units.codes) is not None:
                of_cluster = np.empty(codes.max() + 1, np.int64)
                of_cluster[codes] = labels[places]
                of_cluster[codes[in_both]] = labels[places[in_both]]
                alone = ~np.isin(np.arange(len(codes)), in_both)
                labels[places[alone]] = of_cluster[codes[alone]]
        return Units.of(labels)

    @cached_property
    def columns(self) -> Columns:
        """The candidate's slices, read in one pass."""
        names = columns_to_slice(self.db, self.candidate)
        slices = {name: defaultdict[str | None, "array[int]"](lambda: array("i")) for name in names}
        for position, document in enumerate(scans.example_documents(self.db, self.candidate) if names else ()):
            fields = from_json(document, cache_strings="keys")
            for name, members in slices.items():
                for value in values_in(cell_in(fields, name)):
                    if value in members or (len(members) < _MAX_VALUES and len(value or "") <= _MAX_LENGTH):
                        members[value].append(position)
        return {name: {value: np.asarray(each) for value, each in members.items()} for name, members in slices.items()}


def _answer_hashes(db: Database, experiment: Experiment) -> Positions:
    """Returns examples by repetitions."""

    def read() -> Positions:
        hashes = np.zeros(experiment.total, np.int64)
        for page in scans.answer_id_pages(db, experiment):
            hashes[[item for item, _ in page]] = [hash(identity) for _, identity in page]
        return hashes.reshape(-1, experiment.repetitions)

    return cached(experiment, "answer hashes", read)
