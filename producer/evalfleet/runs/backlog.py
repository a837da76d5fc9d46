"""The items that wait to be sent: first those that came back, then the next of the dataset."""

from collections.abc import Collection, Iterable, Iterator
from heapq import nsmallest

from evalfleet_collector.store import work
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.fleet.messages import Task


class Backlog:
    def __init__(self, lease: Lease) -> None:
        self._db, self._experiment = lease.db, lease.experiment
        self._unsent: Iterator[int] = iter(())
        self.returned: set[int] = set()

    def put_back(self, items: Iterable[int]) -> None:
        self.returned.update(items)

    def take(self, count: int, outstanding: Collection[int], only_returned: bool = False) -> list[Task]:
        """With nothing outstanding it looks through the store again, so an item that slips through is still run."""
        numbers = nsmallest(count, self.returned)
        for again in () if only_returned else (False, True):
            if again and not numbers and not outstanding:
                self._unsent = work.unfinished_items(self._db, self._experiment)
            while len(numbers) < count and (item := next(self._unsent, None)) is not None:
                numbers.append(item)
                self.returned.add(item)  # until the store has answered
        wanted = [item for item in dict.fromkeys(numbers) if item not in outstanding]
        tasks = work.tasks_for(self._db, self._experiment, wanted) if wanted else []
        self.returned.difference_update(numbers)
        return tasks
