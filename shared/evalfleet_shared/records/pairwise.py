"""The records and metric keys of pairwise judging."""

from typing import Any, Literal

from pydantic import BaseModel

from evalfleet_shared.records.answers import Answer

LOSS, TIE, WIN = 0.0, 0.5, 1.0  # a pair's value, from the candidate's side
WINNERS = {LOSS: "base", TIE: "tie", WIN: "candidate"}
RESULTS = {"win": WIN, "loss": LOSS, "tie": TIE}
DEFAULT_CRITERIA = "The better answer does what the query asks, is correct, and leaves out nothing that matters."
# How the two orders went: they agree, the judge favoured the answer in one position, or it was not asked.
Orders = Literal["agree", "first", "second", "unasked"]


class Pair(BaseModel):
    """One example, as each of the compared experiments answered it."""

    contexts: dict[str, Any] = {}  # those that apply to every answer, which the judge is shown
    answers: list[list[Answer]]  # by experiment, the base first; then by repetition

    def responses(self) -> dict[str, str | list[str]]:
        """Returns each experiment's response, or a list of them where there are repetitions."""
        names = ["base", "candidate", *(f"candidate_{index}" for index in range(2, len(self.answers)))]
        texts = [[answer.response for answer in repetitions] for repetitions in self.answers]
        return {name: each if len(each) > 1 else each[0] for name, each in zip(names, texts, strict=True)}


def preference_keys(step: str, candidates: list[str]) -> dict[str, str]:
    """Returns each candidate's id, by the key of its metric."""
    return {step if len(candidates) == 1 else f"{step}:{candidate}": candidate for candidate in candidates}


def orders_key(preference_key: str) -> str:
    return f"{preference_key}_orders"
