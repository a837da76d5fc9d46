"""An experiment's aggregates, in the shape that `--json` prints."""

from typing import Literal

from pydantic import BaseModel

from evalfleet_collector.store.experiments import Status


class ItemCounts(BaseModel):
    total: int
    done: int
    errored: int


class AnswerCounts(BaseModel):
    empty: int = 0
    refused: int = 0
    truncated: int = 0


class CorpusScore(BaseModel):
    score: float
    signature: str


class MetricSummary(BaseModel):
    scored: int = 0
    errored: int = 0
    mean: float | None = None
    ci95: tuple[float, float] | None = None
    pass_rate: float | None = None
    higher_is_better: bool = True
    corpus: CorpusScore | None = None


class Usage(BaseModel):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0


class ErrorCount(BaseModel):
    step: str  # "target", or an evaluator's key
    cause: str
    count: int


class GateResult(BaseModel):
    verdict: Literal["pass", "fail", "inconclusive"]


class Summary(BaseModel):
    id: str
    name: str
    status: Status
    reason: str | None = None
    items: ItemCounts
    max_errors: float
    answers: AnswerCounts = AnswerCounts()
    metrics: dict[str, MetricSummary] = {}
    errors: list[ErrorCount] = []  # the commonest
    usage: Usage = Usage()
    gate: GateResult | None = None

    @property
    def too_many_errors(self) -> bool:
        return self.items.errored > self.max_errors * self.items.total + 1e-9

    @property
    def exit_code(self) -> int:
        verdict = self.gate.verdict if self.gate else "pass"
        if verdict == "fail":
            return 1
        return 3 if self.status != "completed" or self.too_many_errors or verdict == "inconclusive" else 0
