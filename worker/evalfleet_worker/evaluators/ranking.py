"""The standard measures of a ranked list of documents, as trec_eval defines them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field, StrictInt

from evalfleet_shared.errors import listing
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.document_ids import grades_by_id, ranked_ids
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.llm.client import ModelClient

T = TypeVar("T")

_MEASURES = ("recall", "precision", "mrr", "map", "ndcg")
_NAMED = 5  # ranks or ids in a reason


def first_ranks(entries: Iterable[T]) -> dict[T, int]:
    """Returns where each entry first comes, counting from 1. A repeat uses up a rank, and earns nothing."""
    ranks: dict[T, int] = {}
    for rank, entry in enumerate(entries, 1):
        ranks.setdefault(entry, rank)
    return ranks


def sum_of_precisions(hits: Sequence[int]) -> float:
    """Takes the ranks of the hits in order, and adds up the precision at each."""
    return sum(count / rank for count, rank in enumerate(hits, 1))


class Ranking(BuiltIn):
    """Recall, precision, MRR, MAP and nDCG of the retrieved ids. It does not see the answer."""

    name = "ranking"
    requires_contexts = ("retrieved", "relevant")
    scores_blank_answers = True

    k: Annotated[StrictInt, Field(gt=0)] | None = None
    """How many of the first results count. Default: all."""
    id_field: Annotated[str, Field(min_length=1)] | None = None
    """The dotted path to the id, in a document that is an object. Default: id, or a usual name for it."""

    def resolve_options(self) -> None:
        if self.extract:
            raise ValueError("reads no text, so it takes no `extract`")

    def metrics(self) -> list[MetricInfo]:
        keys = (f"{self.key}_{measure}" for measure in _MEASURES)
        return [MetricInfo(key=key, threshold=self.threshold, low=0, high=1, bands="unit") for key in keys]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        retrieved, grades = self._read(case, "retrieved", ranked_ids), self._read(case, "relevant", grades_by_id)
        if not grades:
            raise StepError("the context 'relevant' has no id with a grade above 0, so there is nothing to find")
        if retrieved and grades.keys().isdisjoint(retrieved):
            _check_both_are_ids(retrieved, grades)
        ranks = first_ranks(retrieved[: self.k])
        gains = {rank: grades[name] for name, rank in ranks.items() if name in grades}
        hits, ideal = list(gains), sorted(grades.values(), reverse=True)[: self.k]
        values = {
            "recall": len(hits) / len(grades),
            "precision": len(hits) / (self.k or len(retrieved) or 1),
            "mrr": 1 / hits[0] if hits else 0.0,
            "map": sum_of_precisions(hits) / len(grades),
            "ndcg": _discounted(gains.items()) / _discounted(enumerate(ideal, 1)),
        }
        reason = self._reason(retrieved, hits, [name for name in grades if name not in ranks])
        return [Measurement(key=f"{self.key}_{name}", value=values[name], reason=reason) for name in _MEASURES]

    def _read(self, case: Case, name: str, read: Callable[[object, str | None], T]) -> T:
        try:
            return read(getattr(case.contexts, name), self.id_field)
        except ValueError as error:
            raise StepError(f"the context {name!r} {error}") from None

    def _reason(self, retrieved: list[str], hits: list[int], missed: list[str]) -> str:
        if not retrieved:
            return "Nothing was retrieved."
        counted = retrieved[: self.k]
        sentences = [f"Found {len(hits)} of {len(hits) + len(missed)} relevant in the first {len(counted)}."]
        sentences.append(f"Ranks: {_listed(hits)}." if hits else f"Retrieved: {_listed(counted)}.")
        if missed:
            sentences.append(f"Missed: {_listed(missed)}.")
        if repeats := len(counted) - len(set(counted)):
            sentences.append(f"Repeats, which earn nothing: {repeats}.")
        return " ".join(sentences)


def _discounted(gains: Iterable[tuple[int, float]]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in gains)


def _listed(entries: Sequence[object]) -> str:
    return listing((shorten(str(entry), 60) for entry in entries), _NAMED)


def _check_both_are_ids(retrieved: list[str], relevant: Iterable[str]) -> None:
    """A passage never equals an id, so a score of 0 would say nothing of the retriever."""
    if any(map(_is_passage, retrieved)) and not any(" " in name or _is_passage(name) for name in relevant):
        raise StepError("what was retrieved is text, and 'relevant' holds ids. Bind `retrieved` to the documents' ids")
    if all(map(_is_passage, relevant)) and not any(" " in name or _is_passage(name) for name in retrieved):
        raise StepError("'relevant' holds text, and what was retrieved is ids. Bind `relevant` to the documents' ids")


def _is_passage(text: str) -> bool:
    """A title or a file's name may be an id, so a few words are not enough."""
    words = text.count(" ") + 1
    return words >= 10 or (words >= 3 and text.endswith((".", "!", "?"))) or "\N{IDEOGRAPHIC FULL STOP}" in text
