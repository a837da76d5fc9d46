"""Finds the experiment and the item that a run's id stands for, and the other way round."""

from dataclasses import dataclass
from uuid import UUID

from evalfleet_collector.store import experiments, feedback
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.run_ids import RunAddress, experiment_digest, item_digest


@dataclass(frozen=True)
class StoredRun:
    experiment: Experiment
    item: int
    call: int | None


class RunFinder:
    """It remembers the items of the last experiment, since feedback comes for many of its runs in a row."""

    def __init__(self) -> None:
        self._last: tuple[str, dict[int, int]] = ("", {})

    def find(self, db: Database, run_id: UUID) -> StoredRun | None:
        """Returns None for a run that was made outside any experiment. Raises Refused if its experiment is not here."""
        if (address := RunAddress.in_id(run_id)) is None:
            return None
        for pk, experiment_id in feedback.experiment_ids(db):
            experiment = experiments.by_pk(db, pk) if experiment_digest(experiment_id) == address.experiment else None
            if experiment and (item := self._items(db, experiment).get(address.item)) is not None:
                return StoredRun(experiment, item, address.call)
        fix = "It may have been deleted, or run with upload_runs=False or on another store."
        raise Refused(Problem(f"The experiment of the run {run_id} is not in this store.", fix))

    def _items(self, db: Database, experiment: Experiment) -> dict[int, int]:
        key, items = self._last
        if key != experiment.key:
            repetitions = experiment.repetitions
            items = {
                item_digest(experiment.id, example_id, repetition): position * repetitions + repetition
                for position, example_id in feedback.example_ids(db, experiment.pk)
                for repetition in range(repetitions)
            }
            self._last = experiment.key, items
        return items


def address_of(db: Database, experiment: Experiment, item: int) -> RunAddress:
    position, repetition = divmod(item, experiment.repetitions)
    [(_, example_id)] = feedback.example_ids(db, experiment.pk, position)
    return RunAddress.of(experiment.id, example_id, repetition)
