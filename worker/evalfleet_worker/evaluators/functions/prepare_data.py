"""A built-in evaluator that scores what a user's function picks from the run and the example."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from pydantic import PositiveFloat, ValidationError

from evalfleet_shared.errors import problems_in, suggest
from evalfleet_shared.json_values import as_text, to_json_value
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import as_messages
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_shared.spec.experiment import DEFAULT_TIMEOUT, ExperimentSpec, FunctionPath
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.functions.types import diagnostics_of, example_of, run_of
from evalfleet_worker.evaluators.registry import evaluator_types
from evalfleet_worker.llm.client import ModelClient


class PrepareData(Evaluator):
    """Another evaluator, on the `prediction`, `reference` and `input` that your function of (run, example) returns."""

    name = "prepare_data"
    scores_blank_answers = True  # the prediction may be elsewhere in the outputs

    path: FunctionPath
    """The function, as "module:name"."""
    evaluator: str
    """The name of the evaluator."""
    options: dict[str, Any] = {}
    """Its options, but for `key`, `threshold` and `contexts`."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds for one call of the function."""

    def model_post_init(self, context: object) -> None:
        self.key = self.key or self.evaluator
        super().model_post_init(context)

    @cached_property
    def _inner(self) -> Evaluator:
        classes = {name: cls for name, cls in evaluator_types().items() if name not in (self.name, "function")}
        if (cls := classes.get(self.evaluator)) is None:
            raise ValueError(f"there is no built-in {self.evaluator!r}. {suggest(self.evaluator, classes)}")
        if cls.reads_figure:
            raise ValueError(f"{self.evaluator} reads no text, so it takes no `prepare_data`")
        overrides = {"key": self.key} | ({} if self.threshold is None else {"threshold": self.threshold})
        try:
            return cls.model_validate(self.options | overrides)
        except ValidationError as error:
            raise ValueError(" ".join(map(str, problems_in(error, cls.model_fields)))) from None

    def resolve_options(self) -> None:
        self.options = self._inner.model_dump(mode="json", exclude_unset=True, by_alias=True)

    def metrics(self) -> list[MetricInfo]:
        return self._inner.metrics()

    def step_version(self) -> int:
        return self.version + self._inner.version - 1

    def needs(self) -> tuple[str, ...]:
        return tuple(name for name in self._inner.needs() if name != "reference")

    def may_use(self) -> tuple[str, ...]:
        return (*self._inner.may_use(), *(name for name in self._inner.needs() if name == "reference"))

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        models = self._inner.choose_models(spec)
        self.resolve_options()
        return models

    def awaits_metrics(self) -> bool:
        return self._inner.awaits_metrics()

    def fit(self, references: Iterable[str]) -> None:
        self._inner.fit(references)
        self.resolve_options()

    def functions(self) -> list[str]:
        return [self.path, *self._inner.functions()]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        cautions: set[str] = set()
        run = run_of(case.example, case.repetition, case.answer, case.experiment_id, cautions.add)
        prepared = await client.functions.run(
            client.functions.load(self.path), self.timeout, run, example_of(case.example)
        )
        if not isinstance(prepared, Mapping) or "prediction" not in prepared:
            raise StepError("prepare_data should return a dict with 'prediction'")
        prepared = to_json_value(prepared)
        contexts = case.contexts
        if "reference" in prepared:
            reference = Contexts.of({"reference": prepared["reference"]}).reference
            contexts = contexts.model_copy(update={"reference": reference})
        if "reference" in self._inner.needs() and not contexts.reference:
            raise StepError("prepare_data gave no 'reference'")
        response = as_text(prepared["prediction"])
        answer = case.answer.model_copy(update={"response": response, "history": case.history, "messages": []})
        if prepared.get("input") is not None:
            answer.query = as_text(prepared["input"])
            answer.history = as_messages(answer.query)
        results = await self._inner.evaluate(Case(case.example, case.repetition, answer, response, contexts), client)
        for result in results:
            result.diagnostics = [*result.diagnostics, *diagnostics_of(cautions)]
        return results
