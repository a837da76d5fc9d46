"""Runs the variants of a matrix, each through the Runner, and ranks them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from evalfleet.plans.matrix import MatrixRequest
from evalfleet.plans.prepare import Prepared, check_budget
from evalfleet.runs import ids, leases, turns
from evalfleet.runs.control import STARTING, Control, Progress
from evalfleet.runs.embedded import own_loop
from evalfleet.runs.progress import at_rest
from evalfleet.runs.runner import Outcome, Runner, new_experiment
from evalfleet_collector.analysis.leaderboard import Leaderboard, leaderboard_of
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import matrices
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease, LeaseLost
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import EvalfleetError, Refused
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason

_MAX_TROUBLES = 8
_WATCH_SECONDS = 0.05
_PROGRESS_SECONDS = 0.25


class MatrixLease(NamedTuple):
    matrix: Matrix
    leases: list[Lease]  # of the variants that have work left
    variants: list[Experiment]

    def stop(self, stop: Stop) -> None:
        for lease in self.leases:
            with suppress(LeaseLost, StoreUnavailable):
                lease.stop(stop)


class MatrixOutcome(NamedTuple):
    matrix: Matrix
    variants: list[Outcome]
    leaderboard: Leaderboard

    @classmethod
    def of(cls, db: Database, matrix: Matrix) -> "MatrixOutcome":
        variants = matrices.variants_of(db, matrix)
        outcomes = [Outcome(variant, summary_of(db, variant)) for variant in variants]
        return cls(matrix, outcomes, leaderboard_of(db, variants, matrix=matrix))

    @property
    def result(self) -> Leaderboard:
        return self.leaderboard

    @property
    def unfinished(self) -> list[Outcome]:
        return [variant for variant in self.variants if variant.summary.status != "completed"]

    @property
    def exit_code(self) -> int:
        """It passes only if every variant does. Once all are complete, a failure counts before no verdict."""
        codes = {variant.summary.exit_code for variant in self.variants}
        return 1 if 1 in codes and not self.unfinished else max(codes)

    def troubles(self) -> Iterator[str]:
        """Yields why variants stopped, and their commonest errors, each once. A leaderboard gives only the counts."""
        whose: dict[str, list[str]] = {}
        for _, summary in self.variants:
            if summary.status != "completed":
                whose.setdefault(f"{summary.status}. {summary.reason or ''}".strip(), []).append(summary.id)
            for error in summary.errors[:1]:
                whose.setdefault(" ".join([f"errors in {error.step}: {error.cause}", *error.leads]), []).append(
                    summary.id
                )
        for trouble, (first, *others) in islice(whose.items(), _MAX_TROUBLES):
            yield f"{first}{f' and {len(others):,} more' if others else ''}: {trouble}"


@dataclass(frozen=True)
class MatrixRunner:
    """Its methods do for a matrix what the Runner's do for an experiment."""

    runner: Runner

    def submit(
        self,
        request: MatrixRequest,
        matrix_id: str | None = None,
        *,
        detached: bool = False,
        before_storing: Callable[[], object] = lambda: None,
    ) -> Matrix:
        runner, embedded = self.runner, self.runner.embedded and not detached
        with request.prepare(runner.db, runner.live, embedded, detached) as prepared:
            before_storing()
            return self._store(request, prepared, matrix_id, lease_owner=None)[0]

    def start(self, request: MatrixRequest, matrix_id: str | None = None) -> MatrixLease:
        runner = self.runner
        runner.check_redis()
        with request.prepare(runner.db, runner.live, runner.embedded) as prepared:
            matrix, variants = self._store(request, prepared, matrix_id, leases.this_process())
        return MatrixLease(matrix, [Lease(runner.db, variant) for variant in variants], variants)

    def resume(
        self, matrix: Matrix, retry_errors: bool, budget: float | None, summary_evaluators: Mapping[str, Sequence[str]]
    ) -> MatrixLease:
        """Takes the lease of every variant that has work left, or of none. Raises Refused."""
        runner, variants = self.runner, matrices.variants_of(self.runner.db, matrix)
        left = [variant for variant in variants if runner.has_work(variant, retry_errors)]
        for variant in left if budget is not None else ():
            check_budget(variant.plan)
        replacements = {variant.id: summary_evaluators.get(variant.id, ()) for variant in left}
        if problems := [problem for each in left for problem in runner.obstacles(each, replacements[each.id])]:
            raise Refused(*dict.fromkeys(problems))
        taken = MatrixLease(matrix, [], variants)
        with ExitStack() as waiting:  # one wait for a dead driver's lease may outlast the leases already taken
            try:
                # One that is still being run refuses the resume, so it is tried before any other is changed.
                for variant in sorted(left, key=lambda variant: not variant.leased):
                    if lease := runner.resume(variant, retry_errors, budget, replacements[variant.id]):
                        taken.leases.append(lease)
                        waiting.enter_context(leases.renewing(lease, Control()))
            except BaseException:
                taken.stop(Stop(StopReason.INTERRUPTED))
                raise
        return taken

    def run(
        self, held: MatrixLease, control: Control, while_driving: AbstractContextManager[object] | None = None
    ) -> MatrixOutcome:
        """A variant that stops, as for a bad key, leaves the others running. The end of the budget stops them all."""
        db, running = self.runner.db, {lease.experiment.pk for lease in held.leases}
        idle = [at_rest(db, each) for each in held.variants if each.pk not in running]
        with while_driving or nullcontext(), nullcontext(self.runner.loop) if self.runner.loop else own_loop() as loop:
            runner = replace(self.runner, loop=loop)
            runs = [_VariantRun(runner, lease, at_rest(db, lease.experiment)) for lease in held.leases]
            threads = [threading.Thread(target=each.run, name="evalfleet-driver", daemon=True) for each in runs]
            for thread in threads:
                thread.start()
            shown_at = 0.0
            while any(thread.is_alive() for thread in threads):
                for each in runs:
                    each.follow(control)
                if (now := time.monotonic()) - shown_at > _PROGRESS_SECONDS:
                    shown_at = now
                    control.on_progress(_combined([*idle, *(each.progress for each in runs)]))
                time.sleep(_WATCH_SECONDS)
        for each in runs:
            if each.failure:
                raise each.failure
        return MatrixOutcome.of(db, held.matrix)

    def _store(
        self, request: MatrixRequest, prepared: list[Prepared], matrix_id: str | None, lease_owner: str | None
    ) -> tuple[Matrix, list[Experiment]]:
        db, spec = self.runner.db, request.spec
        matrix_id = ids.new_id(db, spec.name, matrix_id)
        for warning in dict.fromkeys(warning for each in prepared for warning in each.plan.warnings):
            log.warning(warning)
        variant_ids = ids.variant_ids(db, matrix_id, [each.plan.variant for each in prepared])
        new = list(map(new_experiment, prepared, variant_ids))
        return matrices.create(db, matrix_id, spec.name, spec.budget, new, lease_owner)


@dataclass
class _VariantRun:
    runner: Runner
    lease: Lease
    progress: Progress
    control: Control = field(default_factory=Control)
    failure: BaseException | None = None

    def run(self) -> None:
        self.control.on_progress = self._note
        try:
            self.runner.run(self.lease, self.control)
        except EvalfleetError as error:  # it is left resumable, and the outcome says so
            log.warning("stopped driving", experiment=self.lease.experiment.id, cause=str(error))
        except BaseException as error:
            self.failure = error
        finally:
            last = self.progress
            self.progress = Progress(last.total, last.done, last.errored, 0, last.cost, "")

    def follow(self, control: Control) -> None:
        if (own := self.control.requested) and own.reason == StopReason.BUDGET:  # it had all that was left
            control.stop(own)
        if control.requested:
            self.control.signals = control.signals
            self.control.stop(control.requested, control.grace)

    def _note(self, progress: Progress) -> None:
        # One that waits for its turn does not know what it has spent.
        self.progress = replace(progress, cost=self.progress.cost) if progress.cost == 0 else progress


def _combined(parts: Sequence[Progress]) -> Progress:
    notes = [part.note for part in parts if part.done < part.total and part.note not in ("", STARTING, turns.WAITING)]
    costs = [part.cost for part in parts if part.cost is not None]
    return Progress(
        total=sum(part.total for part in parts),
        done=sum(part.done for part in parts),
        errored=sum(part.errored for part in parts),
        rate=sum(part.rate for part in parts),
        cost=sum(costs) if len(costs) == len(parts) else None,
        note=notes[0] if notes else STARTING,
    )
