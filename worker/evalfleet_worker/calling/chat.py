"""One turn of a chat model."""

from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.conversation import Message, text_of
from evalfleet_shared.plain import plain
from evalfleet_shared.spec import ModelSpec
from evalfleet_worker.calling.faults import Cause, Fault
from evalfleet_worker.calling.models import post
from evalfleet_worker.calling.services import Sent, Services


@dataclass
class Reply:
    text: str
    reasoning: str | None = None
    refusal: str | None = None
    truncated: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    model: str | None = None


def _read(reply: dict[str, Any]) -> Reply:
    choice = reply["choices"][0]
    message, finish = plain(choice["message"]), choice.get("finish_reason")
    if finish in ("insufficient_system_resource", "aborted", "error"):
        raise Fault(f"the answer was interrupted ({finish})", Cause.PASSING, maybe_billed=True)
    if finish == "content_filter":
        raise Fault("the provider's content filter blocked the answer", maybe_billed=True)
    return Reply(
        text=text_of(message),
        reasoning=message.get("reasoning_content") or message.get("reasoning"),
        refusal=message.get("refusal"),
        truncated=finish == "length",
        tool_calls=message.get("tool_calls") or [],
        model=plain(reply.get("model")),
    )


async def chat(services: Services, spec: ModelSpec, messages: list[Message], params: dict[str, Any]) -> Sent[Reply]:
    """Sends exactly these parameters, in the Chat Completions form."""
    return await post(services, spec, "/chat/completions", {**params, "model": spec.model, "messages": messages}, _read)
