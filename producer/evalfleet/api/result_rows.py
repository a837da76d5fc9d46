"""An experiment's items in LangSmith's shapes."""

from typing import Any, TypedDict

from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_worker.evaluators.functions.results import KEPT_IN_METADATA
from evalfleet_worker.evaluators.functions.types import (
    EvaluationResult,
    EvaluationResults,
    Example,
    Run,
    example_of,
    run_of,
)


class ResultRow(TypedDict):
    run: Run
    example: Example
    evaluation_results: EvaluationResults


def result_row(row: ItemRow, experiment_id: str) -> ResultRow:
    return {
        "run": run_of(row.example, row.repetition, row.answer or Answer(), experiment_id),
        "example": example_of(row.example),
        "evaluation_results": {"results": [_result(metric) for metric in row.metrics.values()]},
    }


def flat(row: ResultRow) -> dict[str, Any]:
    run, example, results = row["run"], row["example"], row["evaluation_results"]["results"]
    return {
        **{f"inputs.{name}": value for name, value in example.inputs.items()},
        **{f"outputs.{name}": value for name, value in run.outputs.items()},
        "error": run.error,
        **{f"reference.{name}": value for name, value in example.outputs.items()},
        **{f"feedback.{each.key}": each.value if each.score is None else each.score for each in results},
        "execution_time": run.latency,
        "example_id": example.id,
        "id": run.id,
    }


def _result(metric: MetricResult) -> EvaluationResult:
    metadata = dict(metric.metadata)
    fields = {name: metadata.pop(name) for name in (*KEPT_IN_METADATA, "value") if name in metadata}
    if isinstance(metric.value, str):
        fields.setdefault("value", metric.value)
    else:
        fields["score"] = metric.value
    if metric.outcome == "errored":
        fields["extra"] = {"error": True}
    passed = None if metric.outcome == "scored" else metric.outcome == "passed"
    return EvaluationResult.model_construct(
        key=metric.key, comment=metric.reason, passed=passed, metadata=metadata or None, **fields
    )
