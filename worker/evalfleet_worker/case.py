"""An answered item, as evaluators see it."""

from dataclasses import dataclass, field

from evalfleet_shared.answers import Answer
from evalfleet_shared.contexts import Contexts
from evalfleet_shared.conversation import Message, as_messages, last_user_text
from evalfleet_shared.examples import Example


@dataclass(frozen=True)
class Case:
    example: Example
    repetition: int
    answer: Answer
    response: str  # after any `extract`
    contexts: Contexts = field(default_factory=Contexts)

    @property
    def history(self) -> list[Message]:
        """The query half of the conversation."""
        return self.answer.history or as_messages(self.answer.query or self.example.query)

    @property
    def messages(self) -> list[Message]:
        """The response half, with any tool calls and their results."""
        return self.answer.messages or [{"role": "assistant", "content": self.answer.response}]

    @property
    def query(self) -> str:
        return last_user_text(self.history)
