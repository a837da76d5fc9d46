"""A user's own evaluator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.contexts import ANY_CONTEXT
from evalfleet_shared.records.conversation import to_chat_format
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo, MetricResult
from evalfleet_shared.spec.experiment import DEFAULT_TIMEOUT, FunctionPath, Section
from evalfleet_shared.spec.plan import Step
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Evaluator, errored_measurement
from evalfleet_worker.evaluators.functions.results import measurements_in
from evalfleet_worker.evaluators.functions.signatures import argument_plan, literal_keys, signature_in
from evalfleet_worker.evaluators.functions.types import Example, FailedRun, Run, diagnostics_of, example_of, run_of
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.user_code import CodeLoadError, UserCode


def _run(case: Case, cautions: set[str]) -> Run:
    run = run_of(case.example, case.repetition, case.answer, case.experiment_id, cautions.add)
    return FailedRun.of(run) if case.answer.error else run


ARGUMENTS: dict[str, Callable[[Case], Any]] = {
    "run": lambda case: _run(case, set()),
    "example": lambda case: example_of(case.example),
    "inputs": lambda case: to_json_value(case.example.inputs),
    "outputs": lambda case: to_json_value(case.answer.outputs),
    "reference_outputs": lambda case: to_json_value(case.example.outputs),
    "attachments": lambda case: {},
    "query": lambda case: case.query,
    "response": lambda case: case.response,
    "conversation": lambda case: to_json_value(to_chat_format(case.conversation)),
    "expected_output": lambda case: (case.contexts.reference or [""])[0],
    "expected_tool_calls": lambda case: case.contexts.model_copy(deep=True).expected_tool_calls or [],
    "tools": lambda case: case.contexts.model_copy(deep=True).tools or [],
    "context": lambda case: case.contexts.grounding,
    "contexts": lambda case: case.contexts.to_dict(),
}
EMPTY_WHERE_MISSING = {"expected_output": "reference", "expected_tool_calls": "expected_tool_calls"}
_plan_of = partial(argument_plan, known=ARGUMENTS)
_CONTEXT_OF = {**EMPTY_WHERE_MISSING, "tools": "tools", "context": "grounding"}


class OwnMetric(Section):
    threshold: float | None = None
    """The bar that one item must reach."""
    higher_is_better: bool | None = None
    """Default: the evaluator's."""


class Function(Evaluator):
    """Your own Python function. It returns a number, a boolean, a label, or dicts with a key and a score."""

    name = "function"
    scores_blank_answers = True
    sees_failed_answers = True

    path: FunctionPath
    """The function, as "module:name"."""
    metrics_: dict[str, OwnMetric | None] = Field(default={}, alias="metrics")
    """The keys that it returns for every item, each with its own threshold and direction."""
    higher_is_better: bool = True
    """The direction of its metrics."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds for one call."""

    model_config = ConfigDict(serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_path(cls, options: object) -> object:
        return {"path": options} if isinstance(options, str) else options

    def model_post_init(self, context: object) -> None:
        self.key = self.key or self.path.rpartition(":")[2].rpartition(".")[2]
        super().model_post_init(context)

    def metrics(self) -> list[MetricInfo]:
        return [self._info(key) for key in self.metrics_ or [self.key]]

    def info_for(self, measurement: Measurement, step: Step) -> MetricInfo:
        return self._info(measurement.key)

    def functions(self) -> list[str]:
        return [*super().functions(), self.path]

    def signature_error(self, code: UserCode, may_import: bool) -> str | None:
        """Returns why it cannot be called, if so."""
        try:
            self._argument_names(code, may_import)
        except ValueError as error:
            return str(error)
        return None

    def contexts_taken(self, code: UserCode, may_import: bool) -> list[str]:
        """Returns the contexts that its parameters ask for, with "*" where it may read any."""
        try:
            names = self._argument_names(code, may_import)
        except ValueError:
            names = None
        if names is None:
            return [ANY_CONTEXT]
        return [context for name, context in (_CONTEXT_OF | {"contexts": ANY_CONTEXT}).items() if name in names]

    def _argument_names(self, code: UserCode, may_import: bool) -> list[str] | None:
        """A fleet's driver imports no user code, so it reads the source. Raises ValueError for a wrong signature."""
        file = None if may_import else code.file_of(self.path)
        try:
            function = signature_in(file, self.path.partition(":")[2]) if file else code.function(self.path)
        except CodeLoadError:  # it is reported elsewhere, or only the workers have the code
            return None
        return None if function is None else _plan_of(function).names

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        function = client.functions.load(self.path)
        try:
            plan = client.functions.inspected(self.path, _plan_of)
        except ValueError as error:  # only a worker can see this of a function that the driver has no copy of
            client.functions.halt(f"{self.path} {error}")
        context_names = [_CONTEXT_OF[name] for name in plan.names if name in _CONTEXT_OF]
        cautions: set[str] = set()
        try:
            if "contexts" in plan.names or context_names:
                case = replace(case, contexts=await case.fetch(*([] if "contexts" in plan.names else context_names)))
            arguments = {name: _run(case, cautions) if name == "run" else ARGUMENTS[name](case) for name in plan.names}
            if "attachments" in arguments:
                arguments["attachments"] = client.functions.images.attachments(case.example)
            if isinstance(example := arguments.get("example"), Example):
                example.attachments = client.functions.images.attachments(case.example)
            args, kwargs = plan.call_with(arguments)
            measurements = self._read(await client.functions.run(function, self.timeout, *args, **kwargs))
        except StepError as error:
            keys = list(self.metrics_) or literal_keys(function) or [self.key]
            measurements = [errored_measurement(key, error) for key in keys]
        for measurement in measurements:
            measurement.diagnostics += diagnostics_of(cautions)
            self._qualify(measurement, arguments, case)
        return measurements

    def _qualify(self, measurement: Measurement, arguments: dict[str, Any], case: Case) -> None:
        """Marks a result that rests on an empty argument which the function could not tell from a real one."""
        if measurement.error is not None:
            return
        if case.answer.error and self._misses_the_failure(measurement, arguments):
            measurement.error, measurement.reason = "the target failed", None
        for parameter, name in EMPTY_WHERE_MISSING.items():
            if parameter in arguments and getattr(case.contexts, name) is None:
                message = f"This row lacks the context {name!r}, so {parameter!r} was empty."
                measurement.diagnostics.append(Diagnostic(severity="warning", message=message))

    def _misses_the_failure(self, measurement: Measurement, arguments: dict[str, Any]) -> bool:
        """Returns whether it takes a target that failed for one that said nothing, and finds no fault with that."""
        outcome = MetricResult.of(measurement, self._info(measurement.key), {}).outcome
        if not arguments.keys() & {"run", "outputs"}:  # only these show the failure
            return bool(arguments.keys() & {"response", "conversation"}) and outcome != "failed"
        return outcome == "passed" and not ("run" in arguments and arguments["run"].error_was_read)

    def _read(self, returned: object) -> list[Measurement]:
        key = next(iter(self.metrics_)) if len(self.metrics_) == 1 else self.key
        try:
            measurements = measurements_in(returned, key, lambda key: not self._info(key).higher_is_better)
        except ValueError as error:
            raise StepError(f"the function {error}") from None
        missing = [key for key in self.metrics_ if all(each.key != key for each in measurements)]
        return measurements + [Measurement(key=key, error=f"the function did not return {key!r}") for key in missing]

    def _info(self, key: str) -> MetricInfo:
        options = self.metrics_.get(key) or OwnMetric()
        return MetricInfo(
            key=key,
            kind="unknown",
            threshold=self.threshold if options.threshold is None else options.threshold,
            higher_is_better=self.higher_is_better if options.higher_is_better is None else options.higher_is_better,
        )
