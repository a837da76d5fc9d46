"""What one step has used: its calls, their tokens and cost, and the time that it spent waiting."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from evalfleet_shared.prices import Usage
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.records.traces import MAX_CALLS

T = TypeVar("T")


@dataclass
class CallResult(Generic[T]):
    """A call that succeeded, or that was billed although its reply is of no use."""

    value: T
    headers: Mapping[str, str]
    usage: Usage | None = None
    cost: float | None = None
    latency: float = 0
    hit_a_limit: bool = False  # on its length

    def describe(self, call: ChildCall) -> None:
        """Gives its record the time, tokens and cost of the attempt that succeeded."""
        call.latency, call.cost = self.latency, self.cost
        if self.usage:
            call.input_tokens, call.output_tokens = self.usage.input_tokens, self.usage.output_tokens


@dataclass(eq=False)
class RunNotes:
    """What the user's code has set on a run."""

    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    outputs_are_final: bool = False  # so what the function returns is not added to them


# What a traced call would now be made in: a run of the user's code, or a model's call of a tool.
current_parent: ContextVar[RunNotes | ChildCall | None] = ContextVar("evalfleet_parent", default=None)


class Meter:
    def __init__(self) -> None:
        self.results: list[CallResult[Any]] = []
        self.child_calls: list[ChildCall] = []  # those that the user's code made
        self.own_calls: list[ChildCall] = []  # those that evalfleet made, of models and tools
        self.traces_model_calls = False  # evalfleet's own, of which a lone one says no more than the answer does
        self.omitted_calls, self.has_untraced_threads = 0, False
        self.first_number = 0  # of its calls; a later turn of a conversation follows on from the earlier ones
        self.root: RunNotes | None = None  # the step's own run, once the user's code has asked for it
        self.has_uncounted_calls = False  # a user's function may have made calls that are not in `results`
        self._waited, self._waiters, self._waiting_since = 0.0, 0, 0.0
        self._begun = [0, 0]  # by `tree_only`, so that a pool's calls crowd none out of the flat list
        self._numbering = threading.Lock()  # an item's calls may begin in several threads

    @property
    def waited(self) -> float:
        """The seconds spent waiting for quota or for a retry, which latencies and timeouts leave out."""
        return self._waited + (time.monotonic() - self._waiting_since if self._waiters else 0)

    def totals(self) -> tuple[int | None, int | None, float | None]:
        """Returns the input tokens, the output tokens and the cost. Each is None unless every call reported it."""
        usages = [result.usage for result in self.results if result.usage]
        costs = [result.cost for result in self.results if result.cost is not None]
        if not usages or len(usages) < len(self.results):
            return None, None, None
        cost = sum(costs) if len(costs) == len(usages) and not self.has_uncounted_calls else None
        return sum(usage.input_tokens for usage in usages), sum(usage.output_tokens for usage in usages), cost

    def add_call(self, call: ChildCall, parent: ChildCall | None = None, is_own: bool = False) -> bool:
        """Gives the call its place in the trace. Returns False if it is one too many, and is only counted."""
        with self._numbering:
            if not is_own:
                self._begun[bool(call.tree_only)] += 1
            if not is_own and self._begun[bool(call.tree_only)] > MAX_CALLS:
                self.omitted_calls += 1
                if parent:
                    parent.omitted_calls = (parent.omitted_calls or 0) + 1
                return False
            call.number = self.first_number + len(self.child_calls) + len(self.own_calls)
            call.parent = parent.number if parent else None
            (self.own_calls if is_own else self.child_calls).append(call)
            return True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the block as waiting. Time in which several calls wait counts once."""
        if not self._waiters:
            self._waiting_since = time.monotonic()
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._waited += time.monotonic() - self._waiting_since
