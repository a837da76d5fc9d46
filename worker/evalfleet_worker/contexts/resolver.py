"""Runs the sources that live on the worker: users' functions and HTTP calls."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Query, parse_query, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_worker.case import Case
from evalfleet_worker.contexts.item import Item
from evalfleet_worker.contexts.lookup import SourcePending, call_key, select_part
from evalfleet_worker.contexts.sets import paths_of_sets, with_sets_marked
from evalfleet_worker.endpoints import EndpointClient, request_of
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.storable import storable


class SourceClients(NamedTuple):
    """What one call of a source is made through."""

    functions: FunctionRunner
    endpoints: EndpointClient


class Resolver:
    """Runs each of one item's sources when a step first asks for it, and only then."""

    def __init__(self, case: Case, new_clients: Callable[[], SourceClients]) -> None:
        self._case, self._new_clients = case, new_clients
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.results: dict[str, Any] = {}

    async def resolve(self, look_up: Callable[[], Contexts]) -> Contexts:
        """Runs sources until `look_up` has all that it asks for."""
        while True:
            try:
                return look_up()
            except SourcePending as pending:
                source, key = pending.source, call_key(pending.source)
            async with self._locks[key]:
                if key not in self.results:
                    case = self._case
                    try:
                        self.results[key] = await _call(
                            self._new_clients(), source, case.example, case.repetition, _answer_fields(case)
                        )
                    except StepError as error:
                        self.results[key] = error


async def resolve_query(clients: SourceClients, source: SourceSpec, example: Example, repetition: int) -> Query:
    """Fetches the query from a function or an HTTP call. Raises StepError."""
    try:
        query = select_part(await _call(clients, source, example, repetition, {}), source)
        if not as_text(query).strip() or query == []:
            raise StepError("it gave nothing")
        return parse_query(query)
    except StepError as error:
        raise StepError(f"the source of the query failed: {error}") from error


def _answer_fields(case: Case) -> dict[str, Any]:
    return {
        "query": case.query,
        "response": case.response,
        "outputs": case.answer.outputs,
        "conversation": to_chat_format(case.history if case.answer.error else case.conversation),
        "error": case.answer.error,
    }


async def _call(
    clients: SourceClients, source: SourceSpec, example: Example, repetition: int, answer_fields: dict[str, Any]
) -> Any:
    answer_fields = clients.endpoints.images.inlined(answer_fields)
    if source.http is not None:
        values = example.row_values() | {"reference_outputs": example.outputs} | answer_fields
        wants_json = bool(source.response or source.http.response)
        result = await clients.endpoints.call(source.http, request_of(source.http, values), wants_json, cost=0)
    else:
        unanswered: dict[str, Any] = {"query": "", "response": "", "outputs": {}, "conversation": [], "error": None}
        row = {"inputs": example.inputs, "reference_outputs": example.outputs, "metadata": example.metadata}
        copies = {name: to_json_value(value) for name, value in (unanswered | answer_fields | row).items()}
        item = Item(id=example.id, repetition=repetition, **copies)
        result = await clients.functions.run(clients.functions.load(source.function or ""), source.timeout, item)
    return with_sets_marked(storable(result, "its result"), paths_of_sets(result))
