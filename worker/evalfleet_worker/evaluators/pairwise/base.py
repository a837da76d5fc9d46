"""Evaluators that choose between experiments' answers, once in each order."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import Field

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo, MetricResult
from evalfleet_shared.records.pairwise import (
    LOSS,
    TIE,
    WIN,
    WINNERS,
    Orders,
    Pair,
    orders_key,
    preference_keys,
)
from evalfleet_worker.case import Case
from evalfleet_worker.contexts.reading import read_whole
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.llm.client import ModelClient

Order = list[tuple[int, Answer]]  # each answer with its experiment's index (the base's is 0), in the order shown


@dataclass
class Ranking:
    """The outcome of one order."""

    scores: list[float] = field(default_factory=list)  # in the order shown; higher is better
    reason: str | None = None
    error: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


def pair_in(case: Case) -> Pair:
    """Returns the pair, with this repetition's answers read as for any other evaluator. Raises StepError."""
    if (pair := case.example.pair) is None:
        raise StepError("a pairwise evaluator runs only under `compare --judge` or evaluate_comparative")
    example, number = case.example.model_copy(update={"contexts": pair.contexts, "pair": None}), case.repetition
    answers = [list(repetitions) for repetitions in pair.answers]
    for repetitions in answers:
        side = read_whole(Case(example, number, repetitions[number], repetitions[number].response))
        repetitions[number] = side.answer
    return Pair(contexts=side.example.contexts, answers=answers)


def both_orders(pair: Pair, repetition: int) -> tuple[Order, Order]:
    """Reversing the list swaps the base with every candidate."""
    order = [(index, answers[repetition]) for index, answers in enumerate(pair.answers)]
    return order, order[::-1]


class Pairwise(Evaluator):
    scores_blank_answers = True
    is_pairwise = True

    experiments: list[str] = Field(min_length=2)
    """Their ids, the base first."""

    @abstractmethod
    async def rank(self, order: Order, case: Case, client: ModelClient) -> Ranking: ...

    def trivial_outcome(self, order: Order) -> tuple[float, str] | None:
        """Returns the value and the reason, where the answers decide it with no call."""
        return None

    def metrics(self) -> list[MetricInfo]:
        return [
            info
            for key in preference_keys(self.key, self.experiments[1:])
            for info in (MetricInfo(key=key, low=LOSS, high=WIN), MetricInfo(key=orders_key(key), kind="label"))
        ]

    def reuse(self, stored: Sequence[Measurement], case: Case) -> list[MetricResult] | None:
        infos = {info.key: info for info in self.metrics()}
        if {old.key for old in stored} != infos.keys() or any(old.error for old in stored):
            return None
        marked = (old.model_copy(update={"metadata": old.metadata | {"reused": True}}) for old in stored)
        return [MetricResult.of(old, infos[old.key], {}) for old in marked]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        pair = pair_in(case)
        orders = both_orders(pair, case.repetition)
        for index, answer in orders[0]:
            if answer.error:
                speaker = "simulated user" if answer.user_failed else "target"
                raise StepError(f"the {speaker} of {self.experiments[index]} failed")
        if outcome := self.trivial_outcome(orders[0]):
            value, reason = outcome
            measurement = Measurement(key=self.key, value=value, reason=reason, metadata={"winner": WINNERS[value]})
            return [measurement, Measurement(key=orders_key(self.key), value="unasked")]
        forward, backward = await self.rank_both(orders, case, client)
        diagnostics = forward.diagnostics + backward.diagnostics
        if error := forward.error or backward.error:
            errored = self.errored(StepError(error))
            errored[0].diagnostics = diagnostics
            return errored
        measurements = []
        for index, key in enumerate(preference_keys(self.key, self.experiments[1:]), 1):
            measurements += _combine(key, index, forward, backward)
        measurements[0].diagnostics = diagnostics
        measurements[0].metadata |= client.usage()
        if client.answered_by:
            measurements[0].metadata["judge"] = client.answered_by
        return measurements

    async def rank_both(self, orders: tuple[Order, Order], case: Case, client: ModelClient) -> list[Ranking]:
        """Runs each order to its end even if the other fails, so that its spend is counted."""
        calls = (self.rank(order, case, client) for order in orders)
        rankings = await asyncio.gather(*calls, return_exceptions=True)
        for ranking in rankings:
            if isinstance(ranking, BaseException):
                raise ranking
        return [ranking for ranking in rankings if isinstance(ranking, Ranking)]


def _combine(key: str, index: int, forward: Ranking, backward: Ranking) -> list[Measurement]:
    base_first, candidate_first = (
        TIE if scores[index] == scores[0] else WIN if scores[index] > scores[0] else LOSS
        for scores in (forward.scores, backward.scores[::-1])
    )
    # A judge that leans to the first position is kinder to the candidate when the candidate comes first.
    orders: Orders = "agree" if base_first == candidate_first else "first" if candidate_first > base_first else "second"
    value = base_first if orders == "agree" else TIE
    reasons = [
        "The two orders disagree, so it is a tie." if orders != "agree" else None,
        forward.reason and f"Base first: {forward.reason}",
        backward.reason and f"Candidate first: {backward.reason}",
    ]
    winners = {"winner": value, "base_first": base_first, "candidate_first": candidate_first}
    metadata = {name: WINNERS[verdict] for name, verdict in winners.items()}
    return [
        Measurement(key=key, value=value, reason="\n".join(filter(None, reasons)) or None, metadata=metadata),
        Measurement(key=orders_key(key), value=orders),
    ]
