"""Reads what a model replied."""

import math
from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.records.conversation import Message, calls_in_chat_form, text_of
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import providers, responses


@dataclass
class Reply:
    text: str  # without any reasoning block
    reasoning: str | None = None
    refusal: str | None = None
    truncated: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    model: str | None = None
    echoed_fields: dict[str, Any] = field(default_factory=dict)  # the server needs them again with tool results

    def message(self) -> Message:
        if not self.tool_calls:
            return {"role": "assistant", "content": self.text}
        return {"role": "assistant", "content": self.text or None, "tool_calls": self.tool_calls}


def _reply_of(choice: dict[str, Any], model: object) -> Reply:
    finish = choice.get("finish_reason")
    if finish in providers.INTERRUPTED_FINISH_REASONS:
        raise StepError(f"the answer was interrupted ({finish})", ErrorKind.TRANSIENT, maybe_billed=True)
    if finish in providers.FILTERED_FINISH_REASONS:
        raise StepError("the provider's content filter blocked the answer", maybe_billed=True)
    try:
        message = to_json_value(choice["message"])
    except ValueError as error:
        raise StepError(f"the reply {error}", maybe_billed=True) from None
    text, inline = providers.split_reasoning(text_of(message))
    separate = next(filter(None, map(message.get, providers.REASONING_FIELDS)), None)
    return Reply(
        text=text,
        reasoning=providers.join_paragraphs(as_text(separate), inline),
        refusal=as_text(message.get("refusal")) or None,
        truncated=finish == "length",
        tool_calls=calls_in_chat_form(message.get("tool_calls")),
        model=to_json_value(model) if isinstance(model, str) else None,
        echoed_fields={name: message[name] for name in providers.ECHOED_FIELDS if message.get(name)},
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
