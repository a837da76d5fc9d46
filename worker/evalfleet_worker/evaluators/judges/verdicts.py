"""Asks a judge for a verdict, and once more if its reply is unusable."""

from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.metrics import Diagnostic
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.replies import ReplyFormat, UnusableReply, parse_verdict
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.llm.replies import Reply

MAX_KEPT_LENGTH = 20_000  # characters of a raw reply or of a judge's hidden reasoning


@dataclass
class Verdict:
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None  # why there are no fields
    diagnostics: list[Diagnostic] = field(default_factory=list)
    model: str | None = None  # the one that really answered

    def note(self, message: str) -> None:
        self.diagnostics.append(Diagnostic(severity="info", message=shorten(message, MAX_KEPT_LENGTH)))

    def read(self, reply: Reply, reply_format: ReplyFormat, messages: list[Message]) -> bool:
        """Reads the reply, and returns whether it is usable. One that is not is kept as a diagnostic."""
        self.model = reply.model
        if reply.reasoning:
            self.note(f"The judge's reasoning: {reply.reasoning}")
        material = "\n".join(message.text for message in messages if message.role in ("user", "tool"))
        try:
            self.fields, self.error = parse_verdict(reply, reply_format, material), None
        except UnusableReply as cause:
            self.error = str(cause)
            self.note(f"Not used, since {cause}: {reply.refusal or reply.text}")
        return self.error is None


def with_format(messages: list[Message], reply_format: ReplyFormat, *advice: str) -> list[Message]:
    first, *rest = messages
    return [first.with_text("\n".join([first.text, *advice, reply_format.instruction])), *rest]


async def ask(client: ModelClient, model: str, messages: list[Message], reply_format: ReplyFormat) -> Verdict:
    """Asks with messages from `judge_messages`. Raises StepError if the first call fails."""
    verdict, messages = Verdict(), with_format(messages, reply_format)
    first = await client.judge(model, messages, reply_format.schema)
    if verdict.read(first, reply_format, messages):
        return verdict
    *earlier, last = messages
    # At temperature 0 the same request would get the same reply.
    reminder = f"An earlier try failed: {verdict.error}. Keep the reasoning short. {reply_format.instruction}"
    retry_messages = [*earlier, last.with_text(f"{last.text}\n{reminder}")]
    try:
        second = await client.judge(model, retry_messages, reply_format.schema, raise_cap=first.truncated)
    except StepError as error:
        verdict.note(f"Asking again failed: {error}")
        return verdict
    if verdict.read(second, reply_format, messages) and first.truncated and (first.reasoning or not first.text.strip()):
        client.expect_reasoning(model)
    return verdict
