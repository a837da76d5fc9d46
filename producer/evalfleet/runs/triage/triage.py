"""Decides whose fault a failure is: its row's, one worker's, or the setup's. Only the first kind stays an error."""

import random
from collections.abc import Collection, Iterable, Mapping

from evalfleet.runs.state import RunState
from evalfleet.runs.triage.error_rates import ErrorRates
from evalfleet.runs.triage.hand_backs import HandBacks
from evalfleet.runs.triage.outcomes import form_of, outcomes_of
from evalfleet.runs.triage.rejections import Rejections
from evalfleet_collector.store import rows, work
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.fleet.messages import Batch, Report
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.records.workers import SickWorker

SAMPLE_SIZE = 8
NAMED_CAUSES = 4


class Triage:
    """`review` may raise StoreUnavailable, and may then be called again."""

    def __init__(self, lease: Lease, state: RunState) -> None:
        self._lease, self._state = lease, state
        db, experiment = lease.db, state.experiment
        self._errors, self._hand_backs = ErrorRates(), HandBacks()
        self._rejections = Rejections(rows.spend_of(db, experiment), work.steps_with_a_success(db, experiment))
        self._decliners: set[str] = set()
        self._named = list(state.experiment.sick_workers)  # a new driver gives these another chance
        self._to_send: set[int] = set()

    @property
    def holds_back(self) -> bool:
        """An endpoint may be rejecting every call, so the rest of the dataset waits."""
        return bool(self._rejections.in_doubt())

    @property
    def barred(self) -> dict[str, str]:
        """The workers that get no items, each with the cause if it has been taken out."""
        return dict.fromkeys(self._hand_backs.halts, "") | self._state.taken_out

    def avoided_by(self, item: int, workers: Collection[str]) -> frozenset[str]:
        """Returns which of the usable workers should leave this item to the others."""
        avoided = self._errors.avoided_by(item) | self._hand_backs.avoided_by(item, workers)
        return frozenset() if avoided.issuperset(workers) else frozenset(avoided)

    def workers_in(self) -> set[str]:
        return {worker.id for worker in self._state.view.workers if worker.slots} - self.barred.keys()

    def usable_workers(self) -> set[str]:
        return self.workers_in() - self._decliners

    def take_items_to_send(self) -> set[int]:
        """Returns the items of a sample, and those whose failed steps have been dropped from the store."""
        items, self._to_send = self._to_send, set()
        return items

    def admit(self, batches: list[Batch]) -> None:
        """Drops the errors that are still arriving from workers that have been taken out."""
        for batch in batches:
            for report in batch.reports if batch.worker in self._state.taken_out else ():
                if any(outcome.error for outcome in outcomes_of(report)):
                    report.answer, report.scores = None, []

    def observe(self, worker: str | None, report: Report, sent_at: float, now: float) -> None:
        if worker in self._state.taken_out:
            return
        self._rejections.observe(worker, report)
        if worker is None:
            if report.ending == "halted":
                self._halt(report.reason)
            return
        if report.ending == "declined":
            self._decliners.add(worker)
        elif report.ending == "finished":
            self._decliners.discard(worker)
        self._hand_backs.observe(worker, report, sent_at, now)
        for outcome in outcomes_of(report):
            self._errors.observe(worker, report.item, outcome)

    def note_done(self, items: set[int]) -> None:
        self._hand_backs.note_done(items)

    def review(self, is_idle: bool) -> None:
        """Acts on what has been observed. `is_idle` says that no item is with a worker, or waits to be sent first."""
        state, left = self._state, self._state.left
        if state.stopping:
            return
        at_end = left == 0 or (is_idle and self.holds_back and all(s.is_sampled for s in self._rejections.in_doubt()))
        for worker, cause in list(self._hand_backs.sick(at_end)):
            self._take_out(worker, cause)
        self._errors.weigh_second_opinions(at_end)
        for record in self._errors.sick(at_end):
            self._take_out(record.worker, f"{record.step or 'target'}: {record.cause}")
        for record in self._errors.recovered(at_end):
            self._forget(record.worker, {record.step: record.items_in_doubt})
            record.acquit()
            log.warning("a worker has recovered; running its errored items again", worker=record.worker)
        if self._hand_backs.halts and self.usable_workers() <= (causes := self._hand_backs.causes()).keys():
            self._halt(_joined(causes))
        for record, items in list(self._errors.suspects(self.usable_workers(), at_end)):
            log.info("asking for a second opinion", worker=record.worker, step=record.step or "target")
            self._forget(record.worker, {record.step: items})
            self._errors.ask_second_opinion(record, items)
        self._review_rejections(at_end and state.left == left)

    def forget_rejections(self) -> None:
        """For a run that stops: what no answer has followed may be the setup's fault, and is left to `resume`."""
        for streak in self._rejections.streaks():
            for (worker, step), items in streak.steps.items():
                self._forget(worker, {step: items})

    def _review_rejections(self, at_end: bool) -> None:
        state = self._state
        for streak in self._rejections.in_doubt():
            if not streak.is_sampled:
                self._to_send.update(_spread(work.unfinished_items(self._lease.db, state.experiment), state.left))
                streak.is_sampled = True
        if not at_end:
            return
        if cause := self._rejections.verdict(state.can_error_the_rest):
            self._halt(cause)
            self.forget_rejections()
        self._rejections.clear()

    def _take_out(self, worker: str, cause: str) -> None:
        if worker in self._state.taken_out:
            return
        sick = SickWorker(id=worker, cause=cause)
        self._named = [*(named for named in self._named if named.id != worker), sick]
        work.record_sick_workers(self._lease, self._named)
        self._forget(worker, work.errors_by(self._lease.db, self._lease.experiment, worker))
        self._forget(worker, self._errors.failed_items(worker))  # a function may have caught a refusal
        self._state.taken_out[worker] = cause
        self._errors.dismiss(worker)
        self._hand_backs.dismiss(worker)
        log.warning("taking a worker out, and running its items elsewhere", worker=worker, cause=cause)

    def _forget(self, worker: str | None, steps: Mapping[str | None, list[int]]) -> None:
        if any(steps.values()):
            self._to_send.update(*steps.values())
            self._state.record_counts(work.forget_steps(self._lease, worker, steps))

    def _halt(self, cause: str | None) -> None:
        self._state.halt = self._state.halt or Stop(StopReason.SETUP, cause=cause)


def _joined(causes: dict[str, str]) -> str:
    """Workers may fail for different reasons, and the first to do so need not have the one that matters."""
    distinct: dict[str, tuple[str, str]] = {}
    for worker, cause in causes.items():
        distinct.setdefault(form_of(cause), (worker, cause))
    first, *others = list(distinct.values())[:NAMED_CAUSES]
    if not others:
        return first[1]
    listed = (f"On {worker}: {cause.rstrip('.')}." for worker, cause in (first, *others))
    return " ".join(["No worker can run it.", *listed])


def _spread(items: Iterable[int], count: int) -> list[int]:
    """Draws one item from each equal part. It is not seeded, so that a `resume` tries others."""
    places = {int((part + random.random()) * count / SAMPLE_SIZE) for part in range(SAMPLE_SIZE)}
    return [item for place, item in enumerate(items) if place in places]
