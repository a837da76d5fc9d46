"""An experiment's items, as JSON Lines."""

from collections.abc import Sequence
from typing import Any, TextIO

from pydantic_core import to_json

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, each_row
from evalfleet_shared.records.metrics import MetricResult

_METRIC_FIELDS = (
    "value",
    "outcome",
    "reason",
    "rating",
    "threshold",
    "higher_is_better",
    "diagnostics",
    "context",
    "metadata",
)
_INTERNAL = {"figures_scored", "unpriced", "sets", "earlier_tools"}
_OUTSIDE_TARGET = {"response", "outputs", "error", *_INTERNAL}


def exported(row: ItemRow) -> dict[str, Any]:
    answer = row.answer
    return {
        "example_id": row.example.id,
        "repetition": row.repetition,
        "done": row.done,
        "inputs": row.example.inputs,
        "reference_outputs": row.example.outputs,
        "metadata": row.example.metadata,
        "outputs": answer.outputs if answer else None,
        "response": answer.response if answer and not answer.error else None,
        "error": answer.error if answer else None,
        "target": answer.model_dump(exclude_defaults=True, exclude=_OUTSIDE_TARGET) if answer else {},
        "metrics": {key: _exported_metric(metric) for key, metric in row.metrics.items()},
        "done_by": {"target": row.answered_by, "metrics": row.scored_by},
    }


def _exported_metric(metric: MetricResult) -> dict[str, Any]:
    fields = {name: getattr(metric, name) for name in _METRIC_FIELDS}
    return fields if metric.claims is None else fields | metric.model_dump(include={"claims"})


def listed(row: ItemRow) -> dict[str, Any]:
    """Returns the item as `rows --json` and the web API give it."""
    return {"item": row.item, **exported(row)}


def write_jsonl(db: Database, experiment: Experiment, numbers: Sequence[int], out: TextIO) -> None:
    out.writelines(json_line(exported(row)) for row in each_row(db, experiment, numbers))


def json_line(value: object, ensure_ascii: bool = False) -> str:
    line = to_json(value, inf_nan_mode="null", ensure_ascii=ensure_ascii).decode()
    # Legal inside JSON, but many readers take them for the end of a line.
    return line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"
