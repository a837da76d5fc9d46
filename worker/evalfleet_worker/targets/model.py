"""A model as the target: with no tools, with tools that are only described, or with tools that run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import (
    Message,
    as_messages,
    assistant_text,
    scripted_turns,
    to_chat_format,
    tool_calls_in,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.tools import ToolDefinition, tool_entries
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, TargetSpec
from evalfleet_worker.case import understood
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.responses import OUTPUT_ITEMS, asking_for_reasoning
from evalfleet_worker.llm.sendable import sendable
from evalfleet_worker.llm.tools import Exchange, Toolset, python_tool, run_tool_loop, tool_name
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.approvals import Approvals
from evalfleet_worker.targets.base import LiveTarget, TargetClients
from evalfleet_worker.targets.outputs import ASK_FOR_ASSESSMENT, separate_unscored
from evalfleet_worker.targets.prompts import Prompt
from evalfleet_worker.user_code import CodeLoadError, UserCode

_RESERVED_PARAMS = {
    "stream": "Answers are read whole.",
    "messages": "Use the target's `system` and `prompt`.",
    "input": "Use the target's `system` and `prompt`.",
}


class ModelTarget(LiveTarget):
    model: str

    def __init__(self, target: TargetSpec, spec: ExperimentSpec) -> None:
        super().__init__(target, spec)
        assert target.model is not None
        self.model, self._model_spec = target.model, spec.models.get(target.model) or ModelSpec(model=target.model)
        self.max_model_calls = target.max_turns if target.tools else 1
        self._prompt, self._approvals = Prompt(target), Approvals(target)
        self.needs_query = not target.prompt
        self.has_tools = bool(target.tools or self._model_spec.params.get("tools"))

    async def call(self, example: Example, clients: TargetClients) -> Answer:
        """Answers each of the query's turns in order. The answer is the last, and the others are its history."""
        *earlier, last = turns = self._prompt.turns(example)
        asked = [message for turn in turns for message in turn]
        sendable(understood(asked, "the query"), self._model_spec.api)  # raises before any call
        history: list[Message] = []
        sent: list[Message] = []  # the same, with the reasoning that the model wants back
        params = self._model_spec.params
        if earlier and self._model_spec.api == "responses":
            params = asking_for_reasoning(params)
        calls: list[ChildCall] = []
        clients.meter.traces_model_calls = bool(earlier or self.target.tools or self.spec.user)
        for turn in earlier:
            exchange = await self._exchange([*sent, *turn], params, example, clients)
            answer = self._answer_of(exchange, [*history, *turn], example)
            if answer.messages and answer.messages[-1].tool_calls:
                raise StepError("the model's answer to a turn before the last ends in a tool call that has no result")
            said = answer.messages or [Message.of("assistant", answer.response or answer.refusal or "")]
            echoes = [*exchange.sent_back, exchange.reply.echo()]
            history += [*turn, *said]
            sent += [*turn, *(echoes if any(OUTPUT_ITEMS in echo.root for echo in echoes) else said)]
            calls += answer.calls
        exchange = await self._exchange([*sent, *last], params, example, clients)
        answer = self._answer_of(exchange, [*history, *last], example)
        answer.calls[:0] = calls
        return answer

    def _answer_of(self, exchange: Exchange, history: list[Message], example: Example) -> Answer:
        target, reply, calls_tools = self.target, exchange.reply, bool(tool_calls_in(exchange.messages))
        kept = exchange.messages if calls_tools or reply.media or reply.steps else []
        messages = list(map(Message, storable(to_chat_format(kept), "the answer"))) if kept else []
        is_query = not (target.prompt or target.system) and (isinstance(example.query, str) or history == example.query)
        response = assistant_text(messages) if calls_tools else storable(reply.text, "the answer")
        answer = Answer(
            response=response,
            outputs={"output": response, **({"tool_calls": _tool_calls(messages, exchange)} if calls_tools else {})},
            history=[] if is_query else history,
            messages=messages,
            tools=_available_tools(exchange, self._model_spec.params),
            query=self._bare_query(example) or None,
            reasoning=reply.reasoning and storable(reply.reasoning, "the reasoning"),
            refusal=reply.refusal and storable(reply.refusal, "the refusal"),
            truncated=reply.truncated or (bool(target.tools) and exchange.unfinished),
            model=reply.model,
            calls=exchange.calls,
        )
        return separate_unscored(answer, assesses_itself=True) if target.self_assessment else answer

    def request(self, example: Example) -> tuple[object, ...] | None:
        if self.target.tools:
            return None
        model = self._model_spec
        endpoint = (model.base_url, model.api, model.model, to_json_value(model.params))
        tools = [definition.model_dump() for definition in self._described_tools(example)]
        turns = [to_chat_format(sendable(turn, model.api)) for turn in self._prompt.turns(example)]
        return *endpoint, *turns, self._bare_query(example), tools

    def turn_count(self, example: Example) -> int:
        return 1 if self._prompt.replaces_query else len(scripted_turns(example.query)) or 1

    def functions(self) -> list[str]:
        return [*self.target.tool_paths, *self._approvals.functions()]

    def templates(self) -> list[str]:
        return [template for template in (self.target.system, self.target.prompt) if template]

    def problems(self) -> Iterator[Problem]:
        yield from self._prompt.problems()
        if self.spec.query and self.spec.query.output is not None:
            fix = "Take it from a column, a template, a function or an HTTP call."
            yield Problem("a model needs its query before it has any outputs.", fix, key=("query", "output"))
        if self.target.response:
            fix = "Remove it. An evaluator's `extract` scores a part of the text."
            yield Problem("a model has only one output, its text.", fix, key=("target", "response"))
        for name, count in Counter(map(tool_name, self.target.tool_paths)).items():
            if count > 1:
                yield Problem(f"two tools are called {name!r}.", "Rename one.", key=("target", "tools"))
        for name, fix in _RESERVED_PARAMS.items():
            if self._model_spec.params.get(name):
                yield Problem("cannot be set.", fix, key=("models", self.model, "params", name))

    def warning_for(self, example: Example) -> Problem | None:
        if not self._prompt.replaces_query and self.spec.split != "per_turn" and (column := example.data_column):
            what = f"each text in {column!r} is sent as a turn of its own, and only the last answer is scored."
            fix = "To send the list as one message, use a prompt that names it. If they are turns, name it `turns`."
            return Problem(what, fix, key=("query",))
        if not self._prompt.leaves_out_messages(example):
            return None
        what = "the query is a conversation, and the prompt leaves out its system message or earlier turns."
        fix = "Use {{ query }} to reword only the last user message, or {{ conversation }} to include them all."
        return Problem(what, fix, key=("target", "prompt"))

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        for path in self.target.tool_paths:
            try:
                with suppress(CodeLoadError):
                    python_tool(path, code.function(path))
            except StepError as error:
                yield Problem(f"{error}.", key=("target", "tools"))
        yield from self._approvals.code_problems(code)

    async def _exchange(
        self, conversation: list[Message], params: dict[str, Any], example: Example, clients: TargetClients
    ) -> Exchange:
        target, chat = self.target, partial(clients.models.chat, self.model)
        # The request for an assessment stays out of the history, or a judge would look for it in the answer.
        messages = _with_assessment_request(conversation) if target.self_assessment else conversation
        messages = sendable(messages, self._model_spec.api)
        if target.tools:
            loop = partial(run_tool_loop, chat, clients.functions, target.tool_paths, target.max_turns, target.timeout)
            return await loop(messages, params, self._approvals.approvers(example, conversation, clients.functions))
        if definitions := self._described_tools(example):
            toolset = Toolset(definitions)
            reply = await chat(list(map(toolset.as_sent, messages)), toolset.add_to(params))
            return Exchange(reply, [*reply.steps, toolset.as_defined(reply.message())], [], definitions)
        reply = await chat(messages, params)
        return Exchange(reply, [*reply.steps, reply.message()], [], [])

    def _bare_query(self, example: Example) -> str | None:
        """Returns the query for judges to see, where a prompt was built around one that the user named."""
        is_named = self.spec.query is not None or "query" in example.inputs
        if not (self.target.prompt and is_named):
            return None
        if self._prompt.replaces_query and scripted_turns(example.query):  # the prompt may have picked any of them
            return as_text([message.text for message in as_messages(example.query)])
        return example.query_text

    def _described_tools(self, example: Example) -> list[ToolDefinition]:
        """Returns the `tools` context, if it is known before the answer. Raises ValueError if it is malformed."""
        source = self.spec.contexts.get("tools")
        value = source.value if source and not source.from_row else example.contexts.get("tools")
        return (Contexts.of({"tools": value}).tools or []) if value else []


def _with_assessment_request(messages: list[Message]) -> list[Message]:
    if messages and messages[0].role == "system":
        return [Message.of("system", f"{messages[0].text}\n\n{ASK_FOR_ASSESSMENT}"), *messages[1:]]
    return [Message.of("system", ASK_FOR_ASSESSMENT), *messages]


def _tool_calls(messages: list[Message], exchange: Exchange) -> list[dict[str, Any]]:
    """Returns the tool calls, each with any `approval`, and its `output` or `error` if it was run."""
    records, calls = list(exchange.calls), []
    for call in tool_calls_in(messages):
        outcome = records.pop(0).outputs if records and records[0].name == call.name else None
        calls.append({"name": call.name, "arguments": call.arguments, **call.approval_fields, **(outcome or {})})
    return calls


def _available_tools(exchange: Exchange, params: dict[str, Any]) -> list[dict[str, Any]]:
    """A provider's own tool has no definition, and is known by its calls."""
    passed = [entry for entry in tool_entries(params.get("tools") or []) if isinstance(entry, dict) and "name" in entry]
    built_in = dict.fromkeys(call.name for call in tool_calls_in(exchange.reply.steps))
    described = (definition.model_dump(exclude_none=True) for definition in exchange.definitions)
    return [*passed, *described, *({"name": name, "description": "The provider's own tool."} for name in built_in)]
