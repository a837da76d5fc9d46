"""Finds the workers that hand items back, for a bad key or an endpoint out of reach, while others can run them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from evalfleet.runs.triage.outcomes import endpoints_reached
from evalfleet_shared.fleet.messages import Endpoint, Report


@dataclass
class _Halt:
    cause: str
    items: set[int] = field(default_factory=set)
    ran_elsewhere: bool = False


@dataclass
class _Outage:
    """One endpoint's failures on one worker, since that worker last reached it."""

    cause: str
    items: set[int] = field(default_factory=set)
    reached_elsewhere_at: float | None = None  # by one of these items
    has_outlasted_that: bool = False


class HandBacks:
    def __init__(self) -> None:
        self.halts: dict[str, _Halt] = {}  # by worker, the earliest first
        self._outages: dict[tuple[str, Endpoint], _Outage] = {}
        self._reached: set[tuple[str, Endpoint]] = set()
        self._tried: defaultdict[int, set[str]] = defaultdict(set)

    def observe(self, worker: str, report: Report, sent_at: float, now: float) -> None:
        for endpoint in endpoints_reached(report):
            self._reached.add((worker, endpoint))
            self._outages.pop((worker, endpoint), None)
            for (_, missed), outage in self._outages.items():
                if missed == endpoint and report.item in outage.items and outage.reached_elsewhere_at is None:
                    outage.reached_elsewhere_at = now
        if report.ending == "halted":
            self.halts.setdefault(worker, _Halt(report.reason or "it halted")).items.add(report.item)
        elif report.unreachable:
            outage = self._outages.setdefault((worker, report.unreachable), _Outage(report.reason or "no answer"))
            outage.items.add(report.item)
            # A short outage of the provider also moves items, but it does not go on failing for one worker.
            outage.has_outlasted_that |= (
                outage.reached_elsewhere_at is not None and sent_at >= outage.reached_elsewhere_at
            )
            self._tried[report.item].add(worker)

    def note_done(self, items: set[int]) -> None:
        for halt in self.halts.values():
            halt.ran_elsewhere |= not halt.items.isdisjoint(items)
        for item in items if self._tried else ():
            self._tried.pop(item, None)

    def avoided_by(self, item: int, workers: Collection[str]) -> set[str]:
        """An item that all these workers have tried starts its round again."""
        if item in self._tried and self._tried[item].issuperset(workers):
            del self._tried[item]
        return self._tried.get(item, set())

    def sick(self, at_end: bool) -> Iterator[tuple[str, str]]:
        """Yields each worker with the cause."""
        yield from ((worker, halt.cause) for worker, halt in self.halts.items() if halt.ran_elsewhere)
        for (worker, endpoint), outage in self._outages.items():
            never_did = outage.reached_elsewhere_at is not None and (worker, endpoint) not in self._reached
            if outage.has_outlasted_that or (at_end and never_did):
                yield worker, outage.cause

    def causes(self) -> dict[str, str]:
        """Returns the workers that have halted, or do not reach an endpoint, each with the cause."""
        unreachable = {worker: outage.cause for (worker, _), outage in self._outages.items()}
        return {worker: halt.cause for worker, halt in self.halts.items()} | {
            worker: cause for worker, cause in unreachable.items() if worker not in self.halts
        }

    def dismiss(self, worker: str) -> None:
        self.halts.pop(worker, None)
        self._outages = {key: outage for key, outage in self._outages.items() if key[0] != worker}
