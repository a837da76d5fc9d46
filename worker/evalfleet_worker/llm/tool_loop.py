"""Lets a model call the user's Python tools, for a bounded number of turns."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.records.conversation import Message, ToolCall, tool_calls_in
from evalfleet_shared.records.tools import ToolDefinition
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.reasoning import joined
from evalfleet_worker.llm.replies import Reply
from evalfleet_worker.llm.tool_definitions import Offer, PythonTool, python_tool
from evalfleet_worker.storable import storable


@dataclass
class Exchange:
    reply: Reply  # the last, with the reasoning of all
    messages: list[Message]  # all that was added to the conversation
    calls: list[ChildCall]
    definitions: list[ToolDefinition]

    @property
    def unfinished(self) -> bool:
        """The turns ran out while the model was still calling tools."""
        return bool(self.reply.tool_calls)


async def run_tool_loop(
    chat: Callable[[list[Message], dict[str, Any]], Awaitable[Reply]],
    functions: FunctionRunner,
    tools: Sequence[str],
    max_turns: int,
    timeout: float,
    messages: list[Message],
    params: dict[str, Any],
) -> Exchange:
    """Calls the model at most `max_turns` times. A tool's failure goes back to the model, and is recorded."""
    found = [python_tool(path, functions.load(path)) for path in tools]
    by_name, definitions = {tool.definition.name: tool for tool in found}, [tool.definition for tool in found]
    offer, exchange = Offer(definitions), Exchange(Reply(""), [], [], definitions)
    sent, params = list(map(offer.as_sent, messages)), offer.added_to(params)
    for turn in range(1, max_turns + 1):
        reply = await chat(sent, params)
        reply.reasoning = joined(exchange.reply.reasoning, reply.reasoning)
        for place, call in enumerate(reply.tool_calls):
            call["id"] = call["id"] or f"call_{turn}_{place}"
        exchange.reply, said = reply, offer.as_defined(reply.message())
        exchange.messages.append(said)
        if not reply.tool_calls or turn == max_turns:
            break
        parsed_calls = tool_calls_in([said])
        echoed = list(map(_echoed, reply.tool_calls, parsed_calls))
        sent = [*sent, reply.message() | reply.echoed_fields | {"tool_calls": echoed}]
        # One at a time, since a call may rely on the effects of the one before it.
        for call, parsed in zip(reply.tool_calls, parsed_calls, strict=True):
            record, content = await _run(functions, by_name, parsed, timeout)
            result = {"role": "tool", "tool_call_id": call["id"], "content": content}
            exchange.calls.append(record)
            exchange.messages.append(result)
            sent.append(result)
        storable(exchange.messages, "the conversation")
    return exchange


def _echoed(call: dict[str, Any], parsed: ToolCall) -> dict[str, Any]:
    """Servers fail on a conversation that holds arguments which are not JSON, even their own model's."""
    return call if parsed.arguments else call | {"function": call["function"] | {"arguments": "{}"}}


async def _run(
    functions: FunctionRunner, tools: dict[str, PythonTool], call: ToolCall, timeout: float
) -> tuple[ChildCall, str]:
    """The record of a call, and what the model is told."""
    record = ChildCall(name=call.name, kind="tool", inputs=call.arguments or {}, started_at=time.time())
    began, kind = time.monotonic(), "unknown_tool"
    try:
        if call.name not in tools:
            raise StepError(f"there is no tool {call.name!r}. The tools are: {', '.join(tools)}")
        kind = "bad_arguments"
        function = tools[call.name].bound(call.arguments)
        kind = "tool_failed"
        # No retry: a tool may have effects, and how the model copes with its failure is part of what is measured.
        result = storable(await functions.run_once(function, timeout), "the result")
        record.outputs, content = {"output": result}, as_text(result)
    except (StepError, ValueError) as error:
        record.error = str(StepError(str(error)))
        record.outputs = {"error": {"type": kind, "message": record.error}}
        content = as_text(record.outputs)
    record.latency = time.monotonic() - began
    return record, content
