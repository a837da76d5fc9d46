"""Finds the experiment and the item that a run's id stands for, and the other way round."""

from dataclasses import dataclass
from uuid import UUID

from evalfleet_collector.store import experiments, feedback
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.run_ids import call_number, is_of_an_item, item_run_id, stem_of


@dataclass(frozen=True)
class StoredRun:
    experiment: Experiment
    item: int
    call: int | None


class RunFinder:
    """It remembers the items of each experiment in which it finds a run, since feedback comes for many in a row."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, str, int]] = {}  # the experiment's two keys and the item, by an id's stem

    def find(self, db: Database, run_id: UUID) -> StoredRun | None:
        """Returns None for a run that was made outside any experiment. Raises Refused if its experiment is not here."""
        if not is_of_an_item(run_id):
            return None
        stem = stem_of(run_id)
        if stem in self._known:
            pk, key, item = self._known[stem]
            if (experiment := experiments.by_pk(db, pk)) and experiment.key == key:
                return StoredRun(experiment, item, call_number(run_id))
        for pk in feedback.experiments_with_runs(db):
            if (experiment := experiments.by_pk(db, pk)) and stem in (items := _items_of(db, experiment)):
                self._known |= {each: (pk, experiment.key, item) for each, item in items.items()}
                return StoredRun(experiment, items[stem], call_number(run_id))
        fix = "It may have been deleted, or run with upload_runs=False or on another store."
        raise Refused(Problem(f"The experiment of the run {run_id} is not in this store.", fix))


def _items_of(db: Database, experiment: Experiment) -> dict[int, int]:
    repetitions = experiment.repetitions
    return {
        stem_of(item_run_id(experiment.id, example_id, repetition)): position * repetitions + repetition
        for position, example_id in feedback.example_ids(db, experiment.pk)
        for repetition in range(repetitions)
    }


def run_id_of(db: Database, experiment: Experiment, item: int) -> UUID:
    position, repetition = divmod(item, experiment.repetitions)
    [(_, example_id)] = feedback.example_ids(db, experiment.pk, position)
    return item_run_id(experiment.id, example_id, repetition)
