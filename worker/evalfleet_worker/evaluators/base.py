"""What every evaluator has. Its fields are its options in the experiment file."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, Self

from pydantic import ConfigDict, model_validator

from evalfleet_shared.json_values import as_text, digest, shorten
from evalfleet_shared.records.conversation import tool_calls_in
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo, MetricResult
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, Section, Source
from evalfleet_shared.spec.plan import Plan, Step
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.extraction import Extract
from evalfleet_worker.evaluators.patterns import AT_ONCE, within_timeout
from evalfleet_worker.llm.client import ModelClient


class Evaluator(Section):
    model_config = ConfigDict(frozen=False)  # planning settles some options

    name: ClassVar[str]
    version: ClassVar[int] = 1  # raised whenever the same case could get another score
    scores_blank_answers: ClassVar[bool] = False  # else they get the worst score unseen
    sees_failed_answers: ClassVar[bool] = False  # else it is errored unseen when the target fails
    sees_tool_calls: ClassVar[bool] = False  # so an answer of tool calls alone is not blank
    needs_query: ClassVar[bool] = False
    is_pairwise: ClassVar[bool] = False  # it compares experiments, so no experiment file names it

    key: str = ""
    """The metric's name. Default: the evaluator's."""
    threshold: float | None = None
    """The value at which an item passes."""
    contexts: dict[str, Source] = {}
    """Sources of its own, over the experiment's."""
    extract: Extract | None = None
    """Patterns that pick the part of the answer or of the reference to score."""

    def model_post_init(self, _: object) -> None:
        self.key = self.key or self.name

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        self.settle()
        return self

    def settle(self) -> None:
        """Checks the options against each other, and fills in those that follow from others. Raises ValueError."""

    @abstractmethod
    def metrics(self) -> list[MetricInfo]: ...

    @abstractmethod
    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        """One measurement for each metric. Raising StepError errors them all."""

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

    def request(self, case: Case, plan: Plan) -> object:
        """All that decides its paid call, as a plain value. None where a result is never reused."""
        return None

    def fingerprint(self, case: Case, plan: Plan) -> str | None:
        """Equal for the same rendered request, endpoint and repetition. None where a result is never reused."""
        if type(self).request is Evaluator.request:
            return None
        try:
            case = self.extract.applied(case, AT_ONCE) if self.extract else case
            unseen = not self.scores_blank_answers and self.is_blank(case)
            request = None if unseen else self.request(case, plan)
        except (StepError, TimeoutError):
            return None
        return None if request is None else digest(self.name, self.version, case.repetition, request)

    def reuse(self, stored: Sequence[Measurement], case: Case) -> list[MetricResult] | None:
        """A step's results that have this case's fingerprint, under today's key and threshold. None if unfit."""
        infos, results = self.metrics(), []
        for info in infos:
            same = [old for old in stored if old.key.endswith(info.key.removeprefix(self.key))]
            if len(stored) != len(infos) or len(same) != 1 or same[0].error is not None:
                return None
            changes = {"key": info.key, "passed": None, "metadata": same[0].metadata | {"reused": True}}
            results.append(MetricResult.of(same[0].model_copy(update=changes), info, case.contexts.plain()))
        return results

    def errored(self, cause: str) -> list[Measurement]:
        return [Measurement(key=info.key, error=cause) for info in self.metrics()]

    def is_blank(self, case: Case) -> bool:
        """Whether the answer gives it nothing to score."""
        if case.answer.refusal or case.response.strip():
            return bool(case.answer.refusal)
        needs_text = not self.sees_tool_calls or (self.extract and self.extract.response)
        return bool(needs_text or not tool_calls_in(case.messages))

    async def evaluate(self, case: Case, client: ModelClient) -> list[Measurement]:
        if self.extract is None:
            return await self._measure_or_worst(case, client)
        part = await within_timeout(partial(self.extract.applied, case))
        found = await self._measure_or_worst(part, client)
        if not self.extract.response:
            return found
        can_fail = {info.key for info in self.metrics() if info.can_pass}
        for each in found:
            if part.response.strip():
                each.metadata = each.metadata | {"extracted": shorten(part.response)}
            elif each.error is None and case.response.strip():
                each.reason, each.diagnostics = "The answer has no match for extract.response.", []
                each.passed = False if each.key in can_fail else None
        return found

    async def _measure_or_worst(self, case: Case, client: ModelClient) -> list[Measurement]:
        if "reference" in self.needs():
            _check_answer_is_named(case)
        if not self.scores_blank_answers and self.is_blank(case):
            infos = self.metrics()
            if all(info.worst is not None for info in infos):
                reason = "The target refused to answer." if case.answer.refusal else "The answer is empty."
                note = [Diagnostic(severity="warning", message=reason)]
                return [Measurement(key=info.key, value=info.worst, reason=reason, diagnostics=note) for info in infos]
        return await self.measure(case, client)


def _check_answer_is_named(case: Case) -> None:
    """All the outputs as JSON never equal a reference that is text, and may hold it outside the answer."""
    outputs = case.answer.outputs
    is_all_outputs = len(outputs) > 1 and case.response.startswith("{") and case.response == as_text(outputs)
    if is_all_outputs and not any(text.lstrip().startswith("{") for text in case.contexts.reference or ()):
        raise StepError(
            f"the target gives several outputs ({shorten(', '.join(outputs))}); name the answer with `response`"
        )


def model_identity(spec: ModelSpec) -> object:
    """Returns what decides a model's reply, besides the request. Limits, prices and keys do not."""
    return spec.base_url, spec.model, spec.api, spec.params
