"""`evaluate` and `aevaluate`."""

import asyncio
from collections.abc import AsyncIterable, Iterator
from typing import Any, Unpack, cast

from evalfleet.api.launching import launch
from evalfleet.api.request import Options
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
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
    re-score; or a pair of experiments to compare. `data` is a path, a stored dataset, dicts or a DataFrame.
    `evaluators` holds functions and built-ins. The keys of an experiment file are keywords.
    """
    if isinstance(target, tuple | list):
        return cast(ExperimentResults, _compare(target, data, evaluators, summary_evaluators, options))
    db, experiment, job = launch(target, data, evaluators, summary_evaluators, options)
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
    """As `evaluate`, with async functions run on the caller's loop. `data` may be an async iterable."""
    if isinstance(target, tuple | list):
        raise Refused(Problem("aevaluate() does not compare experiments.", "Give the pair to evaluate()."))
    loop = asyncio.get_running_loop()
    rows = _from_thread(data, loop) if isinstance(data, AsyncIterable) else data
    launching = asyncio.ensure_future(
        asyncio.to_thread(launch, target, rows, evaluators, summary_evaluators, options, loop)
    )
    try:
        db, experiment, job = await asyncio.shield(launching)
    except asyncio.CancelledError:
        if job := (await launching)[2]:  # it has been stored, and must not be left as running
            job.give_up()
        raise
    results = AsyncExperimentResults(db, experiment, job.start() if job else None)
    if options.get("blocking", True):
        await results.wait()
    return results


def _from_thread(data: AsyncIterable[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    rows, end = aiter(data), object()

    async def following() -> Any:
        return await anext(rows, end)

    return iter(lambda: asyncio.run_coroutine_threadsafe(following(), loop).result(), end)


def _compare(pair: Any, data: Any, evaluators: Any, summary_evaluators: Any, options: Any) -> Any:
    from evalfleet.api.comparative import evaluate_comparative

    if data is not None or summary_evaluators:
        raise Refused("Experiments are compared on their own examples, with no data= or summary_evaluators=.")
    return evaluate_comparative(pair, evaluators, **options)
