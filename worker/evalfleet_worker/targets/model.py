"""A model as the target: with no tools, with tools that are only described, or with tools that run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import (
    Message,
    as_messages,
    assistant_text,
    to_chat_format,
    tool_calls_in,
    user_indexes,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.tools import ToolDefinition, tool_entries
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, TargetSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.tools import Exchange, Toolset, python_tool, run_tool_loop, tool_name
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.base import LiveTarget, TargetClients
from evalfleet_worker.targets.outputs import ASK_FOR_ASSESSMENT, separate_unscored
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
        self.needs_query = not target.prompt
        self.has_tools = bool(target.tools or self._model_spec.params.get("tools"))

    async def call(self, example: Example, clients: TargetClients) -> Answer:
        target, history = self.target, _prompt_messages(self.target, example)
        # The request for an assessment stays out of the history, or a judge would look for it in the answer.
        sent = _with_assessment_request(history) if target.self_assessment else history
        exchange = await self._exchange(sent, example, clients)
        reply, calls_tools = exchange.reply, bool(tool_calls_in(exchange.messages))
        messages = list(map(Message, storable(to_chat_format(exchange.messages), "the answer"))) if calls_tools else []
        response = assistant_text(messages) if calls_tools else storable(reply.text, "the answer")
        answer = Answer(
            response=response,
            outputs={"output": response, **({"tool_calls": _tool_calls(messages, exchange)} if calls_tools else {})},
            history=history if target.prompt or target.system else [],
            messages=messages,
            tools=_available_tools(exchange.definitions, self._model_spec.params),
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
        return *endpoint, to_chat_format(_prompt_messages(self.target, example)), self._bare_query(example), tools

    def functions(self) -> list[str]:
        return self.target.tools

    def templates(self) -> list[str]:
        return [template for template in (self.target.system, self.target.prompt) if template]

    def problems(self) -> Iterator[Problem]:
        if self.spec.query and self.spec.query.output is not None:
            fix = "Take it from a column, a template, a function or an HTTP call."
            yield Problem("a model needs its query before it has any outputs.", fix, key=("query", "output"))
        if self.target.response:
            fix = "Remove it. An evaluator's `extract` scores a part of the text."
            yield Problem("a model has only one output, its text.", fix, key=("target", "response"))
        for name, count in Counter(map(tool_name, self.target.tools)).items():
            if count > 1:
                yield Problem(f"two tools are called {name!r}.", "Rename one.", key=("target", "tools"))
        for name, fix in _RESERVED_PARAMS.items():
            if self._model_spec.params.get(name):
                yield Problem("cannot be set.", fix, key=("models", self.model, "params", name))

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        for path in self.target.tools:
            try:
                with suppress(CodeLoadError):
                    python_tool(path, code.function(path))
            except StepError as error:
                yield Problem(f"{error}.", key=("target", "tools"))

    async def _exchange(self, messages: list[Message], example: Example, clients: TargetClients) -> Exchange:
        target, params, chat = self.target, self._model_spec.params, partial(clients.models.chat, self.model)
        if target.tools:
            return await run_tool_loop(
                chat, clients.functions, target.tools, target.max_turns, target.timeout, messages, params
            )
        if definitions := self._described_tools(example):
            toolset = Toolset(definitions)
            reply = await chat(list(map(toolset.as_sent, messages)), toolset.add_to(params))
            return Exchange(reply, [toolset.as_defined(reply.message())], [], definitions)
        reply = await chat(messages, params)
        return Exchange(reply, [reply.message()], [], [])

    def _bare_query(self, example: Example) -> str | None:
        """Returns the query for judges to see, where a prompt was built around one that the user named."""
        is_named = self.spec.query is not None or "query" in example.inputs
        return example.query_text if self.target.prompt and is_named else None

    def _described_tools(self, example: Example) -> list[ToolDefinition]:
        """Returns the `tools` context, if it is known before the answer. Raises ValueError if it is malformed."""
        source = self.spec.contexts.get("tools")
        value = source.value if source and not source.from_row else example.contexts.get("tools")
        return (Contexts.of({"tools": value}).tools or []) if value else []


def _prompt_messages(target: TargetSpec, example: Example) -> list[Message]:
    """Renders the messages to send. Raises ValueError if a template cannot be filled in."""
    messages = as_messages(example.query)
    if not (target.prompt or target.system):
        return messages
    values = example.target_values()
    if target.prompt:
        prompt = Message.of("user", templates.render(target.prompt, values))
        user_turns = user_indexes(messages) if isinstance(example.query, list) else []
        if user_turns and "query" in templates.variables(target.prompt):  # it rewords the last turn, and the rest stays
            messages = [*messages[: user_turns[-1]], prompt, *messages[user_turns[-1] + 1 :]]
        else:
            messages = [prompt]
    if target.system:
        messages = [Message.of("system", templates.render(target.system, values)), *messages]
    return messages


def _with_assessment_request(messages: list[Message]) -> list[Message]:
    if messages and messages[0].role == "system":
        return [Message.of("system", f"{messages[0].text}\n\n{ASK_FOR_ASSESSMENT}"), *messages[1:]]
    return [Message.of("system", ASK_FOR_ASSESSMENT), *messages]


def _tool_calls(messages: list[Message], exchange: Exchange) -> list[dict[str, Any]]:
    """Returns the tool calls, each with its `output` or `error` if it was run."""
    outcomes = (call.outputs or {} for call in exchange.calls)
    return [{"name": call.name, "arguments": call.arguments, **next(outcomes, {})} for call in tool_calls_in(messages)]


def _available_tools(definitions: list[ToolDefinition], params: dict[str, Any]) -> list[dict[str, Any]]:
    passed = [entry for entry in tool_entries(params.get("tools") or []) if isinstance(entry, dict) and "name" in entry]
    return [*passed, *(definition.model_dump(exclude_none=True) for definition in definitions)]
