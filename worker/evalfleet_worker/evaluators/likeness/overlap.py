"""Scores of the tokens that an answer shares with its references."""

import math
from abc import abstractmethod
from collections import Counter
from typing import Literal

from evalfleet_shared.metrics import Measurement, MetricInfo
from evalfleet_worker.calling.services import Services
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.built_in import BuiltIn
from evalfleet_worker.evaluators.likeness.tokens import ngrams, tokens_of

_ORDERS = (1, 2, 3, 4)


def smoothed_bleu(response: list[str], references: list[list[str]]) -> float:
    """Sentence BLEU with Chen and Cherry's fourth smoothing, in which all four orders count however short the text."""
    length, log_precision, unmatched_orders = len(response), 0.0, 0
    for order in _ORDERS:
        said, allowed = ngrams(response, order), Counter[tuple[str, ...]]()
        for reference in references:
            allowed |= ngrams(reference, order)
        matches: float = (said & allowed).total()
        if not matches:
            if order == 1:
                return 0
            if length == 1:
                continue
            unmatched_orders += 1
            matches = math.log(length) / (5 * 2**unmatched_orders)
        log_precision += math.log(matches / max(1, said.total())) / len(_ORDERS)
    closest = min(map(len, references), key=lambda other: (abs(other - length), other))
    return math.exp(log_precision + min(0, 1 - closest / length))


class _Overlap(BuiltIn):
    threshold: float | None = 0.5
    """The score, from 0 to 1, at which an item passes."""
    variant: Literal["meai"] | None = None
    """meai: do not split Chinese and other unspaced scripts by character, as Microsoft's library does not."""

    @abstractmethod
    def score(self, response: list[str], references: list[list[str]]) -> float: ...

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, threshold=self.threshold, low=0, high=1, bands="unit")]

    def needs(self) -> tuple[str, ...]:
        return ("reference",)

    async def measure(self, case: Case, services: Services) -> list[Measurement]:
        texts = [case.response, *(case.contexts.reference or ())]
        response, *references = [tokens_of(text, split_unspaced=self.variant is None) for text in texts]
        return [Measurement(key=self.key, value=self.score(response, references) if response else 0)]


class Gleu(_Overlap):
    """Shared n-grams of one to four tokens, over those of the longer text, from 0 to 1."""

    name = "gleu"

    def score(self, response: list[str], references: list[list[str]]) -> float:
        said, others = ngrams(response, *_ORDERS), [ngrams(reference, *_ORDERS) for reference in references]
        shared = sum((said & other).total() for other in others)
        return shared / sum(max(said.total(), other.total()) for other in others)


class F1(_Overlap):
    """The harmonic mean of token precision and recall, from 0 to 1."""

    name = "f1"

    def score(self, response: list[str], references: list[list[str]]) -> float:
        said = Counter(response)
        return max(2 * (said & Counter(other)).total() / (len(response) + len(other)) for other in references)
