"""What `evaluate` returns: a view of the stored experiment, which holds no rows itself."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypedDict

from evalfleet.api.failures import failure_reasons
from evalfleet.api.job import Job
from evalfleet.runs.unsupported import missing_attribute
from evalfleet_collector.analysis.summary.current import current_verdict
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.present import console
from evalfleet_collector.store import experiments, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.errors import EvalfleetError, Problem, Refused
from evalfleet_shared.records.answers import Answer
from evalfleet_worker.evaluators.functions.stored import evaluation_result
from evalfleet_worker.evaluators.functions.types import (
    EvaluationResults,
    Example,
    Run,
    example_of,
    run_of,
)


class ResultRow(TypedDict):
    run: Run
    example: Example
    evaluation_results: EvaluationResults


def result_row(row: ItemRow, experiment_id: str) -> ResultRow:
    return {
        "run": run_of(row.example, row.repetition, row.answer or Answer(), experiment_id),
        "example": example_of(row.example),
        "evaluation_results": {"results": [evaluation_result(metric) for metric in row.metrics.values()]},
    }


def flat(row: ResultRow) -> dict[str, Any]:
    run, example, results = row["run"], row["example"], row["evaluation_results"]["results"]
    return {
        **{f"inputs.{name}": value for name, value in example.inputs.items()},
        **{f"outputs.{name}": value for name, value in run.outputs.items()},
        "error": run.error,
        **{f"reference.{name}": value for name, value in example.outputs.items()},
        **{f"feedback.{each.key}": each.value if each.score is None else each.score for each in results},
        "execution_time": run.latency,
        "example_id": example.id,
        "id": run.id,
    }


if TYPE_CHECKING:
    import pandas

_PAGE = 200
_POLL_SECONDS = 0.1


class GateNotPassed(EvalfleetError, AssertionError):
    """The gate failed, or there is no verdict. `summary.exit_code` tells which."""

    def __init__(self, message: str, summary: Summary | None = None) -> None:
        super().__init__(message)
        self.summary = summary


def warn_if_taken_for_a_pass(db: Database, name: str, members: Iterable[Experiment]) -> None:
    """`assert results` looks like a check of the gate, and is none."""
    if any(each.plan.spec.gate and current_verdict(db, each) != "pass" for each in members):
        message = f"{name} has not passed its gate, though its results count as true. Call raise_for_status()."
        warnings.warn(message, stacklevel=3)


class _Results:
    def __init__(self, db: Database, experiment: Experiment, job: Job | None = None) -> None:
        self._db, self._experiment, self._job = db, experiment, job
        self.experiment_name = self.experiment_id = experiment.id

    @property
    def summary(self) -> Summary:
        self._await_end()
        with self._db as db:
            return summary_of(db, experiments.refreshed(db, self._experiment))

    def __len__(self) -> int:
        """Returns the number of items that are done."""
        with self._db as db:
            return experiments.refreshed(db, self._experiment).done

    def __bool__(self) -> bool:
        with self._db as db:
            current = experiments.refreshed(db, self._experiment)
            if current.done:
                warn_if_taken_for_a_pass(db, current.id, [current])
        return current.done > 0

    def __repr__(self) -> str:
        return f"<ExperimentResults {self.experiment_name}>"

    if not TYPE_CHECKING:  # a type checker should still report a misspelt name

        def __getattr__(self, name: str) -> Any:
            if name in ("url", "comparison_url", "get_comparison_url", "get_dataset_id"):
                raise missing_attribute("ExperimentResults", name, ())
            return object.__getattribute__(self, name)

    def to_pandas(self, start: int = 0, end: int | None = None) -> "pandas.DataFrame":
        """Returns a row for each item that is done, from `start` up to `end`."""
        try:
            import pandas
        except ImportError:
            raise Refused(Problem("to_pandas() needs pandas.", "Install evalfleet[pandas].")) from None
        self._await_end()
        numbers = range(self._experiment.total)[start:end]
        frame = pandas.DataFrame(flat(row) for page in self._pages(numbers) for row in page or ())
        order = ["inputs", "outputs", "error", "reference", "feedback", "execution_time", "example_id", "id"]
        return frame[sorted(frame.columns, key=lambda column: order.index(column.partition(".")[0]))]

    def raise_for_status(self) -> None:
        """Raises GateNotPassed unless `evalfleet run` would exit with 0. Without a gate, no item may fail either.

        The gate's doubts about a pass become Python warnings, since pytest hides what a passing test prints.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line
        summary = self.summary
        with self._db as db:
            reasons = failure_reasons(db, self._experiment, summary)
        if reasons:
            raise GateNotPassed("\n".join([f"{summary.id} did not pass.", *reasons]), summary)
        if gate := summary.gate:
            skipped = [f"{rule.title} was skipped. {rule.message}" for rule in gate.rules if rule.verdict == "skipped"]
            for doubt in [*skipped, *gate.warnings]:
                warnings.warn(console.text(f"{summary.id}: {doubt}").plain, stacklevel=2)

    def _await_end(self) -> None:
        if self._job is not None:
            self._job.wait()

    def _pages(self, numbers: range) -> Iterator[list[ResultRow] | None]:
        """Yields pages in order, and None whenever the next item is still being run."""
        with self._db as db:
            while numbers:
                running = self._job is not None and not self._job.outcome.done()
                page = rows.rows_of(db, self._experiment, numbers[:_PAGE])
                if running:
                    page = page[: next((n for n, row in enumerate(page) if not row.done), None)]
                numbers = numbers[len(page) :]
                yield [result_row(row, self.experiment_name) for row in page if row.done] if page else None

    def __iter__(self) -> Iterator[ResultRow]:
        self._await_end()
        for page in self._pages(range(self._experiment.total)):
            yield from page or ()


class ExperimentResults(_Results):
    """Iterates in the dataset's order, reading a page at a time. With `blocking=False`, rows come as they are done."""

    def wait(self) -> None:
        self._await_end()

    def __iter__(self) -> Iterator[ResultRow]:
        for page in self._pages(range(self._experiment.total)):
            if page is None and self._job is not None:
                self._job.wait_up_to(_POLL_SECONDS)
            yield from page or ()
        self._await_end()


class AsyncExperimentResults(_Results):
    """What `aevaluate` returns, for `async for` and `await results.wait()`."""

    async def wait(self) -> None:
        if self._job is not None:
            await self._job.awaited()

    async def __aiter__(self) -> AsyncIterator[ResultRow]:
        for page in self._pages(range(self._experiment.total)):
            await asyncio.sleep(_POLL_SECONDS if page is None else 0)
            for row in page or ():
                yield row
        await self.wait()

    def _await_end(self) -> None:
        if self._job is not None and not self._job.outcome.done():  # waiting would block the loop that runs it
            raise Refused(Problem(f"{self.experiment_name} is still running.", "First `await results.wait()`."))
        super()._await_end()
