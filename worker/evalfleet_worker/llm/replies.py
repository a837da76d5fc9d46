"""Reads what a model replied."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.conversation import Media, Message, ToolCall, conversation_in, media_in, unknown_in
from evalfleet_shared.records.parts import COMMENTARY
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm import providers, responses
from evalfleet_worker.llm.reasoning_tags import split_reasoning

_PLAIN_FIELDS = {"role", "content", "refusal", "annotations"}


@dataclass
class Reply:
    text: str  # without any reasoning block or commentary
    reasoning: str | None = None
    refusal: str | None = None
    truncated: bool = False
    tool_calls: list[ToolCall] = field(default_factory=list)
    model: str | None = None
    echoed_fields: dict[str, Any] = field(default_factory=dict)  # the server needs them again with tool results
    media: list[Media] = field(default_factory=list)
    steps: list[Message] = field(default_factory=list)  # commentary, and the provider's own tool calls with results

    def message(self) -> Message:
        text = None if self.tool_calls and not self.text else self.text
        message = Message.of("assistant", text, self.tool_calls)
        return message.with_text(self.text, self.media) if self.media else message

    def echo(self) -> Message:
        """Returns the message as it is sent back, which is more than is stored."""
        return Message(self.message().root | self.echoed_fields)


def _reply_of(choice: dict[str, Any], model: object) -> Reply:
    finish = choice.get("finish_reason")
    providers.raise_for_ending(finish)
    try:
        # Gemini gives no message where reasoning took the whole output cap.
        fields = to_json_value(choice.get("message") or {} if finish == "length" else choice["message"])
    except ValueError as error:
        raise StepError(f"the reply {error}", maybe_billed=True) from None
    messages = _messages_of(fields, choice.get("items", []))
    # The calls of the last message are the user's to run. Any before it were run by the provider.
    said, last = [message for message in messages if message.role == "assistant"], messages[-1]
    text, inline = split_reasoning("".join(message.text for message in said if not message.is_commentary))
    separate = (message.reasoning[0].text for message in said if message.reasoning)
    return Reply(
        text=text,
        reasoning=providers.join_paragraphs(*separate, inline),
        refusal="".join(message.refusal for message in said) or None,
        truncated=finish == "length",
        tool_calls=last.tool_calls,
        media=media_in(said),
        steps=list(filter(None, map(_step, messages[:-1]))),
        model=to_json_value(model) if isinstance(model, str) else None,
        echoed_fields={name: fields[name] for name in providers.ECHOED_FIELDS if fields.get(name)},
    )


def _step(message: Message) -> Message | None:
    if message.role == "tool":
        return message
    if message.is_commentary and message.text:
        return Message({"role": "assistant", "content": message.text, "phase": COMMENTARY})
    return Message.of("assistant", None, message.tool_calls) if message.tool_calls else None


def _messages_of(fields: dict[str, Any], items: list[Any]) -> list[Message]:
    """Reads the reply's message, after the Responses API's other items. Raises StepError for an unknown part."""
    fields = fields | {"role": "assistant", "content": fields.get("content")}
    if not items and isinstance(fields["content"], str) and fields.keys() <= _PLAIN_FIELDS:
        return [Message(fields)]
    messages = conversation_in([*to_json_value(items), fields]) or []
    if unknown := unknown_in(messages):
        raise StepError(f"the reply holds {unknown}, which evalfleet cannot read", maybe_billed=True)
    # A decision on a call is never the model's to give.
    messages = [message.with_calls([call.with_approval(None) for call in message.tool_calls]) for message in messages]
    return messages if messages[-1].role == "assistant" else [*messages, Message.of("assistant", None)]


def read_completion(reply: dict[str, Any]) -> Reply:
    return _reply_of(reply["choices"][0], reply.get("model"))


def read_response(reply: dict[str, Any]) -> Reply:
    read = _reply_of(responses.choice_of(reply), reply.get("model"))
    return replace(read, echoed_fields=responses.echoed_fields(reply))


def read_embeddings(count: int, reply: dict[str, Any]) -> list[list[float]]:
    vectors = [entry["embedding"] for entry in sorted(reply["data"], key=lambda entry: entry.get("index") or 0)]
    valid = all(vector and len(vector) == len(vectors[0]) and math.isfinite(sum(vector)) for vector in vectors)
    if len(vectors) != count or not valid:
        raise ValueError("not one vector for each text")
    return vectors
