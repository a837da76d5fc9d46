"""`evaluate` and `aevaluate`."""

import asyncio
import atexit
import shutil
import tempfile
import threading
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Unpack, cast, overload

from evalfleet.api.arguments import Options, check_keywords, code_folders, parse_arguments
from evalfleet.api.comparative import evaluate_comparative
from evalfleet.api.job import Job, background_loop
from evalfleet.api.launching import Launched, resumed_id
from evalfleet.api.live import LiveCode
from evalfleet.api.matrix_results import AsyncMatrixResults, MatrixResults
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
from evalfleet.api.resuming import resume
from evalfleet.plans.prepare import dataset_rows
from evalfleet.runs import launch
from evalfleet.runs.connections import Connections
from evalfleet.runs.keywords import checked
from evalfleet.runs.runner import Runner
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.once import once


@overload
def evaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: None = None,
    **options: Unpack[Options],
) -> ExperimentResults: ...
@overload
def evaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: Mapping[str, Any],
    **options: Unpack[Options],
) -> MatrixResults: ...
@checked()
def evaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> ExperimentResults | MatrixResults:
    """Runs an experiment, stores it, and returns its results. Raises Refused before any paid call.

    `target` is a function of a row's inputs, sync or async; a mapping such as `{"model": NAME}`; an experiment to
    rescore; or a pair of experiments to compare. `data` is a path, a stored dataset, dicts or a DataFrame.
    `evaluators` holds functions and built-ins. The keys of an experiment file are keywords. With `matrix`, it runs
    every combination, and what it returns has `leaderboard` and `experiments`.
    """
    if isinstance(target, tuple | list):
        if matrix is not None:
            raise Refused(Problem("A pair of experiments takes no matrix.", 'Vary targets by matrix={"target": ...}.'))
        return cast(ExperimentResults, _compare(target, data, evaluators, summary_evaluators, options))
    launched = _launch(target, data, evaluators, summary_evaluators, {**options, "matrix": matrix}, background_loop())
    return launched.results(options.get("blocking", True))


@overload
async def aevaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: None = None,
    **options: Unpack[Options],
) -> AsyncExperimentResults: ...
@overload
async def aevaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: Mapping[str, Any],
    **options: Unpack[Options],
) -> AsyncMatrixResults: ...
@checked()
async def aevaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    *,
    matrix: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> AsyncExperimentResults | AsyncMatrixResults:
    """Works as `evaluate` does, with async functions run on the caller's loop. `data` may be an async iterable."""
    if isinstance(target, tuple | list):
        raise Refused(Problem("aevaluate() does not compare experiments.", "Give the pair to evaluate()."))
    loop = asyncio.get_running_loop()
    rows = _from_thread(data, loop) if isinstance(data, AsyncIterable) else data
    cancelled = threading.Event()
    if isinstance(rows, Iterator):  # it may be slow, or have no end
        rows = _until(cancelled, rows)
    launching = asyncio.ensure_future(
        asyncio.to_thread(_launch, target, rows, evaluators, summary_evaluators, {**options, "matrix": matrix}, loop)
    )
    try:
        launched = await asyncio.shield(launching)
    except asyncio.CancelledError:
        cancelled.set()
        if job := (await launching).job:  # it has been stored, and must not be left as running
            job.give_up()
        raise
    return await launched.async_results(options.get("blocking", True))


def _until(cancelled: threading.Event, rows: Iterator[Any]) -> Iterator[Any]:
    for row in rows:
        if cancelled.is_set():
            raise asyncio.CancelledError
        yield row


def _from_thread(data: AsyncIterable[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    rows, end = aiter(data), object()

    async def following() -> Any:
        return await anext(rows, end)

    return iter(lambda: asyncio.run_coroutine_threadsafe(following(), loop).result(), end)


def _compare(pair: Any, data: Any, evaluators: Any, summary_evaluators: Any, options: Any) -> Any:
    if data is not None or summary_evaluators:
        raise Refused("Experiments are compared on their own examples, with no data= or summary_evaluators=.")
    return evaluate_comparative(pair, evaluators, **options)


def _launch(
    target: Any,
    data: Any,
    evaluators: Any,
    summary_evaluators: Any,
    options: Mapping[str, Any],
    loop: asyncio.AbstractEventLoop,
) -> Launched:
    """Raises Refused."""
    check_keywords(options)
    connections = Connections.of(options.get("client"), options.get("db_url"), options.get("redis_url"))
    with ExitStack() as stack:
        db = stack.enter_context(connections.store())
        resumed = resumed_id(options)
        live = LiveCode(bool(connections.redis_url), code_folders(options), _begun_with(db, resumed))
        arguments = parse_arguments(db, target, data, evaluators, summary_evaluators, options, live)
        if not options.get("upload_results", True) or options.get("upload_runs") not in (None, True):
            if arguments.parent:
                raise Refused("A rescored experiment is stored beside its parent, so its runs must be uploaded.")
            if arguments.spec.dataset.name:
                arguments.rows = dataset_rows(db, arguments.spec, Path.cwd())
            db = stack.enter_context(Database(_temporary_store()))
        runner = Runner(db, connections.redis_url, live.functions, loop)
        if resumed:
            stored = launch.find(db, resumed)
            held = resume(runner, stored, arguments.variants, Path.cwd(), options, arguments.parent)
        else:
            held = launch.start(runner, arguments.request(db, options, live), options.get("id"))
            stored = launch.stored_by(held)
    return Launched(db, stored, Job(runner, held) if held else None)


def _begun_with(db: Database, resumed: str | None) -> set[str]:
    """Returns the functions of the run that is resumed, which may be in the temporary store instead."""
    with suppress(Refused):
        begun = launch.members_of(db, launch.find(db, resumed)) if resumed else []
        return {path for each in begun for path in each.plan.functions}
    return set()


@once
def _temporary_store() -> str:
    """Returns the store for `upload_results=False`, which is deleted when the process ends."""
    folder = tempfile.mkdtemp(prefix="evalfleet-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return f"sqlite:///{folder}/evalfleet.db"
