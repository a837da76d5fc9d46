"""Gets an item's answer from whichever kind of target the experiment has."""

import time

from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.examples import Example
from evalfleet_worker.contexts.resolver import resolve_query
from evalfleet_worker.endpoints import call_http, request_of
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.services import Services
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.function import call_function
from evalfleet_worker.targets.model import ask_model
from evalfleet_worker.targets.outputs import answer_from, failed, with_query
from evalfleet_worker.targets.recorded import recorded_answer


async def answer_item(services: Services, example: Example) -> Answer:
    """A target that fails gives an answer with an error."""
    spec, query = services.plan.spec, None
    if not services.plan.calls_target:
        return failed(StepError("there is no stored answer to score"))
    if spec.query and (spec.query.function or spec.query.http):
        apart = Services(services.equipment, services.code, services.hold, "target")  # from the target's own figures
        try:
            query = await resolve_query(apart, spec.query, example)
        except StepError as fault:
            return failed(fault)
        example = example.model_copy(update={"query": query})
    answer = recorded_answer(spec, example) if spec.target.column is not None else await _measured(services, example)
    answer.query = answer.query or query
    return answer


async def _measured(services: Services, example: Example) -> Answer:
    started_at, began = time.time(), time.monotonic()
    try:
        answer = with_query(await _live(services, example), services.plan.spec)
    except (StepError, ValueError) as error:
        answer = failed(error)
    answer.started_at, answer.latency = started_at, time.monotonic() - began - services.waited
    answer.input_tokens, answer.output_tokens, answer.cost = services.totals()
    if calls := [*answer.calls, *services.child_calls]:
        answer.calls = _storable_calls(sorted(calls, key=lambda call: call.started_at))
    return answer


async def _live(services: Services, example: Example) -> Answer:
    spec = services.plan.spec
    target = spec.target
    if target.function is not None:
        value = await call_function(services, target.function, example)
    elif target.http is not None:
        request = request_of(target.http, example.target_values())
        value = await call_http(services, target.http, request, bool(target.response or target.http.response))
    else:
        return await ask_model(services, example)
    return answer_from(storable(value, "the answer"), spec, example)


def _storable_calls(calls: list[ChildCall]) -> list[ChildCall]:
    """A record that is too large loses its texts, and the answer stands."""
    try:
        return [ChildCall(**call) for call in storable([dict(call) for call in calls], "the calls")]
    except StepError:
        manifest = (call.model_copy(update={"inputs": {}, "outputs": None}) for call in calls)
        return [ChildCall(**storable(dict(call), "a call")) for call in manifest]
