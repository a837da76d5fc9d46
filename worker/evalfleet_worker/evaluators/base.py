"""The base classes of evaluators. An evaluator's fields are its options in the experiment file."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

from pydantic import ConfigDict, model_validator

from evalfleet_shared.json_values import as_text, digest, parse_literal, shorten
from evalfleet_shared.records.answers import Figure
from evalfleet_shared.records.conversation import tool_calls_in
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo, MetricResult
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, Section, Source
from evalfleet_shared.spec.plan import TAKE_ANY_ANSWER, Plan, Step
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError, error_message, trace_behind
from evalfleet_worker.evaluators.patterns import INLINE_TIMEOUT, Pattern, last_capture, within_timeout
from evalfleet_worker.llm.client import ModelClient


class Extract(Section):
    """Patterns that pick the part to score: the first group of the last match."""

    response: Pattern | None = None
    """An answer with no match fails."""
    reference: Pattern | None = None
    """A row where no reference has a match is errored."""

    @model_validator(mode="after")
    def _has_a_pattern(self) -> Self:
        if not (self.response or self.reference):
            raise ValueError("needs a pattern under response or reference")
        return self

    def apply(self, case: Case, timeout: float) -> Case:
        """Extracts the case's texts. A response with no match is empty. Raises StepError or TimeoutError."""
        contexts, response = case.contexts, case.response
        if self.reference and contexts.reference:
            captures = [last_capture(self.reference, text, timeout) for text in contexts.reference]
            if not (references := [text for text in captures if text and text.strip()]):
                raise StepError("the reference has no match for extract.reference")
            contexts = contexts.model_copy(update={"reference": references})
        if self.response:
            response = last_capture(self.response, response, timeout) or ""
        return replace(case, response=response, contexts=contexts)


class Evaluator(Section):
    model_config = ConfigDict(frozen=False)  # planning resolves some options

    name: ClassVar[str]
    requires_contexts: ClassVar[tuple[str, ...]] = ()  # override `needs` where they depend on the options
    version: ClassVar[int] = 1  # raised whenever the same case could get another score
    scores_blank_answers: ClassVar[bool] = False  # else they get the worst score without being measured
    sees_failed_answers: ClassVar[bool] = False  # else it is errored, and not called, when the target fails
    sees_tool_calls: ClassVar[bool] = False  # so an answer of tool calls alone is not blank
    needs_query: ClassVar[bool] = False
    reads_figure: ClassVar[Figure | None] = None  # of the target's call, in place of the text of its answer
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
    def _validate_options(self) -> Self:
        self.resolve_options()
        return self

    def resolve_options(self) -> None:
        """Checks the options against each other, and fills in those that follow from others. Raises ValueError."""

    @abstractmethod
    def metrics(self) -> list[MetricInfo]: ...

    @abstractmethod
    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        """Returns one measurement for each metric. Raising StepError errors them all."""

    def step_version(self) -> int:
        """Returns the version that a plan records, which also rises with that of any evaluator that it wraps."""
        return self.version

    def needs(self) -> tuple[str, ...]:
        """Returns the contexts without which it is not called."""
        return self.requires_contexts

    def may_use(self) -> tuple[str, ...]:
        """Returns the contexts that it is given where the item has them."""
        return ()

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        """Resolves and returns the model of each call, at planning. Raises ValueError if there is none."""
        return []

    def functions(self) -> list[str]:
        """Returns the users' functions that it calls. `client.functions` loads no others."""
        return []

    def fit(self, references: Iterable[str]) -> None:
        """Resolves options that depend on the dataset, at planning. The references are read only if iterated."""

    def awaits_metrics(self) -> bool:
        """Returns whether `fit` is yet to add metrics, whose keys will start with its own and an underscore."""
        return False

    def info_for(self, measurement: Measurement, step: Step) -> MetricInfo:
        return next(info for info in step.metrics if info.key == measurement.key)

    def request(self, case: Case, plan: Plan) -> object:
        """Returns all that decides its paid call, as a plain value, or None if its results are never reused."""
        return None

    def fingerprint(self, case: Case, plan: Plan) -> str | None:
        """Returns a digest of the request, the endpoint and the repetition, or None if no result can be reused."""
        if type(self).request is Evaluator.request:
            return None
        try:
            case = self.extract.apply(case, INLINE_TIMEOUT) if self.extract else case
            skipped = self._for_empty_retrieval(case) or (not self.scores_blank_answers and self.is_blank(case))
            request = None if skipped else self.request(case, plan)
        except (StepError, TimeoutError):
            return None
        return None if request is None else digest(self.name, self.version, case.repetition, request)

    def reuse(self, stored: Sequence[Measurement], case: Case) -> list[MetricResult] | None:
        """Returns stored results with this case's fingerprint under the current key and threshold, if they fit."""
        infos, results = self.metrics(), []
        for info in infos:
            matches = [old for old in stored if old.key.endswith(info.key.removeprefix(self.key))]
            if len(stored) != len(infos) or len(matches) != 1 or matches[0].error is not None:
                return None
            changes = {"key": info.key, "passed": None, "metadata": matches[0].metadata | {"reused": True}}
            results.append(MetricResult.of(matches[0].model_copy(update=changes), info, case.contexts.to_dict()))
        return results

    def errored(self, error: Exception) -> list[Measurement]:
        return [errored_measurement(info.key, error) for info in self.metrics()]

    def is_blank(self, case: Case) -> bool:
        """Returns whether the answer gives it nothing to score."""
        if case.answer.refusal or case.response.strip():
            return bool(case.answer.refusal)
        needs_text = not self.sees_tool_calls or (self.extract and self.extract.response)
        return bool(needs_text or not tool_calls_in(case.messages))

    async def evaluate(self, case: Case, client: ModelClient) -> list[Measurement]:
        if self.extract is None:
            return await self._measure_or_worst(case, client)
        extracted = await within_timeout(partial(self.extract.apply, case))
        measurements = await self._measure_or_worst(extracted, client)
        if not self.extract.response:
            return measurements
        can_fail = {info.key for info in self.metrics() if info.can_pass}
        for measurement in measurements:
            if extracted.response.strip():
                measurement.metadata = measurement.metadata | {"extracted": shorten(extracted.response)}
            elif measurement.error is None and case.response.strip():
                measurement.reason, measurement.diagnostics = "The answer has no match for extract.response.", []
                measurement.passed = False if measurement.key in can_fail else None
        return measurements

    async def _measure_or_worst(self, case: Case, client: ModelClient) -> list[Measurement]:
        if "reference" in self.needs() and self.name not in TAKE_ANY_ANSWER:
            _check_answer_is_named(case)
            _check_reference_is_not_the_list(case)
        if measurements := self._for_empty_retrieval(case):
            return measurements
        if not self.scores_blank_answers and self.is_blank(case):
            infos = self.metrics()
            if all(info.worst is not None for info in infos):
                reason = "The target refused to answer." if case.answer.refusal else "The answer is empty."
                return [_worst(info, reason) for info in infos]
        return await self.measure(case, client)

    def _for_empty_retrieval(self, case: Case) -> list[Measurement] | None:
        """Returns the worst scores if a retrieval that it needs found nothing. Labels have no worst, but can fail."""
        if not (names := case.contexts.empty_retrievals(self.needs())):
            return None
        infos = self.metrics()
        if any(info.worst is None and not info.can_pass for info in infos):
            return None
        return [_worst(info, f"Nothing was retrieved: the context {names[0]!r} is empty.") for info in infos]


def errored_measurement(key: str, error: Exception) -> Measurement:
    traceback, frame, hint = trace_behind(error)
    diagnostics = [Diagnostic(severity="info", message=traceback)] if traceback else []
    return Measurement(key=key, error=error_message(error), diagnostics=diagnostics, frame=frame, hint=hint)


def _worst(info: MetricInfo, reason: str) -> Measurement:
    note = Diagnostic(severity="warning", message=reason)
    passed = False if info.worst is None else None
    return Measurement(key=info.key, value=info.worst, passed=passed, reason=reason, diagnostics=[note])


def _check_answer_is_named(case: Case) -> None:
    """All the outputs as JSON never equal a reference that is text, and may hold it outside the answer."""
    outputs = case.answer.outputs
    is_all_outputs = len(outputs) > 1 and case.response.startswith("{") and case.response == as_text(outputs)
    if is_all_outputs and not any(text.lstrip().startswith("{") for text in case.contexts.reference or ()):
        raise StepError(
            f"the target gives several outputs ({shorten(', '.join(outputs))}); name the answer with `response`"
        )


def _check_reference_is_not_the_list(case: Case) -> None:
    """A list of references means that any one will do. An answer that is that very list shows that all were meant."""
    references = case.contexts.reference or []
    if len(references) > 1 and case.response.lstrip().startswith("["):
        with suppress(ValueError):
            if isinstance(entries := parse_literal(case.response), list) and list(map(as_text, entries)) == references:
                raise StepError("the answer is a list, so bind the reference with a template, as one answer")


def model_identity(spec: ModelSpec) -> object:
    """Returns what decides a model's reply, besides the request. Limits, prices and keys do not."""
    return spec.base_url, spec.model, spec.api, spec.params


class BuiltIn(Evaluator):
    """Its scale and contexts are known in advance, so a mistake in its options can be refused."""

    @model_validator(mode="after")
    def _threshold_is_on_the_scale(self) -> Self:
        info, threshold = self.metrics()[0], self.threshold
        if threshold is None or info.low is None:
            return self
        if threshold < info.low or (info.high is not None and threshold > info.high):
            scale = f"{info.low:g} up" if info.high is None else f"{info.low:g} to {info.high:g}"
            raise ValueError(f"its threshold should be on its scale, from {scale}")
        return self

    @model_validator(mode="after")
    def _uses_its_own_contexts(self) -> Self:
        used = [*self.needs(), *self.may_use()]
        used += ["chunks"] if "grounding" in used else []
        if unused := [name for name in self.contexts if name not in used]:
            raise ValueError(f"has no use for the context {unused[0]!r}. It takes {', '.join(used) or 'none'}")
        return self


class Check(BuiltIn):
    """Calls no model, and gives a pass or a fail."""

    @abstractmethod
    async def check(self, case: Case) -> tuple[bool, str]:
        """Returns whether the case passes, and why."""

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, kind="boolean", low=0, high=1)]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        passes, reason = await self.check(case)
        return [Measurement(key=self.key, value=passes, reason=reason)]
