"""What `evaluate` and `run_file` return for a matrix."""

from typing import Generic, TypeVar

from evalfleet.api.job import Job
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults, GateNotPassed, warn_if_taken_for_a_pass
from evalfleet_collector.analysis.leaderboard import Leaderboard, leaderboard_of
from evalfleet_collector.store import matrices
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused

Results = TypeVar("Results", ExperimentResults, AsyncExperimentResults)


class _MatrixResults(Generic[Results]):
    _results_type: type[Results]

    def __init__(self, db: Database, matrix: Matrix, job: Job | None = None) -> None:
        self._db, self._matrix, self._job, self.id = db, matrix, job, matrix.id
        with db:
            variants = matrices.variants_of(db, matrix)
        self.experiments: list[Results] = [self._results_type(db, variant, job) for variant in variants]

    @property
    def leaderboard(self) -> Leaderboard:
        self._await_end()
        with self._db as db:
            return leaderboard_of(db, matrices.variants_of(db, self._matrix), matrix=self._matrix)

    def raise_for_status(self) -> None:
        """Raises GateNotPassed unless every variant passes. Its `summary` is that of the first that does not."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        failures: list[GateNotPassed] = []
        for variant in self.experiments:
            try:
                variant.raise_for_status()
            except GateNotPassed as failure:
                failures.append(failure)
        if failures:
            headline = f"{len(failures):,} of the {len(self.experiments):,} variants of {self.id} did not pass."
            raise GateNotPassed("\n\n".join([headline, *map(str, failures)]), failures[0].summary)

    def __bool__(self) -> bool:
        with self._db as db:
            warn_if_taken_for_a_pass(db, self.id, matrices.variants_of(db, self._matrix))
        return True

    def __repr__(self) -> str:
        return f"<MatrixResults {self.id}>"

    def _await_end(self) -> None:
        if self._job is not None:
            self._job.wait()


class MatrixResults(_MatrixResults[ExperimentResults]):
    """`experiments` holds each variant's results, in the order of the matrix, and `leaderboard` ranks them."""

    _results_type = ExperimentResults

    def wait(self) -> None:
        self._await_end()


class AsyncMatrixResults(_MatrixResults[AsyncExperimentResults]):
    """What `aevaluate` returns for a matrix."""

    _results_type = AsyncExperimentResults

    async def wait(self) -> None:
        if self._job is not None:
            await self._job.awaited()

    def _await_end(self) -> None:
        if self._job is not None and not self._job.outcome.done():  # waiting would block the loop that runs it
            raise Refused(Problem(f"{self.id} is still running.", "First `await results.wait()`."))
        super()._await_end()
