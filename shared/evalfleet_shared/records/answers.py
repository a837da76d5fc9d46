"""A target's answer to one item."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from evalfleet_shared.json_values import digest
from evalfleet_shared.records.conversation import Media, Message, Query, media_in, to_chat_format, tool_calls_in
from evalfleet_shared.records.frames import Frame
from evalfleet_shared.records.packing import Packable

Figure = Literal["latency", "cost", "tokens"]  # what is measured of a call to the target


class Approval(BaseModel):
    """The decision on a tool call that had to wait for one. A call that is denied is not run."""

    approved: bool
    reason: str | None = None


class Simulation(BaseModel):
    """How a conversation with a simulated user went. The whole of it is an answer's `history` and `messages`."""

    instructions: str | None = None  # the user's, which the target never saw
    turns: int = 0  # the user's messages that the target was asked to answer
    ended: Literal["done", "max_turns", "tool_call"] | None = None  # None if it broke off with an error
    resumed: bool = False  # one attempt began it, and another went on from what was stored
    repeats_calls: bool = False  # each turn's tool calls begin with all those of the turn before
    user_failed: bool = False  # the answer's error is the user's, and not the target's


class ChildCall(BaseModel):
    """A model or tool call made on the way to an answer."""

    name: str
    kind: str = "llm"
    inputs: dict[str, Any] = Field(default_factory=dict)
    outputs: dict[str, Any] | None = None
    error: str | None = None
    started_at: float = 0
    latency: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    traceback: str | None = None  # of a tool that raised an exception
    frame: Frame | None = None
    hint: str | None = None
    number: int | None = Field(default=None, ge=0)  # among the calls that were recorded for the item
    parent: int | None = None  # the number of the call that it was made in, or None if the target made it
    id: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")  # of its run, if the user chose one
    metadata: dict[str, Any] = Field(default_factory=dict)
    tags: list[str] = Field(default_factory=list)
    approval: Approval | None = None
    is_target: bool | None = None  # it is the call of a traced target itself
    tree_only: bool | None = None  # `run.child_runs` leaves it out, as it does what a thread pool's job calls
    unfinished: bool | None = None  # it was still running when the target returned, and `latency` is up to then
    omitted_calls: int | None = None  # those made in it once the item had its most

    @property
    def tool_failed(self) -> bool:
        """The tool itself failed, and not the model's request for it."""
        error = (self.outputs or {}).get("error") if self.error else None
        return isinstance(error, dict) and error.get("type") == "tool_failed"


class Answer(Packable):
    response: str = ""
    outputs: dict[str, Any] = Field(default_factory=dict)
    sets: list[str] | None = None  # the paths of the outputs that were sets, whose stored order means nothing
    # what led to the answer, where that is more than the example's query
    history: list[Message] = Field(default_factory=list)
    messages: list[Message] = Field(default_factory=list)  # the answer as messages, where that is more than `response`
    tools: list[dict[str, Any]] = Field(default_factory=list)  # the definitions of the target's own tools
    query: Query | None = None  # where the worker resolved it, or a prompt was built around it
    reasoning: str | None = None
    self_assessment: str | None = None
    refusal: str | None = None
    truncated: bool = False
    error: str | None = None
    traceback: str | None = None
    frame: Frame | None = None
    hint: str | None = None  # what to do about the error
    model: str | None = None  # the one that really answered
    started_at: float | None = None
    latency: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    unpriced: bool = False  # every token was counted, and the cost is unknown only for want of a price
    figures_scored: bool = False  # an evaluator reads its latency, cost or tokens
    calls: list[ChildCall] = Field(default_factory=list)
    # The rest of the trace, which `run.child_runs` does not list: a model target's calls to its model, and its tool
    # calls if it then failed.
    own_calls: list[ChildCall] | None = None
    omitted_calls: int | None = None  # all that were made once the item had its most
    untraced_threads: bool | None = None  # calls were made in a thread that could not be tied to an item
    metadata: dict[str, Any] = Field(default_factory=dict)  # what the user's code set on its run, as `tags` is
    tags: list[str] = Field(default_factory=list)
    simulation: Simulation | None = None
    earlier_tools: dict[str, list[str]] | None = None  # that the outputs of its earlier turns named, by their paths
    reused: bool = False  # it was copied from an earlier experiment, in place of a call
    latency_inflated: bool = False  # by waits for the CPU, probably. It stays last, where the store looks for it.

    def identity(self) -> str:
        """Returns a digest that is equal for answers that an evaluator could not tell apart."""
        conversation = map(to_chat_format, (self.history, self.messages, self.query))
        figures = (self.latency, self.input_tokens, self.output_tokens, self.cost) if self.figures_scored else ()
        return digest(self.response, self.outputs, *conversation, self.error, self.tools, *figures)

    @property
    def user_failed(self) -> bool:
        return self.simulation is not None and self.simulation.user_failed

    @property
    def empty(self) -> bool:
        """An answer is empty if it has no text, tool call or media, whatever else the target returned."""
        has_text = self.error or self.refusal or self.response.strip()
        return not (has_text or tool_calls_in(self.messages) or self.media)

    @property
    def media(self) -> list[Media]:
        """Returns the images and attachments that the assistant gave."""
        return media_in(message for message in self.messages if message.role == "assistant")
