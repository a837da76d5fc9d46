"""What the pages and the API show, read from the store and from Redis."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from fastapi import HTTPException

from evalfleet_collector.analysis.comparison.changes import Changes, changes_between
from evalfleet_collector.analysis.comparison.compare import Comparison, compare
from evalfleet_collector.analysis.distributions import Histogram, distributions_of
from evalfleet_collector.analysis.explanation.stored import explanation_if_any
from evalfleet_collector.analysis.labels.samples import stamp
from evalfleet_collector.analysis.leaderboard import contenders_of, leaderboard_of
from evalfleet_collector.analysis.status import FleetStatus, fleet_status
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.models import Slices, Summary
from evalfleet_collector.analysis.summary.slices import slices_of
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.analysis.trends import runs_in_trend, shared_examples
from evalfleet_collector.present.leaderboard import LeaderboardReport, build_leaderboard_report
from evalfleet_collector.store import experiments, rejudgings
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.search import RowFilter, check_metric, count_items, find_items, ordered_items
from evalfleet_collector.web.cache import Cache
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.connection import client_for, observe

T = TypeVar("T")

LARGE = 10_000  # items; for fewer, a page always waits for its figures
_PAGE_TIMEOUT = 0.6  # seconds


@dataclass(frozen=True)
class Reader:
    db: Database
    redis_url: str | None
    slow: Cache = field(default_factory=Cache)
    quick: Cache = field(default_factory=Cache)  # so that paging neither waits behind a comparison nor evicts it
    deadline: float | None = None

    def with_deadline(self) -> "Reader":
        """Returns a reader for one page, which raises Pending instead of keeping the browser waiting."""
        return replace(self, deadline=time.monotonic() + _PAGE_TIMEOUT)

    def experiment(self, id_or_name: str) -> Experiment:
        try:
            return experiments.find(self.db, id_or_name)
        except Refused as refusal:
            raise HTTPException(404, str(refusal)) from None

    def summary(self, experiment: Experiment) -> Summary:
        if experiment.status == "completed":
            return summary_of(self.db, experiment)
        return self._cached("summary", [experiment], lambda: summary_of(self.db, experiment))

    def distributions(self, experiment: Experiment) -> dict[str, Histogram]:
        return self._cached("distributions", [experiment], lambda: distributions_of(self.db, experiment))

    def slices(self, experiment: Experiment, column: str) -> Slices:
        return self._cached(("slices", column), [experiment], lambda: slices_of(self.db, experiment, column))

    def comparison(self, base: Experiment, candidate: Experiment) -> tuple[Comparison, Changes]:
        def compute() -> tuple[Comparison, Changes]:
            return compare(self.db, base, [candidate]).comparisons[0], changes_between(self.db, base, candidate)

        return self._cached("comparison", [base, candidate], compute)

    def explanation(self, base: Experiment, candidate: Experiment) -> Explanation | None:
        rejudging = rejudgings.of(self.db, candidate, base)
        sources = [base, candidate, *([rejudging] if rejudging else [])]
        return self._cached("explanation", sources, lambda: explanation_if_any(self.db, base, candidate))

    def leaderboard(self, ids_or_names: list[str], metric: str | None) -> LeaderboardReport:
        try:
            entrants, matrix = contenders_of(self.db, ids_or_names)
        except Refused as refusal:
            raise HTTPException(404, str(refusal)) from None

        def compute() -> LeaderboardReport:
            return build_leaderboard_report(self.db, entrants, leaderboard_of(self.db, entrants, metric, matrix))

        labels = tuple(stamp(self.db, each) for each in entrants)  # which can settle a verdict
        return self._cached(("leaderboard", matrix, metric, labels), entrants, compute)

    def shared_examples(self, name: str) -> dict[str, int]:
        runs = runs_in_trend(self.db, name)
        return self._cached("shared examples", runs, lambda: shared_examples(self.db, runs))

    def check(self, experiment: Experiment, filters: RowFilter) -> None:
        """Raises Refused for a metric that a finished experiment lacks. Until then, a function may yet return it."""
        if filters.metric is not None and experiment.done == experiment.total:
            check_metric(self.db, experiment, filters.metric)

    def matching_rows(self, experiment: Experiment, filters: RowFilter) -> Sequence[int]:
        """Returns the numbers of all the items that match, in the order of their pages."""
        compute = partial(ordered_items, self.db, experiment, filters)
        return self._cached(("matching", filters), [experiment], compute, quick=True)

    def count_rows(self, experiment: Experiment, filters: RowFilter) -> int:
        if filters.reads_records:
            return len(self.matching_rows(experiment, filters))
        return self._cached(filters, [experiment], partial(count_items, self.db, experiment, filters), quick=True)

    def rows(self, experiment: Experiment, filters: RowFilter, limit: int, offset: int) -> tuple[int, list[ItemRow]]:
        """Returns how many rows match, and one page of them."""
        total = self.count_rows(experiment, filters)
        if filters.reads_records:
            numbers = list(self.matching_rows(experiment, filters)[offset : offset + limit])
        else:
            page = partial(find_items, self.db, experiment, filters, limit, offset)
            numbers = self._cached((filters, limit, offset), [experiment], page, quick=True) if offset < total else []
        return total, rows_of(self.db, experiment, numbers)

    def fleet(self) -> FleetStatus:
        """Raises RedisUnavailable."""
        if self.redis_url is None:
            return fleet_status(self.db, None)
        with client_for(self.redis_url) as client:
            return fleet_status(self.db, observe(client))

    def _cached(self, subject: Hashable, sources: list[Experiment], compute: Callable[[], T], quick: bool = False) -> T:
        key = (subject, *(source.key for source in sources))
        version = tuple(map(_version, sources))
        large = any(source.total >= LARGE for source in sources)
        timeout = max(0, self.deadline - time.monotonic()) if large and self.deadline else None
        cache = self.slow if large and not quick else self.quick
        return cache.get(key, version, compute, large and any(source.leased for source in sources), timeout)


def _version(source: Experiment) -> Hashable:
    """While it runs, answers and scores come in that change none of its counts, so each reading of it is new."""
    return source.done, source.errored, source.lease_epoch, source.shown_status, source.leased and source.now
