"""Reads what a model replied."""

import math
from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.records.conversation import Message, ToolCall
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers, responses


@dataclass
class Reply:
    text: str  # without any reasoning block
    reasoning: str | None = None
    refusal: str | None = None
    truncated: bool = False
    tool_calls: list[ToolCall] = field(default_factory=list)
    model: str | None = None
    echoed_fields: dict[str, Any] = field(default_factory=dict)  # the server needs them again with tool results

    def message(self) -> Message:
        text = None if self.tool_calls and not self.text else self.text
        return Message.of("assistant", text, self.tool_calls)


def _reply_of(choice: dict[str, Any], model: object) -> Reply:
    finish = choice.get("finish_reason")
    if finish in providers.INTERRUPTED_FINISH_REASONS:
        raise StepError(f"the answer was interrupted ({finish})", ErrorKind.TRANSIENT, maybe_billed=True)
    if finish in providers.FILTERED_FINISH_REASONS:
        raise StepError("the provider's content filter blocked the answer", maybe_billed=True)
    try:
        fields = to_json_value(choice["message"])
    except ValueError as error:
        raise StepError(f"the reply {error}", maybe_billed=True) from None
    message = Message(fields)
    text, inline = providers.split_reasoning(message.text)
    separate = next((part.text for part in message.reasoning), "")
    return Reply(
        text=text,
        reasoning=providers.join_paragraphs(separate, inline),
        refusal=as_text(fields.get("refusal")) or None,
        truncated=finish == "length",
        tool_calls=message.tool_calls,
        model=to_json_value(model) if isinstance(model, str) else None,
        echoed_fields={name: fields[name] for name in providers.ECHOED_FIELDS if fields.get(name)},
    )


def read_completion(reply: dict[str, Any]) -> Reply:
    return _reply_of(reply["choices"][0], reply.get("model"))


def read_response(reply: dict[str, Any]) -> Reply:
    return _reply_of(responses.choice_of(reply), reply.get("model"))


def read_embeddings(count: int, reply: dict[str, Any]) -> list[list[float]]:
    vectors = [entry["embedding"] for entry in sorted(reply["data"], key=lambda entry: entry.get("index") or 0)]
    valid = all(vector and len(vector) == len(vectors[0]) and math.isfinite(sum(vector)) for vector in vectors)
    if len(vectors) != count or not valid:
        raise ValueError("not one vector for each text")
    return vectors
