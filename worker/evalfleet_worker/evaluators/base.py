"""What every evaluator has. Its fields are its options in the experiment file."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from evalfleet_shared.metrics import Diagnostic, Measurement, MetricInfo
from evalfleet_shared.plan import Plan, Step
from evalfleet_shared.spec import ExperimentSpec, Section, Source
from evalfleet_worker.calling.services import Services
from evalfleet_worker.case import Case


class Evaluator(Section):
    name: ClassVar[str]
    version: ClassVar[int] = 1  # raised whenever the same case could get another score
    scores_blank_answers: ClassVar[bool] = False  # else they get the worst score unseen
    sees_failed_answers: ClassVar[bool] = False  # else it is errored unseen when the target fails

    key: str = ""
    threshold: float | None = None
    contexts: dict[str, Source] = {}

    def model_post_init(self, _: object) -> None:
        self.key = self.key or self.name

    @abstractmethod
    def metrics(self) -> list[MetricInfo]: ...

    @abstractmethod
    async def measure(self, case: Case, services: Services) -> list[Measurement]:
        """One measurement for each metric. Raising Fault errors them all."""

    def needs(self) -> tuple[str, ...]:
        """The contexts without which it is not called."""
        return ()

    def may_use(self) -> tuple[str, ...]:
        return ()

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        """At planning: settles and names the model of each call. Raises ValueError if there is none."""
        return []

    def functions(self) -> list[str]:
        """The users' functions that it calls."""
        return []

    def fit(self, references: Iterable[str]) -> None:
        """At planning: settles options that depend on the dataset. The references are read only if it iterates."""

    def info_for(self, measurement: Measurement, step: Step) -> MetricInfo:
        return next(info for info in step.metrics if info.key == measurement.key)

    def fingerprint(self, case: Case, plan: Plan) -> str | None:
        """Equal for the same rendered request, endpoint and repetition. None where a result is never reused."""
        return None

    def errored(self, cause: str) -> list[Measurement]:
        return [Measurement(key=info.key, error=cause) for info in self.metrics()]

    async def evaluate(self, case: Case, services: Services) -> list[Measurement]:
        if not case.response.strip() and not self.scores_blank_answers:
            infos = self.metrics()
            if all(info.worst is not None for info in infos):
                reason = "The target refused to answer." if case.answer.refusal else "The answer is empty."
                note = [Diagnostic(severity="warning", message=reason)]
                return [Measurement(key=info.key, value=info.worst, reason=reason, diagnostics=note) for info in infos]
        return await self.measure(case, services)
