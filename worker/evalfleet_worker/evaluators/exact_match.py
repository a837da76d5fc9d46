from evalfleet_shared.metrics import Measurement, MetricInfo
from evalfleet_worker.calling.services import Services
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import Evaluator


class ExactMatch(Evaluator):
    """The answer equals a reference."""

    name = "exact_match"

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, kind="boolean", low=0, high=1)]

    def needs(self) -> tuple[str, ...]:
        return ("reference",)

    async def measure(self, case: Case, services: Services) -> list[Measurement]:
        return [Measurement(key=self.key, value=case.response in (case.contexts.reference or []))]
