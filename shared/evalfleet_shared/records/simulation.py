"""A conversation with a simulated user: what the user is told, and how far it has come."""

from pydantic import BaseModel, Field

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.packing import Packable

USER_FAILED = "the simulated user failed"  # begins the error of its answer, and is the error of each step


class Scenario(BaseModel):
    """What one example's simulated user is given. The target sees none of it."""

    instructions: str | None = None
    script: list[str] = Field(default_factory=list)
    columns: list[str] = Field(default_factory=list)  # those of the metadata that it was made of
    query_column: str | None = None  # the input that holds the opening message


class Turn(BaseModel):
    said: list[Message]  # the user's message, after any that the example's query puts before it
    reply: list[Message] | None = None  # with its tool calls and their results; None until the target has answered
    is_last: bool = False  # the user said so with this message


class Progress(Packable):
    """All that another worker needs to go on with a conversation."""

    id: str
    turns: list[Turn] = Field(default_factory=list)
    answer: Answer | None = None  # the latest turn's, with the figures and the calls of them all
    has_usage: bool = False  # a turn has called a model, so tokens that the answer lacks are unknown, and not zero
    resumed: bool = False

    @property
    def steps(self) -> int:
        """Counts what the user and the target have each added."""
        return sum(1 if turn.reply is None else 2 for turn in self.turns)

    @property
    def conversation(self) -> list[Message]:
        return [message for turn in self.turns for message in (*turn.said, *(turn.reply or ()))]
