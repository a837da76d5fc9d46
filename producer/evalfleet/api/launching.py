"""What `evaluate` and `run_file` share: the options of a run, and the way from a stored experiment to its results."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from evalfleet.api.job import Job
from evalfleet.api.matrix_results import AsyncMatrixResults, MatrixResults
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
from evalfleet.plans.archived_baseline import baseline_value
from evalfleet.plans.selection import Selection
from evalfleet.runs.launch import Stored
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.matrices import Matrix
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_list, as_text, to_json_value


class RunOptions(TypedDict, total=False):
    client: Any
    db_url: str | None
    redis_url: str | None
    blocking: bool
    id: str | None
    limit: int | None
    sample: int | None
    seed: int | None
    where: Mapping[str, Any] | str | Sequence[str] | None
    only_failed: Any
    baseline: Any
    resume: Any
    retry_errors: bool
    reuse: bool
    reuse_answers: bool


class Launched(NamedTuple):
    db: Database
    stored: Stored
    job: Job | None  # not yet started; None where nothing is left to do here

    def results(self, blocking: bool) -> ExperimentResults | MatrixResults:
        db, stored, job = self
        results = MatrixResults(db, stored, job) if isinstance(stored, Matrix) else ExperimentResults(db, stored, job)
        if job and blocking:
            job.start().wait()
        elif job:
            job.start().outlast_the_script()
        return results

    async def async_results(self, blocking: bool) -> AsyncExperimentResults | AsyncMatrixResults:
        db, stored, job = self
        results = (
            AsyncMatrixResults(db, stored, job)
            if isinstance(stored, Matrix)
            else AsyncExperimentResults(db, stored, job)
        )
        if job:
            job.start()
        if blocking:
            await results.wait()
        return results


def baseline_of(given: object) -> object:
    """Returns the value of the `baseline` key for an experiment, an archive's path, or what that key takes."""
    return baseline_value(given if isinstance(given, Mapping | os.PathLike) else id_of(given))


def id_of(experiment: object) -> str:
    """Returns the id of an experiment that is given by its id, its name, its results or its project."""
    return str(getattr(experiment, "experiment_name", None) or getattr(experiment, "id", experiment))


def resumed_id(options: Mapping[str, Any]) -> str | None:
    """Results with no item done are false, and still name an experiment."""
    given = options.get("resume")
    return None if given in (None, False, "") else id_of(given)


def request_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what the options give to any request. Raises Refused."""
    if options.get("retry_errors") and not resumed_id(options):
        raise Refused(Problem("retry_errors is for an experiment that has been run.", "Name it with resume=."))
    return {"reuse_judgements": bool(options.get("reuse", True)), "reuse_answers": bool(options.get("reuse_answers"))}


def selection_of(options: Mapping[str, Any]) -> Selection:
    where, only_failed = options.get("where"), options.get("only_failed")
    if isinstance(where, Mapping):
        where = [f"{column}={value}" for column, values in where.items() for value in _alternatives(column, values)]
    conditions = tuple(as_list(where))
    if not all(isinstance(condition, str) for condition in conditions):
        raise Refused('where= takes a mapping, such as {"topic": "billing"}.')
    source = None if only_failed is None else id_of(only_failed)
    return Selection(options.get("limit"), options.get("sample"), options.get("seed"), conditions, source)


def _alternatives(column: object, given: object) -> list[str]:
    values = [None] if given is None else as_list(given)
    if not values or any(map(callable, values)):
        raise Refused(f"where= needs a value for {column!r}, or a list of values.")
    return [as_text(to_json_value(value)) for value in values]
