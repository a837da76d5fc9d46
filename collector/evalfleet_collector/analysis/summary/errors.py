"""Counts an experiment's errors by step and cause, and describes each cause by its first item."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from evalfleet_collector.analysis.summary.causes import form_of
from evalfleet_collector.analysis.summary.models import ErrorCount
from evalfleet_collector.store import rows, scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.records.simulation import USER_FAILED

COMMONEST_ERRORS = 10


@dataclass(slots=True)
class _Group:
    """It holds no message, since there may be a group for every item."""

    step: str
    key: str | None  # of the first item's errored metric; None for the target
    first_item: int
    first_message: int  # its hash
    last_item: int = -1
    count: int = 0
    messages_differ: bool = False


def commonest_errors(db: Database, experiment: Experiment) -> list[ErrorCount]:
    groups: dict[int, _Group] = {}
    for item, step, key, message in _errors(db, experiment):
        identity = hash((key is None, step, form_of(message)))
        group = groups.get(identity) or groups.setdefault(identity, _Group(step, key, item, hash(message)))
        group.count += item != group.last_item  # a step's error is on each of its metrics
        group.messages_differ |= hash(message) != group.first_message
        group.last_item = item
    commonest = heapq.nsmallest(COMMONEST_ERRORS, groups.values(), key=lambda group: (-group.count, group.step))
    firsts = {row.item: row for row in rows.rows_of(db, experiment, [group.first_item for group in commonest])}
    counts = [count for group in commonest if (count := _described(group, firsts[group.first_item]))]
    return sorted(counts, key=lambda error: (-error.count, error.step, error.cause))


def _errors(db: Database, experiment: Experiment) -> Iterator[tuple[int, str, str | None, str]]:
    """Where the target failed, the evaluators' errors only repeat that, and are left out."""
    failed = set()
    for item, message in scans.answer_errors(db, experiment):
        failed.add(item)
        yield item, "user" if message.startswith(USER_FAILED) else "target", None, message
    yield from (error for error in scans.score_errors(db, experiment) if error[0] not in failed)


def _described(group: _Group, first: rows.ItemRow) -> ErrorCount | None:
    """Returns None if the item has been run again since it was counted."""
    failure = first.answer if group.key is None else first.metrics.get(group.key)
    if failure is None or failure.error is None:
        return None
    return ErrorCount(
        step=group.step,
        cause=failure.error,
        count=group.count,
        example_id=first.example.id,
        messages_differ=group.messages_differ,
        frame=failure.frame,
        hint=failure.hint,
    )
