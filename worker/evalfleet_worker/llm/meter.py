"""What one step has used: its calls, their tokens and cost, and the time that it spent waiting."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from evalfleet_shared.prices import Usage
from evalfleet_shared.records.answers import ChildCall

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


@dataclass(eq=False)
class RunNotes:
    """What the user's code has set on a run."""

    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    outputs_are_final: bool = False  # so what the function returns is not added to them


class Meter:
    def __init__(self) -> None:
        self.results: list[CallResult[Any]] = []
        self.child_calls: list[ChildCall] = []
        self.first_number = 0  # of its calls; a later turn of a conversation follows on from the earlier ones
        self.root: RunNotes | None = None  # the step's own run, once the user's code has asked for it
        self.has_uncounted_calls = False  # a user's function may have made calls that are not in `results`
        self._waited, self._waiters, self._waiting_since = 0.0, 0, 0.0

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
