"""`evaluate` and `aevaluate`."""

import asyncio
import atexit
import shutil
import tempfile
import threading
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Unpack, cast

from evalfleet.api.arguments import Options, check_keywords, code_folders, id_of, parse_arguments
from evalfleet.api.comparative import evaluate_comparative
from evalfleet.api.job import Job, background_loop
from evalfleet.api.live import LiveCode
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
from evalfleet.plans.prepare import dataset_rows
from evalfleet.runs.connections import Connections
from evalfleet.runs.runner import Runner
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused


def evaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    **options: Unpack[Options],
) -> ExperimentResults:
    """Runs an experiment, stores it, and returns its results. Raises Refused before any paid call.

    `target` is a function of a row's inputs, sync or async; a mapping such as `{"model": NAME}`; an experiment to
    rescore; or a pair of experiments to compare. `data` is a path, a stored dataset, dicts or a DataFrame.
    `evaluators` holds functions and built-ins. The keys of an experiment file are keywords.
    """
    if isinstance(target, tuple | list):
        return cast(ExperimentResults, _compare(target, data, evaluators, summary_evaluators, options))
    db, experiment, job = _launch(target, data, evaluators, summary_evaluators, options, background_loop())
    results = ExperimentResults(db, experiment, job.start() if job else None)
    if options.get("blocking", True):
        results.wait()
    elif job:
        job.outlast_the_script()
    return results


async def aevaluate(
    target: Any,
    data: Any = None,
    evaluators: Any = None,
    summary_evaluators: Any = None,
    **options: Unpack[Options],
) -> AsyncExperimentResults:
    """Works as `evaluate` does, with async functions run on the caller's loop. `data` may be an async iterable."""
    if isinstance(target, tuple | list):
        raise Refused(Problem("aevaluate() does not compare experiments.", "Give the pair to evaluate()."))
    loop = asyncio.get_running_loop()
    rows = _from_thread(data, loop) if isinstance(data, AsyncIterable) else data
    cancelled = threading.Event()
    if isinstance(rows, Iterator):  # it may be slow, or have no end
        rows = _until(cancelled, rows)
    launching = asyncio.ensure_future(
        asyncio.to_thread(_launch, target, rows, evaluators, summary_evaluators, options, loop)
    )
    try:
        db, experiment, job = await asyncio.shield(launching)
    except asyncio.CancelledError:
        cancelled.set()
        if job := (await launching)[2]:  # it has been stored, and must not be left as running
            job.give_up()
        raise
    results = AsyncExperimentResults(db, experiment, job.start() if job else None)
    if options.get("blocking", True):
        await results.wait()
    return results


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
) -> tuple[Database, Experiment, Job | None]:
    """The job is not yet started, and is None where nothing is left to do. Raises Refused."""
    check_keywords(options)
    connections = Connections.of(options.get("client"), options.get("db_url"), options.get("redis_url"))
    with ExitStack() as stack:
        db = stack.enter_context(connections.store())
        begun = experiments.lookup(db, id_of(options["resume"])) if options.get("resume") else None
        live = LiveCode(bool(connections.redis_url), code_folders(options), begun.plan.functions if begun else ())
        arguments = parse_arguments(db, target, data, evaluators, summary_evaluators, options, live)
        if not options.get("upload_results", True):
            if arguments.parent:
                raise Refused("A rescored experiment is stored beside its parent, so upload_results must be True.")
            if arguments.spec.dataset.name:
                arguments.rows = dataset_rows(db, arguments.spec, Path.cwd())
            db = stack.enter_context(Database(_temporary_store()))
        runner = Runner(db, connections.redis_url, live.functions, loop)
        if options.get("resume"):
            experiment = experiments.find(db, id_of(options["resume"]))
            arguments.check_matches(experiment)
            spec = arguments.spec
            lease = runner.resume(experiment, bool(options.get("retry_errors")), spec.budget, spec.summary_evaluators)
            if lease is None:
                return db, experiment, None
        else:
            lease = runner.start(arguments.request(db, options, live), options.get("id"))
    return db, lease.experiment, Job(runner, lease)


@cache
def _temporary_store() -> str:
    """Returns the store for `upload_results=False`, which is deleted when the process ends."""
    folder = tempfile.mkdtemp(prefix="evalfleet-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return f"sqlite:///{folder}/evalfleet.db"
