"""An answered item, as evaluators see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import (
    Message,
    Query,
    as_messages,
    conversation_in,
    last_user_text,
    reread,
    unknown_in,
    user_indexes,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.entries import CALL_KEYS
from evalfleet_worker.errors import StepError


def understood(messages: list[Message], what: str, any_role: bool = False) -> list[Message]:
    """Returns the messages, read whole. Raises StepError, naming `what`, if they hold something unknown."""
    messages = reread(messages)
    if unknown := unknown_in(messages, any_role):
        raise StepError(f"{what} holds {unknown}, which evalfleet cannot read")
    return messages


def understood_query(messages: list[Message]) -> list[Message]:
    """Other speakers keep their own names, unless one follows the user and so may be the one who asks."""
    messages = reread(messages)
    last_user = max(user_indexes(messages), default=len(messages))
    understood(messages[last_user:], "the query")
    return understood(messages, "the query", any_role=True)


def with_understood_query(example: Example) -> Example:
    """Raises StepError, so that no call is paid for on behalf of a query that is not read whole."""
    if isinstance(example.query, list) and (query := understood_query(example.query)) is not example.query:
        return example.model_copy(update={"query": query})
    return example


def calls_beside(outputs: dict[str, Any]) -> list[Message]:
    """Returns the calls under `tool_calls` or its like, where a number is only a count.

    Raises StepError if `tool_calls` is unreadable. The other keys may hold something else, so they are passed over.
    """
    for key in CALL_KEYS:
        if not (calls := outputs.get(key)) or isinstance(calls, int | float):
            continue
        messages = conversation_in([{"role": "assistant", "content": None, "tool_calls": calls}]) or []
        try:
            return [message for message in understood(messages, "the answer") if message.tool_calls]
        except StepError:
            if key == "tool_calls":
                raise
    return []


@dataclass(frozen=True)
class Case:
    example: Example
    repetition: int
    answer: Answer
    response: str  # after any `extract`
    contexts: Contexts = field(default_factory=Contexts)
    fetcher: Callable[[tuple[str, ...]], Awaitable[Contexts]] | None = field(default=None, compare=False, repr=False)
    experiment_id: str = ""

    @property
    def history(self) -> list[Message]:
        """Returns the query half of the conversation."""
        return self.example.with_images(as_messages(self._asked()))

    @property
    def messages(self) -> list[Message]:
        """Returns the response half, with any tool calls and their results. Raises StepError for unreadable calls."""
        answer = self.answer
        return answer.messages or [*calls_beside(answer.outputs), Message.of("assistant", answer.response)]

    @property
    def conversation(self) -> list[Message]:
        return self.history + self.messages

    @property
    def query(self) -> str:
        return self.answer.query if isinstance(self.answer.query, str) else last_user_text(self._asked())

    async def fetch(self, *names: str) -> Contexts:
        """Returns contexts that the evaluator did not declare, or all if none is named. Raises StepError."""
        return await self.fetcher(names) if self.fetcher else self.contexts

    def _asked(self) -> Query | None:
        """Returns what led to the answer. For an example with no query, that is its inputs."""
        example = self.example
        if query := self.answer.history or self.answer.query or example.query:
            return query
        inputs = {name: value for name, value in example.inputs.items() if name not in example.contexts}
        return "\n".join(f"{name}: {text}" for name, value in inputs.items() if (text := as_text(value))) or None
