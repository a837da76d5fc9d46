"""Exports an experiment's items as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from pydantic_core import from_json

from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, each_row, metric_keys
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.packing import unpack

MAX_COLUMNS = 200  # of one part of a row; a target may return new keys for every answer
MAX_CELL_LENGTH = 32_767  # Excel's, in UTF-16 units. It spills a longer one into the rows below

CUT_MARK = "… [cut: the JSONL export has all of it]"
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_MEASURES = ("model", "latency", "input_tokens", "output_tokens", "cost")
_GIVE_CLAIMS = ("faithfulness", "context_recall")
_NO_ANSWER = Answer()


def write_csv(db: Database, experiment: Experiment, numbers: Sequence[int], out: TextIO) -> None:
    layout = _Layout(db, experiment)
    out.write("\ufeff")  # without it, Excel reads the file in the machine's own code page
    writer = csv.writer(out)
    writer.writerow(map(cell, layout.headings()))
    writer.writerows(map(cell, layout.values(row)) for row in each_row(db, experiment, numbers))


def cell(value: Any) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if value is None or type(value) in (int, float):
        return value
    text = as_text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    if len(text) > MAX_CELL_LENGTH // 2 and len(units := text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
        text = units[: 2 * (MAX_CELL_LENGTH - len(CUT_MARK))].decode("utf-16-le", errors="ignore") + CUT_MARK
    return text


def uncell(value: Any) -> Any:
    """Takes off the apostrophe that `cell` puts before a formula."""
    return value[1:] if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value, 1) else value


class _ColumnGroup:
    """One mapping of a row, spread over columns. Keys beyond MAX_COLUMNS share a last column, as JSON."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._keys, self._overflows = prefix, dict[str, None](), False

    def add_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self._keys:
                continue
            if len(self._keys) < MAX_COLUMNS:
                self._keys[key] = None
            else:
                self._overflows = True

    def headings(self) -> list[str]:
        headings = [f"{self._prefix}.{key}" for key in self._keys]
        return [*headings, self._prefix] if self._overflows else headings

    def values(self, mapping: dict[str, Any]) -> list[Any]:
        values = [mapping.get(key) for key in self._keys]
        if self._overflows:
            values.append({key: value for key, value in mapping.items() if key not in self._keys} or None)
        return values


class _Layout:
    """The sheet's columns. Any row may bring a key that those before it lack, so all are read once beforehand."""

    def __init__(self, db: Database, experiment: Experiment) -> None:
        self._inputs, self._references = _ColumnGroup("inputs"), _ColumnGroup("reference_outputs")
        self._metadata, self._outputs = _ColumnGroup("metadata"), _ColumnGroup("outputs")
        for example in map(from_json, scans.example_documents(db, experiment)):
            self._inputs.add_keys(example.get("inputs", ()))
            self._references.add_keys(example.get("outputs", ()))
            self._metadata.add_keys(example.get("metadata", ()))
        for answer in map(unpack, map(from_json, scans.answer_documents(db, experiment))):
            response, outputs = answer.get("response", ""), answer.get("outputs", {}).items()
            self._outputs.add_keys(key for key, value in outputs if key != "output" or as_text(value) != response)
        self._metrics = list(dict.fromkeys([*experiment.plan.metrics, *metric_keys(db, experiment)]))
        self._with_claims = {step.key for step in experiment.plan.steps if step.evaluator in _GIVE_CLAIMS}

    def headings(self) -> Iterator[str]:
        yield from ("example_id", "repetition", "done", *self._inputs.headings(), *self._references.headings())
        yield from ("response", "error")
        for key in self._metrics:
            yield from (f"metrics.{key}.value", f"metrics.{key}.outcome", f"metrics.{key}.reason")
            if key in self._with_claims:
                yield f"metrics.{key}.claims"
        yield from (*self._outputs.headings(), *self._metadata.headings(), *(f"target.{name}" for name in _MEASURES))

    def values(self, row: ItemRow) -> list[Any]:
        example, answer = row.example, row.answer or _NO_ANSWER
        values: list[Any] = [example.id, row.repetition, row.done]
        values += self._inputs.values(example.inputs) + self._references.values(example.outputs)
        values += (None if answer.error else answer.response, answer.error)
        for key in self._metrics:
            metric = row.metrics.get(key)
            values += (metric.value, metric.outcome, metric.reason) if metric else (None, None, None)
            if key in self._with_claims:
                values.append(metric.model_dump(include={"claims"})["claims"] if metric else None)
        values += self._outputs.values(answer.outputs) + self._metadata.values(example.metadata)
        return values + [getattr(answer, name) for name in _MEASURES]
