"""An item, as users' source functions see it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Item:
    """What a function that fetches a context or a query is given. Its values are copies.

    For a query's function there is no answer yet, so `query`, `response`, `outputs` and `conversation` are empty.
    """

    id: str
    """The example's id."""
    repetition: int
    query: str
    response: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    """All that the target returned."""
    reference_outputs: dict[str, Any]
    metadata: dict[str, Any]
    conversation: list[dict[str, Any]]
    """The messages of the query and of the answer, with any tool calls and their results."""
    error: str | None
    """Why the target failed, if it did."""
