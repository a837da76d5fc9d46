"""The base class of evaluators that call no model and give a pass or a fail."""

from abc import abstractmethod

from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.llm.client import ModelClient


class Check(BuiltIn):
    @abstractmethod
    async def check(self, case: Case) -> tuple[bool, str]:
        """Returns whether the case passes, and why."""

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, kind="boolean", low=0, high=1)]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        passes, reason = await self.check(case)
        return [Measurement(key=self.key, value=passes, reason=reason)]
