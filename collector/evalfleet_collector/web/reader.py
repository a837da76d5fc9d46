"""What the pages and the API show, read from the store and from Redis."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from fastapi import HTTPException

from evalfleet_collector.analysis.comparison.changes import Changes, changes_between
from evalfleet_collector.analysis.comparison.compare import compare
from evalfleet_collector.analysis.comparison.models import Comparison
from evalfleet_collector.analysis.distributions import Bin, distributions_of
from evalfleet_collector.analysis.status import FleetStatus, fleet_status
from evalfleet_collector.analysis.summary.models import Slices, Summary
from evalfleet_collector.analysis.summary.slices import columns_to_slice, slices_of
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.search import RowFilter, count_items, find_items
from evalfleet_collector.web.memo import Memo
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.connection import client_for
from evalfleet_shared.fleet.observer import observe

T = TypeVar("T")

LARGE = 10_000  # items; for fewer, a page always waits for its figures
_PAGE_PATIENCE = 0.6


@dataclass(frozen=True)
class Reader:
    db: Database
    redis_url: str | None
    slow: Memo = field(default_factory=Memo)
    quick: Memo = field(default_factory=Memo)  # apart, so that paging neither waits behind a comparison nor evicts it
    deadline: float | None = None

    def hurried(self) -> "Reader":
        """For one page: it raises Pending rather than keep the browser waiting."""
        return replace(self, deadline=time.monotonic() + _PAGE_PATIENCE)

    def experiment(self, id_or_name: str) -> Experiment:
        try:
            return experiments.find(self.db, id_or_name)
        except Refused as refusal:
            raise HTTPException(404, str(refusal)) from None

    def summary(self, experiment: Experiment) -> Summary:
        if experiment.status == "completed":
            return summary_of(self.db, experiment)
        return self._kept("summary", [experiment], lambda: summary_of(self.db, experiment))

    def distributions(self, experiment: Experiment) -> dict[str, list[Bin]]:
        return self._kept("distributions", [experiment], lambda: distributions_of(self.db, experiment))

    def columns(self, experiment: Experiment) -> list[str]:
        return columns_to_slice(self.db, experiment)

    def slices(self, experiment: Experiment, column: str) -> Slices:
        return self._kept(("slices", column), [experiment], lambda: slices_of(self.db, experiment, column))

    def comparison(self, base: Experiment, candidate: Experiment) -> tuple[Comparison, Changes]:
        def work() -> tuple[Comparison, Changes]:
            return compare(self.db, base, [candidate]).comparisons[0], changes_between(self.db, base, candidate)

        return self._kept("comparison", [base, candidate], work)

    def rows(self, experiment: Experiment, wanted: RowFilter, limit: int, offset: int) -> tuple[int, list[ItemRow]]:
        """How many match, and one page of them."""
        page = partial(find_items, self.db, experiment, wanted, limit, offset)
        total = self._kept(wanted, [experiment], partial(count_items, self.db, experiment, wanted), quick=True)
        numbers = self._kept((wanted, limit, offset), [experiment], page, quick=True) if offset < total else []
        return total, rows_of(self.db, experiment, numbers)

    def row(self, experiment: Experiment, item: int) -> ItemRow:
        if not 0 <= item < experiment.total:
            raise HTTPException(404, f"{experiment.id} has no item {item}.")
        return rows_of(self.db, experiment, [item])[0]

    def fleet(self) -> FleetStatus:
        """Raises RedisUnavailable."""
        if self.redis_url is None:
            return fleet_status(self.db, None)
        with client_for(self.redis_url) as client:
            return fleet_status(self.db, observe(client))

    def _kept(self, what: Hashable, sources: list[Experiment], work: Callable[[], T], quick: bool = False) -> T:
        key = (what, *(source.key for source in sources))
        version = tuple((source.done, source.errored, source.lease_epoch, source.shown_status) for source in sources)
        large = any(source.total >= LARGE for source in sources)
        patience = max(0, self.deadline - time.monotonic()) if large and self.deadline else None
        memo = self.slow if large and not quick else self.quick
        return memo.get(key, version, work, large and any(source.driven for source in sources), patience)
