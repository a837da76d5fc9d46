"""The model client that evaluators and model targets are given."""

import json
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from evalfleet_shared.json_values import MAX_DEPTH, encodable
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.records.conversation import Json, Message, to_chat_format
from evalfleet_shared.spec.experiment import DEFAULT_TIMEOUT, ModelSpec
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers, responses
from evalfleet_worker.llm.caller import Caller
from evalfleet_worker.llm.dialects import Dialect
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.meter import CallResult
from evalfleet_worker.llm.replies import Reply, read_completion, read_embeddings, read_response
from evalfleet_worker.llm.sizing import size_of
from evalfleet_worker.llm.tools import Exchange, run_tool_loop
from evalfleet_worker.llm.usage import hit_a_limit, reached_output_cap, read_usage

T = TypeVar("T")


class ModelClient:
    """Calls the experiment's models, by their names under `models`, for one step.

    Every call is rate-limited, budgeted, retried and metered. One that fails for good raises StepError.
    """

    def __init__(self, caller: Caller, functions: Collection[str]) -> None:
        self._caller, self._models = caller, caller.spec.models
        self.functions = FunctionRunner(caller, functions)  # runs none but those that the step declared
        self.answered_by: str | None = None  # the model that gave the latest reply, by the provider's account

    def model_id(self, model: str) -> str:
        """Returns the provider's name for the model."""
        return self._models[model].model

    def usage(self) -> Json:
        """Returns the step's tokens so far, and its seconds without waits for quota. It is empty before any call."""
        if not (results := self._caller.meter.results):
            return {}
        input_tokens, output_tokens, _ = self._caller.meter.totals()
        duration = round(sum(result.latency for result in results), 3)
        return {"input_tokens": input_tokens, "output_tokens": output_tokens, "duration": duration}

    async def chat(self, model: str, messages: list[Message], params: Json) -> Reply:
        """Sends exactly these parameters. They are in the Chat Completions format, whichever API the model has."""
        spec = self._models[model]
        if spec.api == "chat":
            body = {**params, "model": spec.model, "messages": to_chat_format(messages)}
            return (await self._post(spec, "chat/completions", body, read_completion)).value
        body = responses.request_of(messages, params) | {"model": spec.model}
        try:
            result = await self._post(spec, "responses", body, read_response)
        except StepError as error:
            error.param = responses.chat_param_name(error.param, params)
            raise
        result.value.truncated |= reached_output_cap(body, result.usage)
        return result.value

    async def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        spec = self._models[model]
        body = {**spec.params, "model": spec.model, "input": texts, "encoding_format": "float"}
        return (await self._post(spec, "embeddings", body, partial(read_embeddings, len(texts)))).value

    async def judge(
        self, model: str, messages: list[Message], schema: Json, raise_cap: bool = False, extra_tokens: int = 0
    ) -> Reply:
        """Asks for JSON that fits the schema, with those of a judge's parameters that the server accepts."""
        return await self._in_dialect(model, partial(self.chat, model), messages, schema, raise_cap, extra_tokens)

    async def judge_with_tools(
        self, model: str, messages: list[Message], tools: Sequence[str], max_turns: int
    ) -> Exchange:
        """Sends no schema, since on many servers one keeps the model from calling tools."""
        loop = partial(run_tool_loop, partial(self.chat, model), self.functions, tools, max_turns, DEFAULT_TIMEOUT)
        return await self._in_dialect(model, loop, messages, None, raise_cap=False)

    def expect_reasoning(self, model: str) -> None:
        """Gives all later calls to this judge an output cap with room for hidden reasoning."""
        negotiator = self._caller.resources.negotiator(self._models[model])
        negotiator.dialect = replace(negotiator.dialect, reasons=True)

    def all_or_none(
        self, count: int, model: str, messages: list[Message], schema: Json
    ) -> AbstractAsyncContextManager[None]:
        """Lets the block start only once the budget covers that many such calls to `judge`."""
        if not self._caller.claim.manifest.budgeted:
            return nullcontext()
        spec = self._models[model]
        params = self._caller.resources.negotiator(spec).dialect.params(schema, spec.params, raise_cap=False)
        return self._caller.budget.reserve_together(
            count, spec, size_of({**params, "model": spec.model, "messages": to_chat_format(messages)})
        )

    def _in_dialect(
        self,
        model: str,
        send: Callable[[list[Message], Json], Awaitable[T]],
        messages: list[Message],
        schema: Json | None,
        raise_cap: bool,
        extra_tokens: int = 0,
    ) -> Awaitable[T]:
        caller, spec = self._caller, self._models[model]

        def attempt(dialect: Dialect) -> Awaitable[T]:
            return send(dialect.messages(messages), dialect.params(schema, spec.params, raise_cap, extra_tokens))

        return caller.resources.negotiator(spec).call(spec, attempt, caller.claim, caller.meter)

    async def _post(self, spec: ModelSpec, path: str, body: Json, read: Callable[[Json], T]) -> CallResult[T]:
        """`read` turns the reply into the result. A reply that lacks what it looks for is retried."""
        caller = self._caller

        async def send(added: Json) -> CallResult[T]:
            content = caller.claim.images.inlined_json(json.dumps(body | added, separators=(",", ":"))).encode()
            response = await caller.resources.connections.post(spec, path, content, caller.code)
            usage = None
            try:
                with _reading_a_reply():
                    usage = read_usage(reply := json.loads(response.content))
                    providers.raise_for_embedded_error(reply, response.headers)
                    result = CallResult(read(reply), response.headers, usage, hit_a_limit=hit_a_limit(reply))
            except StepError as error:
                error.usage = usage
                raise
            self.answered_by = encodable(name) if isinstance(name := reply.get("model"), str) else None
            return result

        if not caller.meter.traces_model_calls:
            return await caller.call_model(spec, path, body, send)
        # It has no texts, since the answer holds the conversation.
        call = ChildCall(name=spec.model, started_at=time.time())
        caller.meter.add_call(call, is_own=True)
        try:
            result = await caller.call_model(spec, path, body, send)
        except StepError as error:
            call.error, call.latency = str(error), time.time() - call.started_at
            raise
        result.describe(call)
        return result


@contextmanager
def _reading_a_reply() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise StepError(f"the reply is nested more than {MAX_DEPTH} levels deep", maybe_billed=True) from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StepError("the reply is not in the OpenAI format", ErrorKind.TRANSIENT, maybe_billed=True) from error
