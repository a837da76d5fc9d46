"""A model as the target: plain, told of tools, or running them."""

from typing import Any

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message, assistant_text, tool_calls_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.tools import ToolDefinition, tool_entries
from evalfleet_worker.llm.chat import chat
from evalfleet_worker.llm.services import Services
from evalfleet_worker.llm.tool_definitions import Offer
from evalfleet_worker.llm.tool_loop import Exchange, converse
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.asides import set_aside
from evalfleet_worker.targets.prompting import asking_for_assessment, bare_query, described_tools, opening


async def ask_model(services: Services, example: Example) -> Answer:
    spec = services.plan.spec
    target, history = spec.target, opening(spec.target, example)
    # The request for an assessment stays out of the history, or a judge would look for it in the answer.
    exchange = await _exchange(services, example, asking_for_assessment(history) if target.self_assessment else history)
    reply, calls_tools = exchange.reply, any("tool_calls" in message for message in exchange.messages)
    messages = storable(exchange.messages, "the answer") if calls_tools else []
    response = assistant_text(messages) if calls_tools else storable(reply.text, "the answer")
    answer = Answer(
        response=response,
        outputs={"output": response, **({"tool_calls": _calls_made(messages, exchange)} if calls_tools else {})},
        history=history if target.prompt or target.system else [],
        messages=messages,
        tools=_tools_had(exchange.definitions, spec.models[target.model or ""].params),
        query=bare_query(spec, example) or None,
        reasoning=reply.reasoning and storable(reply.reasoning, "the reasoning"),
        refusal=reply.refusal and storable(reply.refusal, "the refusal"),
        truncated=reply.truncated or (bool(target.tools) and exchange.unfinished),
        model=reply.model,
        calls=exchange.calls,
    )
    return set_aside(answer, assesses_itself=True) if target.self_assessment else answer


async def _exchange(services: Services, example: Example, messages: list[Message]) -> Exchange:
    target = services.plan.spec.target
    model = services.plan.spec.models[target.model or ""]
    if target.tools:
        return await converse(services, model, messages, model.params, target.tools, target.max_turns, target.timeout)
    if definitions := described_tools(services.plan.spec, example):
        offer = Offer(definitions)
        reply = (await chat(services, model, list(map(offer.as_sent, messages)), offer.added_to(model.params))).value
        return Exchange(reply, [offer.as_defined(reply.message())], [], definitions)
    reply = (await chat(services, model, messages, model.params)).value
    return Exchange(reply, [reply.message()], [], [])


def _calls_made(messages: list[Message], exchange: Exchange) -> list[dict[str, Any]]:
    """Each with its `output` or `error`, if it was run."""
    outcomes = (call.outputs or {} for call in exchange.calls)
    return [call._asdict() | next(outcomes, {}) for call in tool_calls_in(messages)]


def _tools_had(definitions: list[ToolDefinition], params: dict[str, Any]) -> list[dict[str, Any]]:
    passed = [entry for entry in tool_entries(params.get("tools") or []) if isinstance(entry, dict) and "name" in entry]
    return [*passed, *(definition.model_dump(exclude_none=True) for definition in definitions)]
