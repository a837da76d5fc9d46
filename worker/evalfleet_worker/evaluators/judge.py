"""Evaluators that ask a model."""

import json
from abc import abstractmethod

from evalfleet_shared.metrics import Diagnostic, Measurement, MetricInfo
from evalfleet_shared.spec import ExperimentSpec
from evalfleet_worker.calling.chat import chat
from evalfleet_worker.calling.services import Services
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import Evaluator

_SCHEMA = {
    "type": "object",
    "properties": {"reasoning": {"type": "string"}, "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}},
    "required": ["reasoning", "score"],
    "additionalProperties": False,
}


class Judge(Evaluator):
    threshold: float | None = 4
    judge: str | None = None

    @abstractmethod
    def question(self) -> str: ...

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, threshold=self.threshold, low=1, high=5, bands="judge")]

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        self.judge = self.judge or spec.judge
        if self.judge is None:
            raise ValueError("needs a judge. Name a model under `judge`.")
        return [self.judge]

    async def measure(self, case: Case, services: Services) -> list[Measurement]:
        spec = services.plan.spec.models[self.judge or ""]
        shown = {"query": case.query, "response": case.response, **case.contexts.plain()}
        messages = [
            {"role": "system", "content": f"{self.question()} Reply in JSON: reasoning, then a score from 1 to 5."},
            {"role": "user", "content": json.dumps(shown, ensure_ascii=False)},
        ]
        form = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": _SCHEMA}}
        params = {"temperature": 0, "max_tokens": 800, "response_format": form, **spec.params}
        reply = (await chat(services, spec, messages, params)).value
        try:
            verdict = json.loads(reply.text)
            if verdict["score"] in range(1, 6):
                return [Measurement(key=self.key, value=verdict["score"], reason=str(verdict["reasoning"]))]
        except (ValueError, LookupError, TypeError):
            pass
        raw = Diagnostic(severity="info", message=reply.text)
        return [Measurement(key=self.key, error="the judge's reply is unusable", diagnostics=[raw])]


class Completeness(Judge):
    name = "completeness"

    def question(self) -> str:
        return "Rate how much of the reference the response covers."

    def needs(self) -> tuple[str, ...]:
        return ("reference",)


class Rubric(Judge):
    name = "rubric"

    criteria: str

    def question(self) -> str:
        return f"Rate the response by these criteria: {self.criteria}"
