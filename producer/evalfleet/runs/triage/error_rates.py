"""Finds the workers on which a step errors, though it succeeds on others.

A worker whose errors stand out is only suspected, since it may have been dealt bad rows. A few of those items run again
elsewhere, for a second opinion. If most then succeed, and its next results stand out too, the worker is sick.
"""

import math
import random
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from evalfleet.runs.triage.outcomes import Outcome, form_of

WINDOW = 100  # a worker's latest results of one step
SECOND_OPINIONS = 5
CHANCE = 1e-4  # low, since a long run looks many times
CHANCE_AT_THE_END = 1e-3
_STREAK_AT_THE_END = 3
_ROUNDS = 3


@dataclass
class _SecondOpinion:
    awaited: set[int]
    untried: list[int]
    rounds: int
    succeeded: int = 0
    failed: int = 0

    @property
    def needs_another_round(self) -> bool:
        """Every item so far had an error of its own, which showed nothing."""
        return bool(self.untried) and not (self.awaited or self.succeeded or self.failed) and self.rounds < _ROUNDS


@dataclass
class StepRecord:
    """One step on one worker."""

    worker: str
    step: str | None
    errors: dict[int, str] = field(default_factory=dict)  # by item, the earliest first
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=WINDOW))  # True for a failure
    has_scored_errors: bool = False
    opinion: _SecondOpinion | None = None
    is_on_probation: bool = False  # the second opinion went against it, and `recent` has only what came since
    suspected: list[int] = field(default_factory=list)  # the items whose errors stood out
    reviewed: int = 0  # how many of the errors there were at the latest second opinion, or acquittal

    @property
    def cause(self) -> str:
        [(commonest, _)] = Counter(self.errors.values()).most_common(1)
        return commonest

    @property
    def items_in_doubt(self) -> list[int]:
        return self.suspected + list(self.errors)[self.reviewed :]

    @property
    def only_fails(self) -> bool:
        return all(self.recent) and bool(self.recent or self.is_on_probation)

    @property
    def streak(self) -> int:
        return sum(takewhile(bool, reversed(self.recent)))

    def acquit(self) -> None:
        self.opinion, self.is_on_probation, self.reviewed = None, False, len(self.errors)


def fisher_p(failed: int, tried: int, others_failed: int, others_tried: int) -> float:
    """Returns the chance of at least that many failures on one worker, if failures fall on any worker alike."""
    failures, total = failed + others_failed, tried + others_tried
    ways = sum(math.comb(failures, k) * math.comb(total - failures, tried - k) for k in range(failed, tried + 1))
    return ways / math.comb(total, tried)


class ErrorRates:
    def __init__(self) -> None:
        self._records: defaultdict[str | None, dict[str, StepRecord]] = defaultdict(dict)  # by step, then worker
        self._awaited: dict[tuple[int, str | None], StepRecord] = {}
        self._dice = random.Random(0)

    def observe(self, worker: str, item: int, outcome: Outcome) -> None:
        records, failed = self._records[outcome.step], outcome.error is not None
        if (suspect := self._awaited.pop((item, outcome.step), None)) and (opinion := suspect.opinion):
            opinion.awaited.discard(item)
            # A row with an error of its own says nothing of the error that the suspect gave it.
            is_alike = outcome.error is not None and form_of(outcome.error) == form_of(suspect.errors[item])
            opinion.failed += is_alike or worker == suspect.worker
            opinion.succeeded += not failed and worker != suspect.worker
            if failed:  # it was picked for having failed, so it says nothing against this worker
                return
        if (record := records.get(worker)) is None:
            record = records[worker] = StepRecord(worker, outcome.step)
        record.recent.append(failed)
        if outcome.error is not None:
            record.errors[item] = sys.intern(outcome.error)
            record.has_scored_errors |= outcome.is_scored

    def avoided_by(self, item: int) -> set[str]:
        """Returns the workers that cannot give this item's second opinion."""
        avoided = set[str]()
        for (awaited, step), suspect in self._awaited.items():
            if awaited == item:
                avoided |= {suspect.worker, *(name for name, one in self._records[step].items() if one.only_fails)}
        return avoided

    def failed_items(self, worker: str) -> dict[str | None, list[int]]:
        return {step: list(records[worker].errors) for step, records in self._records.items() if worker in records}

    def dismiss(self, worker: str) -> None:
        """Drops the records of a worker that has been taken out."""
        for records in self._records.values():
            records.pop(worker, None)

    def suspects(self, workers: Collection[str], at_end: bool) -> Iterator[tuple[StepRecord, list[int]]]:
        """Yields each record that needs a second opinion from one of these workers, with the items to run again."""
        for record in self._with_failures():
            if (opinion := record.opinion) and opinion.needs_another_round:
                yield record, opinion.untried[:SECOND_OPINIONS]
            # Until the end the errors must double between reviews, so that bad rows cost few second opinions.
            is_due = len(record.errors) > record.reviewed * (1 if at_end else 2)
            if record.opinion or record.is_on_probation or not is_due:
                continue
            records = self._records[record.step]
            can_tell = any(w != record.worker and not (w in records and records[w].only_fails) for w in workers)
            if can_tell and (self._stands_out(record) or (at_end and self._ends_badly(record))):
                unreviewed = list(record.errors)[record.reviewed :]
                record.suspected = unreviewed if record.only_fails else unreviewed[-sum(record.recent) :]
                self._dice.shuffle(record.suspected)  # bad rows come together, or in turns
                yield record, record.suspected[:SECOND_OPINIONS]

    def ask_second_opinion(self, record: StepRecord, items: list[int]) -> None:
        if opinion := record.opinion:
            record.opinion = _SecondOpinion(set(items), opinion.untried[len(items) :], opinion.rounds + 1)
        else:
            record.opinion = _SecondOpinion(set(items), record.suspected[len(items) :], rounds=1)
            record.reviewed = len(record.errors)
        self._awaited |= {(item, record.step): record for item in items}

    def weigh_second_opinions(self, at_end: bool) -> None:
        for record in self._with_failures():
            if (opinion := record.opinion) and (at_end or not opinion.awaited) and not opinion.needs_another_round:
                record.opinion, record.is_on_probation = None, opinion.succeeded > opinion.failed
                if record.is_on_probation:
                    record.recent.clear()

    def sick(self, at_end: bool) -> list[StepRecord]:
        return [record for record in self._with_failures() if record.is_on_probation and self._is_sick(record, at_end)]

    def recovered(self, at_end: bool) -> list[StepRecord]:
        """Returns the records whose failures were not the rows' fault, but have stopped."""
        ended = (one for one in self._with_failures() if one.is_on_probation and (at_end or len(one.recent) == WINDOW))
        return [record for record in ended if not self._is_sick(record, at_end)]

    def _is_sick(self, record: StepRecord, at_end: bool) -> bool:
        """At the end no more results will come, so the second opinion decides unless the worker has recovered."""
        return self._stands_out(record) or (at_end and (not record.recent or any(record.recent)))

    def _with_failures(self) -> list[StepRecord]:
        return [record for records in self._records.values() for record in records.values() if record.errors]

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
        # A model can make a tool fail, and to ask again for each such answer would raise its score.
        is_long = streak >= _STREAK_AT_THE_END or (streak == len(record.recent) and not record.has_scored_errors)
        return is_long and (others_failed / max(1, others_tried)) ** streak < CHANCE_AT_THE_END
