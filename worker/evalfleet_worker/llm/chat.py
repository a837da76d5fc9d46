"""One turn of a chat model."""

from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.prices import output_cap
from evalfleet_shared.records.conversation import Message, calls_in_chat_form, text_of
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import responses
from evalfleet_worker.llm.models import post
from evalfleet_worker.llm.reasoning import joined, split_reasoning
from evalfleet_worker.llm.services import Sent, Services


@dataclass
class Reply:
    text: str  # without any reasoning block
    reasoning: str | None = None
    refusal: str | None = None
    truncated: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    model: str | None = None
    wanted_back: dict[str, Any] = field(default_factory=dict)  # fields that the server needs again beside tool results

    def message(self) -> Message:
        if not self.tool_calls:
            return {"role": "assistant", "content": self.text}
        return {"role": "assistant", "content": self.text or None, "tool_calls": self.tool_calls}


def _reply_of(choice: dict[str, Any], model: object) -> Reply:
    finish = choice.get("finish_reason")
    if finish in ("insufficient_system_resource", "aborted", "error"):
        raise StepError(f"the answer was interrupted ({finish})", ErrorKind.TRANSIENT, maybe_billed=True)
    if finish == "content_filter":
        raise StepError("the provider's content filter blocked the answer", maybe_billed=True)
    try:
        message = to_json_value(choice["message"])
    except ValueError as error:
        raise StepError(f"the reply {error}", maybe_billed=True) from None
    text, inline = split_reasoning(text_of(message))
    return Reply(
        text=text,
        reasoning=joined(as_text(message.get("reasoning_content") or message.get("reasoning")), inline),
        refusal=as_text(message.get("refusal")) or None,
        truncated=finish == "length",
        tool_calls=calls_in_chat_form(message.get("tool_calls")),
        model=to_json_value(model) if isinstance(model, str) else None,
        wanted_back={name: message[name] for name in ("reasoning_content", "reasoning_details") if message.get(name)},
    )


def _read_completion(reply: dict[str, Any]) -> Reply:
    return _reply_of(reply["choices"][0], reply.get("model"))


def _read_response(reply: dict[str, Any]) -> Reply:
    return _reply_of(responses.choice_of(reply), reply.get("model"))


async def chat(services: Services, spec: ModelSpec, messages: list[Message], params: dict[str, Any]) -> Sent[Reply]:
    """Sends exactly these parameters. They are in the Chat Completions form, whichever API the model has."""
    if spec.api == "chat":
        body = {**params, "model": spec.model, "messages": messages}
        return await post(services, spec, "/chat/completions", body, _read_completion)
    body = responses.request_of(messages, params) | {"model": spec.model}
    try:
        sent = await post(services, spec, "/responses", body, _read_response)
    except StepError as fault:
        fault.param = responses.param_as_given(fault.param, params)
        raise
    # llama.cpp calls a response complete even when the cap has cut it.
    if sent.usage and (cap := output_cap(body)) and sent.usage.output_tokens >= cap:
        sent.value.truncated = True
    return sent
