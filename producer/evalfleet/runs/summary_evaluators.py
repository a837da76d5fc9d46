"""Runs users' summary evaluators, which see all of an experiment's runs at once, in the driver's process."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from evalfleet.plans.summary_checks import call_plan, default_key
from evalfleet.runs.control import Control
from evalfleet.runs.patience import patiently
from evalfleet_collector.analysis.summary.models import SummaryMetric
from evalfleet_collector.store import experiments, rows
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.logs import log
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Measurement
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.functions.results import measurements_in
from evalfleet_worker.evaluators.functions.signatures import literal_keys
from evalfleet_worker.evaluators.functions.types import example_of, run_of
from evalfleet_worker.user_code import UserCode, numbered
from evalfleet_worker.user_code.tracebacks import described

_DIRECTION = "higher_is_better"
_POLL_SECONDS = 0.1
_ARGUMENTS: dict[str, Callable[[ItemRow, str], Any]] = {  # one entry of each list
    "runs": lambda row, experiment: run_of(row.example, row.repetition, row.answer or Answer(), experiment),
    "examples": lambda row, _: example_of(row.example),
    "inputs": lambda row, _: row.example.inputs,
    "outputs": lambda row, _: row.answer.outputs if row.answer else {},
    "reference_outputs": lambda row, _: row.example.outputs,
}


def summary_metrics(
    lease: Lease, code: UserCode, control: Control, loop: asyncio.AbstractEventLoop | None
) -> dict[str, SummaryMetric] | None:
    """Returns None if the run is stopped first. Async ones run on the loop, which is another thread's."""
    metrics: dict[str, SummaryMetric] = {}
    spec = lease.experiment.plan.spec
    for path in spec.summary_evaluators:
        function, name = code.function(path), default_key(code, path)
        plan, control.note = call_plan(function), f"Running the summary evaluator {name}."
        args, kwargs = plan.call_with(patiently(partial(_lists, lease, plan.names), spec.patience, control))
        describe = partial(described, folders=code.folders, functions=[path])
        found = _unless_stopped(partial(_results, partial(function, *args, **kwargs), name, loop, describe), control)
        if found is None:
            return None
        for key, metric in found.items():
            origin = {"evaluator": name, "code_digest": code.running_digest}
            metrics[numbered(key, metrics)] = metric.model_copy(update=origin)
    return metrics


def _lists(lease: Lease, names: list[str]) -> dict[str, list[Any]]:
    experiment = experiments.refreshed(lease.db, lease.experiment)
    lists: dict[str, list[Any]] = {name: [] for name in names}
    for row in rows.all_rows(lease.db, experiment):
        for name, entries in lists.items():
            entries.append(_ARGUMENTS[name](row, experiment.id))
    return lists


def _unless_stopped(work: Callable[[], dict[str, SummaryMetric]], control: Control) -> dict[str, SummaryMetric] | None:
    """One that hangs is left behind in its thread, once the grace of a stop is over."""
    outcome: Future[dict[str, SummaryMetric]] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # else the driver would wait for ever
            outcome.set_exception(error)

    threading.Thread(target=run, name="evalfleet-summary", daemon=True).start()
    stopped_at = None
    while wait([outcome], _POLL_SECONDS).not_done:
        if control.requested and time.monotonic() - (stopped_at := stopped_at or time.monotonic()) >= control.grace:
            return None
    return outcome.result()


def _results(
    call: partial[Any], name: str, loop: asyncio.AbstractEventLoop | None, describe: Callable[[BaseException], str]
) -> dict[str, SummaryMetric]:
    """A failure of the function is the error of each of its metrics."""
    try:
        returned = call()
        if inspect.isawaitable(returned):
            pending = _awaited(returned)
            returned = asyncio.run_coroutine_threadsafe(pending, loop).result() if loop else asyncio.run(pending)
        try:
            return {each.key: _metric(each) for each in measurements_in(_direction_as_metadata(returned), name)}
        except ValueError as error:
            cause = f"the function {error}"
    except BaseException as error:
        cause = describe(error)
    cause = str(StepError(cause))
    log.warning("a summary evaluator failed", evaluator=name, error=cause)
    return dict.fromkeys(literal_keys(call.func) or [name], SummaryMetric(error=cause))


async def _awaited(pending: Awaitable[Any]) -> Any:
    try:
        return await pending
    except (SystemExit, KeyboardInterrupt) as error:  # these would stop the loop
        raise RuntimeError(repr(error)) from error


def _direction_as_metadata(returned: Any) -> Any:
    """A summary evaluator has no options in the file, so each result says which way is better."""
    if isinstance(returned, list | tuple) and any(isinstance(each, Mapping) for each in returned):
        return type(returned)(map(_direction_as_metadata, returned))
    if not isinstance(returned, Mapping):
        return returned
    fields = dict(returned)
    if "results" in fields:
        if _DIRECTION in fields:
            raise ValueError(f"returned {_DIRECTION!r} beside 'results'. Put it in each result")
        fields["results"] = _direction_as_metadata(fields["results"])
    elif _DIRECTION in fields:
        fields["metadata"] = {**(fields.get("metadata") or {}), _DIRECTION: fields.pop(_DIRECTION)}
    return fields


def _metric(measured: Measurement) -> SummaryMetric:
    if not isinstance(higher_is_better := measured.metadata.get(_DIRECTION, True), bool):
        return SummaryMetric(error=f"the function gave a {_DIRECTION!r} that is not a boolean")
    return SummaryMetric(
        value=measured.value, reason=measured.reason, error=measured.error, higher_is_better=higher_is_better
    )
