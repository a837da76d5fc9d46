"""A judge that gives a verdict on each part of a text, or on each of several texts, in one call."""

from abc import abstractmethod
from typing import Any, ClassVar

from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.judges.base import Judge
from evalfleet_worker.evaluators.judges.material import Part
from evalfleet_worker.evaluators.judges.verdicts import ItemisedFormat, ReplyFormat, Schema
from evalfleet_worker.llm.client import ModelClient

MAX_EXTRA_TOKENS = 6000  # so that a second try, with twice as many, still fits a limit of 16,384


class ItemisedJudge(Judge):
    """We number the parts and compute the score, so a reply that skips a part is never taken for a whole one."""

    part_verdict: ClassVar[Schema]

    @abstractmethod
    def parts(self, case: Case) -> dict[str, str]:
        """Returns the texts to judge, by names that end in a number. They are shown after the other material."""

    @abstractmethod
    def tokens_for(self, part: str) -> int:
        """Returns a generous estimate of the length of the verdict on a part."""

    @abstractmethod
    def scored(self, case: Case, verdicts: dict[str, Any]) -> Measurement:
        """Returns the score, from the verdict on each part by its name."""

    def is_blank(self, case: Case) -> bool:
        """Only text is judged, so an image is no answer."""
        return Evaluator.is_blank(self, case)

    def material(self, case: Case) -> list[Part]:
        return [*super().material(case), *self.parts(case).items()]

    def format_for(self, case: Case) -> ReplyFormat:
        parts = self.parts(case)
        tokens = sum(map(self.tokens_for, parts.values()))
        return ItemisedFormat(list(parts), self.part_verdict, min(tokens, MAX_EXTRA_TOKENS))

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, threshold=self.threshold, low=0, high=1, bands="unit")]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        verdict = await self.verdict(case, client)
        result = Measurement(key=self.key, error=verdict.error) if verdict.error else self.scored(case, verdict.fields)
        result.diagnostics += verdict.diagnostics
        result.metadata = self.metadata(verdict, client) | result.metadata
        return [result]
