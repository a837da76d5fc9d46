"""The items that wait to be sent: first those that came back, then the next of the dataset."""

from collections.abc import Collection, Iterator

from evalfleet_collector.store import work
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.fleet.messages import Task


class Backlog:
    def __init__(self, db: Database, experiment: Experiment) -> None:
        self._db, self._experiment = db, experiment
        self._returned: set[int] = set()
        self._unsent: Iterator[int] = iter(())

    def put_back(self, item: int) -> None:
        self._returned.add(item)

    def take(self, count: int, outstanding: Collection[int]) -> list[Task]:
        """With nothing outstanding it looks through the store again, so an item that slips through is still run."""
        numbers = sorted(self._returned)[:count]
        self._returned.difference_update(numbers)
        for again in (False, True):
            if again and not numbers and not outstanding:
                self._unsent = work.unfinished_items(self._db, self._experiment)
            while len(numbers) < count and (item := next(self._unsent, None)) is not None:
                numbers.append(item)
        numbers = [item for item in dict.fromkeys(numbers) if item not in outstanding]
        return work.tasks_for(self._db, self._experiment, numbers) if numbers else []
