"""What evaluate_comparative returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from evalfleet.api.places import Places
from evalfleet_collector.pairwise.models import Preference
from evalfleet_collector.store import experiments
from evalfleet_collector.store.rows import ItemRow, all_rows
from evalfleet_collector.summary.models import Summary
from evalfleet_shared.pairwise import PAIR_COLUMN, Pair
from evalfleet_worker.evaluators.function_types import example_of, run_of


@dataclass(frozen=True)
class Judgement:
    """Of one pair, over both orders."""

    key: str
    scores: dict[UUID, float]  # by run: 1 for the winner and 0 for the loser, or 0.5 each; empty if it errored
    comment: str | None
    error: str | None


@dataclass(frozen=True)
class ComparativeResults:
    """Sized and iterable: a dict for each pair, with its `example` and `evaluation_results`."""

    summary: Summary = field(repr=False)
    experiments: list[str]  # the ids of those compared, the base first
    _places: Places = field(repr=False)

    @property
    def experiment_name(self) -> str:
        """The id of the experiment that holds the judgements."""
        return self.summary.id

    @property
    def preferences(self) -> dict[str, Preference]:
        """The win rate and its counts, by key."""
        return self.summary.pairwise.preferences if self.summary.pairwise else {}

    def __len__(self) -> int:
        return self.summary.items.total

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self._places.store() as db:
            yield from map(self._judged, all_rows(db, experiments.find(db, self.summary.id)))

    def _judged(self, row: ItemRow) -> dict[str, Any]:
        example = example_of(row.example)
        answers = Pair.model_validate(example.metadata.pop(PAIR_COLUMN)).answers
        runs = [
            run_of(row.example, row.repetition, given[row.repetition], experiment_id)
            for given, experiment_id in zip(answers, self.experiments, strict=True)
        ]
        results: dict[str, Any] = {"runs": runs}
        for key, preference in self.preferences.items():
            if found := row.metrics.get(key):
                base, candidate = runs[0], runs[self.experiments.index(preference.candidate, 1)]
                scores = {base.id: 1 - found.value, candidate.id: found.value} if isinstance(found.value, float) else {}
                results[f"feedback.{key}"] = Judgement(key, scores, found.reason, found.error)
        return {"example": example, "evaluation_results": results}
