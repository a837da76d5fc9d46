"""An answered item, as evaluators see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Message, as_messages, last_user_text
from evalfleet_shared.records.examples import Example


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
        """The query half of the conversation."""
        return self.answer.history or as_messages(self.answer.query or self.example.query or self._inputs_as_query())

    @property
    def messages(self) -> list[Message]:
        """The response half, with any tool calls and their results."""
        return self.answer.messages or [{"role": "assistant", "content": self.answer.response}]

    @property
    def query(self) -> str:
        return self.answer.query if isinstance(self.answer.query, str) else last_user_text(self.history)

    async def fetch(self, *names: str) -> Contexts:
        """Returns contexts that the evaluator did not declare, or all if none is named. Raises StepError."""
        return await self.fetcher(names) if self.fetcher else self.contexts

    def _inputs_as_query(self) -> str | None:
        """Joins the inputs into a query, for an example that has none."""
        example = self.example
        inputs = {name: value for name, value in example.inputs.items() if name not in example.contexts}
        return "\n".join(f"{name}: {text}" for name, value in inputs.items() if (text := as_text(value))) or None
