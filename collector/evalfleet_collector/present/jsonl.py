"""Every item of an experiment, as JSON Lines."""

from typing import Any, TextIO

from pydantic_core import to_json

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, all_rows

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
_OUTSIDE_TARGET = {"response", "outputs", "error"}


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
        "metrics": {
            key: {name: getattr(metric, name) for name in _METRIC_FIELDS} for key, metric in row.metrics.items()
        },
        "done_by": {"target": row.answered_by, "metrics": row.scored_by},
    }


def write_jsonl(db: Database, experiment: Experiment, out: TextIO) -> None:
    for row in all_rows(db, experiment):
        line = to_json(exported(row), inf_nan_mode="null").decode()
        # Legal inside JSON, but many readers take them for the end of a line.
        out.write(line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n")
