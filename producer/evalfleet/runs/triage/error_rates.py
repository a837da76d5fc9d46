"""Finds the workers on which a step errors, though it succeeds on others.

A worker whose errors stand out is only suspected, since it may have been dealt bad rows. A few of those items run again
elsewhere, for a second opinion. If most then succeed, and its next results stand out too, the worker is sick.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from evalfleet.runs.triage.outcomes import Outcome

WINDOW = 100  # a worker's latest results of one step
SECOND_OPINIONS = 5
CHANCE = 1e-4  # low, since a long run looks many times
CHANCE_AT_THE_END = 1e-3
_STREAK_AT_THE_END = 3


@dataclass
class _SecondOpinion:
    awaited: set[int]
    succeeded: int = 0
    failed: int = 0


@dataclass
class StepRecord:
    """One step on one worker."""

    worker: str
    step: str | None
    cause: str = ""
    failed_items: list[int] = field(default_factory=list)
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=WINDOW))  # True for a failure
    opinion: _SecondOpinion | None = None
    is_on_probation: bool = False  # the second opinion went against it, and `recent` has only what came since
    suspected_from: int = 0  # the place in `failed_items` of the first failure that stood out
    next_review: int = 1  # a number of failures; it doubles, so that bad rows cost few second opinions

    @property
    def only_fails(self) -> bool:
        return all(self.recent) and bool(self.recent or self.is_on_probation)

    @property
    def streak(self) -> int:
        return sum(takewhile(bool, reversed(self.recent)))

    def acquit(self) -> None:
        self.opinion, self.is_on_probation, self.next_review = None, False, 2 * len(self.failed_items)


def fisher_p(failed: int, tried: int, others_failed: int, others_tried: int) -> float:
    """Returns the chance of at least that many failures on one worker, if failures fall on any worker alike."""
    failures, total = failed + others_failed, tried + others_tried
    ways = sum(math.comb(failures, k) * math.comb(total - failures, tried - k) for k in range(failed, tried + 1))
    return ways / math.comb(total, tried)


class ErrorRates:
    def __init__(self) -> None:
        self._records: defaultdict[str | None, dict[str, StepRecord]] = defaultdict(dict)  # by step, then worker
        self._awaited: dict[tuple[int, str | None], StepRecord] = {}

    def observe(self, worker: str, item: int, outcome: Outcome) -> None:
        records, failed = self._records[outcome.step], outcome.error is not None
        if (suspect := self._awaited.pop((item, outcome.step), None)) and (opinion := suspect.opinion):
            opinion.awaited.discard(item)
            opinion.failed += failed or worker == suspect.worker
            opinion.succeeded += not failed and worker != suspect.worker
            if failed:  # it was picked for having failed, so it says nothing against this worker
                return
        if (record := records.get(worker)) is None:
            record = records[worker] = StepRecord(worker, outcome.step)
        record.recent.append(failed)
        if outcome.error is not None:
            record.failed_items.append(item)
            record.cause = outcome.error

    def avoided_by(self, item: int) -> set[str]:
        """Returns the workers that cannot give this item's second opinion."""
        avoided = set[str]()
        for (awaited, step), suspect in self._awaited.items():
            if awaited == item:
                avoided |= {suspect.worker, *(name for name, one in self._records[step].items() if one.only_fails)}
        return avoided

    def failed_items(self, worker: str) -> dict[str | None, list[int]]:
        return {step: records[worker].failed_items for step, records in self._records.items() if worker in records}

    def dismiss(self, worker: str) -> None:
        """Drops the records of a worker that has been taken out."""
        for records in self._records.values():
            records.pop(worker, None)

    def suspects(self, workers: Collection[str], at_end: bool) -> Iterator[tuple[StepRecord, list[int]]]:
        """Yields each record that needs a second opinion from one of these workers, with the items to run again."""
        for record in self._with_failures():
            if record.opinion or record.is_on_probation or len(record.failed_items) < record.next_review:
                continue
            records = self._records[record.step]
            can_tell = any(w != record.worker and not (w in records and records[w].only_fails) for w in workers)
            if can_tell and (self._stands_out(record) or (at_end and self._ends_badly(record))):
                yield record, record.failed_items[-SECOND_OPINIONS:]

    def ask_second_opinion(self, record: StepRecord, items: list[int]) -> None:
        record.opinion = _SecondOpinion(set(items))
        record.suspected_from = 0 if record.only_fails else len(record.failed_items) - sum(record.recent)
        self._awaited |= {(item, record.step): record for item in items}

    def sick(self, at_end: bool) -> Iterator[StepRecord]:
        """At the end no more results will come, so the second opinion decides unless the worker has recovered."""
        for record in self._with_failures():
            if (opinion := record.opinion) and (at_end or not opinion.awaited):
                record.acquit()
                if opinion.succeeded > opinion.failed:
                    record.is_on_probation = True
                    record.recent.clear()
            if not record.is_on_probation:
                continue
            if self._stands_out(record) or (at_end and (not record.recent or any(record.recent))):
                yield record

    def recovered(self, at_end: bool) -> Iterator[StepRecord]:
        """Yields the records whose failures were not the rows' fault, but have stopped. Ask `sick` first."""
        on_probation = (record for record in self._with_failures() if record.is_on_probation)
        return (record for record in on_probation if at_end or len(record.recent) == WINDOW)

    def _with_failures(self) -> list[StepRecord]:
        return [record for records in self._records.values() for record in records.values() if record.failed_items]

    def _others(self, record: StepRecord) -> tuple[int, int]:
        """Returns the recent failures and results of the other workers, without those that may be sick as well."""
        others = [one for one in self._records[record.step].values() if one is not record and not one.only_fails]
        return sum(sum(one.recent) for one in others), sum(len(one.recent) for one in others)

    def _stands_out(self, record: StepRecord) -> bool:
        failed, tried, (others_failed, others_tried) = sum(record.recent), len(record.recent), self._others(record)
        is_higher = failed * others_tried > others_failed * tried
        return is_higher and fisher_p(failed, tried, others_failed, others_tried) < CHANCE

    def _ends_badly(self, record: StepRecord) -> bool:
        """A short run gives too few results for the test, and a fast worker may have taken every item."""
        streak, (others_failed, others_tried) = record.streak, self._others(record)
        is_long = streak >= min(_STREAK_AT_THE_END, len(record.recent))
        return is_long and (others_failed / max(1, others_tried)) ** streak < CHANCE_AT_THE_END
