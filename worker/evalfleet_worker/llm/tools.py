"""Describes tools to a model, and lets it call the user's Python tools for a bounded number of turns."""

import inspect
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Approval, ChildCall
from evalfleet_shared.records.conversation import Message, ToolCall, to_chat_format
from evalfleet_shared.records.tools import ToolDefinition
from evalfleet_worker.errors import StepError, trace_behind
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.providers import join_paragraphs
from evalfleet_worker.llm.replies import Reply
from evalfleet_worker.storable import storable

# Takes a tool's name, its arguments, and the messages that the loop has added, up to the request.
Approver = Callable[[str, dict[str, Any], list[Message]], Awaitable[Approval]]

_DENIED = "This call was denied approval, so the tool did not run."


class PythonTool:
    def __init__(self, path: str, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            # Aliases, since a parameter may have a name that pydantic keeps for itself, such as `schema`.
            fields: dict[str, Any] = {
                f"field_{index}": (
                    Any if p.annotation is p.empty else p.annotation,
                    Field(... if p.default is p.empty else p.default, alias=p.name),
                )
                for index, p in enumerate(named)
            }
            self._arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise StepError(f"the parameters of the tool {path} cannot be described in JSON: {cause}") from None
        self._parameters = dict(zip(fields, named, strict=True))
        for described in (schema, *schema["properties"].values()):
            described.pop("title", None)
        self.definition = ToolDefinition(
            name=tool_name(path), description=inspect.getdoc(function) or "", parameters=schema
        )

    def values(self, arguments: dict[str, Any] | None) -> dict[str, Any]:
        """Returns each parameter's value. Raises ValueError, with a message that lets the model correct itself."""
        if arguments is None:
            raise ValueError("the arguments are not a JSON object")
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ValueError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())) from None
        return {parameter.name: getattr(checked, name) for name, parameter in self._parameters.items()}

    def bind(self, arguments: dict[str, Any] | None) -> Callable[[], Any]:
        values = list(zip(self._parameters.values(), self.values(arguments).values(), strict=True))
        positional = [value for p, value in values if p.kind is p.POSITIONAL_ONLY]
        keywords = {p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY}
        return partial(self._function, *positional, **keywords)


def tool_name(path: str) -> str:
    return path.partition(":")[2].rpartition(".")[2]


python_tool = lru_cache(maxsize=256)(PythonTool)


_PYTHON_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_MAX_NAME_LENGTH = 64


def _json_schema(schema: Any) -> Any:
    """Datasets often write Python's names for types, which servers refuse."""
    if not isinstance(schema, dict):
        return schema
    fixed = dict(schema)
    if (kind := fixed.get("type")) == "any":
        del fixed["type"]
    elif isinstance(kind, str):
        fixed["type"] = _PYTHON_TYPES.get(kind, kind)
    if isinstance(properties := fixed.get("properties"), dict):
        fixed["properties"] = {name: _json_schema(inner) for name, inner in properties.items()}
    if "items" in fixed:
        fixed["items"] = _json_schema(fixed["items"])
    return fixed


class Toolset:
    """The tools in a request. Providers take only letters, digits, _ and - in a name, so `a.b` is sent as `a_b`."""

    def __init__(self, definitions: list[ToolDefinition]) -> None:
        self._definitions = definitions
        self._sent_names: dict[str, str] = {}
        taken = {definition.name for definition in definitions}
        for name in (definition.name for definition in definitions):
            sent = stem = re.sub(r"[^-\w]", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
            numbers = itertools.count(2)
            while sent != name and sent in taken:
                sent = f"{stem[: _MAX_NAME_LENGTH - 8]}_{next(numbers)}"
            taken.add(sent)
            self._sent_names[name] = sent
        self._defined_names = {sent: name for name, sent in self._sent_names.items()}

    def add_to(self, params: dict[str, Any]) -> dict[str, Any]:
        functions = [
            {"name": self._sent_names[d.name], "description": d.description, "parameters": _json_schema(d.parameters)}
            for d in self._definitions
        ]
        tools = [{"type": "function", "function": function} for function in functions]
        return params | {"tools": [*(params.get("tools") or ()), *tools]}

    def as_sent(self, message: Message) -> Message:
        return _rename_calls(message, self._sent_names)

    def as_defined(self, message: Message) -> Message:
        return _rename_calls(message, self._defined_names)


def _rename_calls(message: Message, names: dict[str, str]) -> Message:
    return message.with_calls([replace(call, name=names.get(call.name, call.name)) for call in message.tool_calls])


@dataclass
class Exchange:
    reply: Reply  # the last, with the reasoning of all
    messages: list[Message]  # all that was added to the conversation
    calls: list[ChildCall]
    definitions: list[ToolDefinition]
    sent_back: list[Message] = field(default_factory=list)  # those before the last reply, as the model was sent them

    @property
    def unfinished(self) -> bool:
        """Returns whether the turns ran out while the model was still calling tools."""
        return bool(self.reply.tool_calls)


async def run_tool_loop(
    chat: Callable[[list[Message], dict[str, Any]], Awaitable[Reply]],
    functions: FunctionRunner,
    tools: Sequence[str],
    max_turns: int,
    timeout: float,
    messages: list[Message],
    params: dict[str, Any],
    approvers: Mapping[str, Approver] | None = None,
) -> Exchange:
    """Calls the model at most `max_turns` times. A tool's failure or denial goes back to the model, and is recorded.

    `approvers` has, by name, the tools whose calls wait for approval. An approver's StepError ends the loop.
    """
    loaded = [python_tool(path, functions.load(path)) for path in tools]
    by_name, definitions = {tool.definition.name: tool for tool in loaded}, [tool.definition for tool in loaded]
    toolset, exchange = Toolset(definitions), Exchange(Reply(""), [], [], definitions)
    sent, params = list(map(toolset.as_sent, messages)), toolset.add_to(params)
    for turn in range(1, max_turns + 1):
        reply = await chat([*sent, *exchange.sent_back], params)
        reply.reasoning = join_paragraphs(exchange.reply.reasoning, reply.reasoning)
        calls = [replace(call, id=call.id or f"call_{turn}_{index}") for index, call in enumerate(reply.tool_calls)]
        exchange.reply, message = reply, toolset.as_defined(reply.message().with_calls(calls))
        exchange.messages += [*reply.steps, message]
        if not calls or turn == max_turns:
            break
        # Servers fail on a conversation that holds arguments which are not JSON, even their own model's.
        echoed = [call if call.arguments else replace(call, arguments_text="{}") for call in calls]
        exchange.sent_back.append(reply.echo().with_calls(echoed))
        # One at a time, since a call may rely on the effects of the one before it.
        place, requests = len(exchange.messages) - 1, message.tool_calls
        for index, call in enumerate(requests):
            approver = (approvers or {}).get(call.name)
            approval = await _approval(approver, by_name[call.name], call, exchange.messages) if approver else None
            if approval:
                requests[index] = call.with_approval(approval.model_dump())
                exchange.messages[place] = message.with_calls(requests)
            record, content = await _run_tool(functions, by_name, call, timeout, approval)
            result = Message({"role": "tool", "tool_call_id": call.id, "content": content})
            exchange.calls.append(record)
            exchange.messages.append(result)
            exchange.sent_back.append(result)
        storable(to_chat_format(exchange.messages), "the conversation")
    return exchange


async def _approval(approver: Approver, tool: PythonTool, call: ToolCall, added: list[Message]) -> Approval | None:
    """The approver sees the values that the tool would get, in a copy. A call that cannot run needs no decision."""
    try:
        values = tool.values(call.arguments)
    except ValueError:
        return None
    return await approver(call.name, values, added)


async def _run_tool(
    functions: FunctionRunner, tools: dict[str, PythonTool], call: ToolCall, timeout: float, approval: Approval | None
) -> tuple[ChildCall, str]:
    """Returns the record of the call, and the result to send to the model."""
    arguments = call.arguments
    record = ChildCall(name=call.name, kind="tool", inputs=arguments or {}, started_at=time.time(), approval=approval)
    functions.add_to_trace(record)
    if approval and not approval.approved:
        return record, f"{_DENIED} Reason: {approval.reason}" if approval.reason else _DENIED
    began, kind = time.monotonic(), "unknown_tool"
    try:
        if call.name not in tools:
            raise StepError(f"there is no tool {call.name!r}. The tools are: {', '.join(tools)}")
        kind = "bad_arguments"
        function = tools[call.name].bind(arguments)
        kind = "tool_failed"
        # No retry: a tool may have effects, and how the model copes with its failure is part of what is measured.
        result = storable(await functions.run_once(function, timeout, within=record), "the result")
        record.outputs, content = {"output": result}, as_text(result)
    except (StepError, ValueError) as error:
        record.error = str(StepError(str(error)))
        record.traceback, record.frame, record.hint = trace_behind(error)
        record.outputs = {"error": {"type": kind, "message": record.error}}
        content = as_text(record.outputs)
    record.latency = time.monotonic() - began
    return record, content
