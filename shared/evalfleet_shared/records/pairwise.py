"""What the producer, the workers and the collector agree on about a pairwise experiment."""

from typing import Any, Literal

from pydantic import BaseModel

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.spec.plan import Plan

PAIR_COLUMN = "_pair"  # of an example's metadata
LOSS, TIE, WIN = 0.0, 0.5, 1.0  # a pair's value, from the candidate's side
WINNERS = {LOSS: "base", TIE: "tie", WIN: "candidate"}

# How the two orders went: they agree, the judge leaned to the answer in one position, or it was not asked.
Orders = Literal["agree", "first", "second", "unasked"]


class Pair(BaseModel):
    """One example, as each of the experiments answered it."""

    query: str | list[Message] | None = None
    contexts: dict[str, Any] = {}
    answers: list[list[Answer]]  # by experiment, the base first; then by repetition


class Contest(BaseModel):
    """Whose answers are judged. Kept in the experiment's metadata."""

    base: str
    candidates: list[str]
    left_out: int = 0

    @classmethod
    def of(cls, plan: Plan) -> "Contest | None":
        is_pairwise = plan.spec.target.column == f"{PAIR_COLUMN}.shown"
        return cls.model_validate(plan.spec.metadata["pairwise"]) if is_pairwise else None


def preference_keys(step: str, candidates: list[str]) -> dict[str, str]:
    """Each candidate's id, by the key of its metric."""
    return {step if len(candidates) == 1 else f"{step}:{candidate}": candidate for candidate in candidates}


def without_pair(metadata: dict[str, Any]) -> dict[str, Any]:
    """An example's metadata as the user wrote it."""
    return {name: value for name, value in metadata.items() if name != PAIR_COLUMN}


def orders_key(preference_key: str) -> str:
    return f"{preference_key}_orders"
