"""Users' summary evaluators, which see all of an experiment's runs at once."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from evalfleet_collector.analysis.summary.models import SummaryMetric
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.errors import Refused
from evalfleet_shared.json_values import as_list
from evalfleet_shared.logs import log
from evalfleet_shared.records.answers import Answer
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.functions.results import measurements_in
from evalfleet_worker.evaluators.functions.signatures import argument_plan, literal_keys
from evalfleet_worker.evaluators.functions.types import example_of, run_of
from evalfleet_worker.user_code import name_of, numbered

_ARGUMENTS: dict[str, Callable[[ItemRow, str], Any]] = {  # one entry of each list
    "runs": lambda row, experiment: run_of(row.example, row.repetition, row.answer or Answer(), experiment),
    "examples": lambda row, _: example_of(row.example),
    "inputs": lambda row, _: row.example.inputs,
    "outputs": lambda row, _: row.answer.outputs if row.answer else {},
    "reference_outputs": lambda row, _: row.example.outputs,
}


class SummaryEvaluators:
    """Raises Refused for one that cannot be called. Async ones run on the loop, which is another thread's."""

    def __init__(self, given: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._planned = []
        for function in as_list(given):
            if not callable(function):
                raise Refused(f"A summary evaluator is a function, not a {type(function).__name__}.")
            try:
                self._planned.append((function, argument_plan(function, _ARGUMENTS, ("runs", "examples"))))
            except ValueError as error:
                raise Refused(f"The summary evaluator {name_of(function)} {error}") from None

    def metrics(self, db: Database, experiment: Experiment) -> dict[str, SummaryMetric]:
        metrics: dict[str, SummaryMetric] = {}
        for function, plan in self._planned:
            lists: dict[str, list[Any]] = {name: [] for name in plan.names}
            for row in rows.all_rows(db, experiment):
                for name, entries in lists.items():
                    entries.append(_ARGUMENTS[name](row, experiment.id))
            args, kwargs = plan.call_with(lists)
            try:
                returned = function(*args, **kwargs)
                if inspect.isawaitable(returned):
                    returned = asyncio.run_coroutine_threadsafe(_awaited(returned), self._loop).result()
                found = {
                    each.key: SummaryMetric(value=each.value, reason=each.reason, error=each.error)
                    for each in measurements_in(returned, name_of(function))
                }
            except (Exception, SystemExit) as error:
                cause = str(StepError(repr(error)))
                log.warning("a summary evaluator failed", evaluator=name_of(function), error=cause)
                found = dict.fromkeys(literal_keys(function) or [name_of(function)], SummaryMetric(error=cause))
            for key, metric in found.items():
                metrics[numbered(key, metrics)] = metric
        return metrics


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
