"""An experiment file once it is checked and every default is settled. Stored, and sent to workers."""

from typing import Any

from pydantic import BaseModel

from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.experiment import ExperimentSpec, HttpSpec, SourceSpec


class Step(BaseModel):
    """One evaluator of the experiment."""

    key: str
    evaluator: str
    options: dict[str, Any] = {}
    version: int = 1
    metrics: list[MetricInfo] = []
    models: list[str] = []  # the names, under `spec.models`, of those that it calls
    contexts: dict[str, SourceSpec] = {}


class Plan(BaseModel):
    spec: ExperimentSpec  # every model in use is under `models`, and `{file:}` sources have become values
    steps: list[Step] = []
    code_dir: str = "."
    functions: list[str] = []  # every "module:name" in use
    reuse_judgements: bool = True
    reuse_answers: bool = False
    calls_target: bool = True  # false where the answers are another experiment's

    @property
    def metrics(self) -> dict[str, MetricInfo]:
        return {info.key: info for step in self.steps for info in step.metrics}

    def sources(self) -> list[SourceSpec]:
        own = [source for step in self.steps for source in step.contexts.values()]
        return [*filter(None, [self.spec.query]), *self.spec.contexts.values(), *own]

    def model_calls(self) -> list[str]:
        """The name of the model of each call that an item normally makes."""
        target = self.spec.target.model if self.calls_target else None
        return [*filter(None, [target]), *(name for step in self.steps for name in step.models)]

    def http_calls(self) -> list[HttpSpec]:
        target = self.spec.target.http if self.calls_target else None
        return [http for http in (target, *(source.http for source in self.sources())) if http]
