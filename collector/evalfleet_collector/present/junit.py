"""An experiment as JUnit XML: one suite for the verdict and its rules, and one for the items."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TextIO
from xml.sax.saxutils import escape, quoteattr

from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow, all_rows
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.metrics import MetricResult

Result = Literal["passed", "failure", "error", "skipped"]

_MAX_TEXT_LENGTH = 2000
_RESULTS: dict[str, Result] = {"pass": "passed", "fail": "failure", "inconclusive": "error", "skipped": "skipped"}
# XML 1.0 cannot hold most of these, even as references; the rest would command a terminal.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass
class _Case:
    name: str
    result: Result = "passed"
    message: str = ""
    details: str = ""
    seconds: float = 0


def write_junit(db: Database, experiment: Experiment, out: TextIO) -> None:
    suites = {
        "gate": _gate_cases(summary_of(db, experiment)),
        "items": (_item_case(row, experiment.repetitions > 1) for row in all_rows(db, experiment)),
    }
    began = datetime.fromtimestamp(experiment.started_at or experiment.created_at, UTC)
    # The counts come before the cases, and must match them even if the experiment is still running.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as body:
        totals = Counter[str]()
        for suite, cases in suites.items():
            totals += _write_suite(body, f"{experiment.name}.{suite}", cases, began)
        out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites{_counted(experiment.id, totals)}>\n')
        body.seek(0)
        shutil.copyfileobj(body, out)
    out.write("</testsuites>\n")


def _write_suite(out: TextIO, name: str, cases: Iterable[_Case], began: datetime) -> Counter[str]:
    counts, seconds, classname = Counter[str](), 0.0, _attribute(name)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as body:
        for case in cases:
            counts[case.result] += 1
            seconds += case.seconds
            body.write(f'    <testcase classname={classname} name={_attribute(case.name)} time="{case.seconds:.3f}"')
            if case.result == "passed":
                body.write("/>\n")
            else:
                tag, details = case.result, escape(_legal(case.details))
                body.write(f"><{tag} message={_attribute(case.message)}>{details}</{tag}></testcase>\n")
        out.write(f'  <testsuite{_counted(name, counts)} time="{seconds:.3f}" timestamp="{began:%Y-%m-%dT%H:%M:%S}">\n')
        body.seek(0)
        shutil.copyfileobj(body, out)
    out.write("  </testsuite>\n")
    return counts


def _gate_cases(summary: Summary) -> Iterator[_Case]:
    items, gate = summary.items, summary.gate
    finished = _Case("finished within max_errors")
    if summary.status != "completed":
        finished.message = f"It is {summary.status}, with {items.done:,}/{items.total:,} items done."
        finished.details = summary.reason or ""
    elif summary.too_many_errors:
        finished.message = f"{items.errored:,}/{items.total:,} items errored; max_errors is {summary.max_errors:g}."
        finished.details = "\n".join(f"{error.count:,} x {error.step}: {error.cause}" for error in summary.errors)
    elif gate and gate.reason:
        finished.message = gate.reason
    finished.result = "error" if finished.message else "passed"
    yield finished
    for rule in gate.rules if gate else ():
        yield _Case(
            rule.title, _RESULTS[rule.verdict], rule.message, "\n".join([rule.message, *map(str, rule.offenders)])
        )


def _item_case(row: ItemRow, repeated: bool) -> _Case:
    answer = row.answer
    case = _Case(f"{row.example.id} [{row.repetition}]" if repeated else row.example.id)
    if answer is None or not row.done:
        case.result, case.message = "skipped", "It has not been run to its end."
        return case
    case.seconds = answer.latency or 0
    failed, errored = (
        {key: metric for key, metric in row.metrics.items() if metric.outcome == outcome}
        for outcome in ("failed", "errored")
    )
    if answer.error:
        case.result, case.message = "error", f"The target failed: {answer.error}"
    elif failed or errored:
        case.result = "failure" if failed else "error"
        case.message = "; ".join(_finding(*each) for each in (failed | errored).items())
    else:
        return case
    reasons = {} if answer.error else {key: metric.reason for key, metric in (failed | errored).items()}
    told = [("query", row.example.query_text), ("answer", answer.response), ("traceback", answer.traceback)]
    case.details = "\n".join(
        f"{name}: {shorten(text, _MAX_TEXT_LENGTH)}" for name, text in (*told, *reasons.items()) if text
    )
    return case


def _finding(key: str, metric: MetricResult) -> str:
    if metric.outcome == "errored":
        return f"{key} errored: {metric.error}"
    value = f"{metric.value:.6g}" if isinstance(metric.value, float) else shorten(as_text(metric.value), 100)
    return f"{key} is {value}" + ("" if metric.threshold is None else f" (threshold {metric.threshold:g})")


def _counted(name: str, counts: Counter[str]) -> str:
    failures, errors, skipped = counts["failure"], counts["error"], counts["skipped"]
    return (
        f' name={_attribute(name)} tests="{counts.total()}" failures="{failures}" errors="{errors}" skipped="{skipped}"'
    )


def _attribute(text: str) -> str:
    return quoteattr(_legal(shorten(text, _MAX_TEXT_LENGTH)))


def _legal(text: str) -> str:
    return _ILLEGAL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
