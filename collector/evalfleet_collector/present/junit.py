"""Lays a report out as JUnit XML: one suite for the verdict and its rules, and one for the items."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TextIO
from xml.sax.saxutils import escape, quoteattr

from evalfleet_collector.present import transcripts
from evalfleet_collector.present.documents.report import Report
from evalfleet_collector.present.model import Verdict
from evalfleet_collector.present.text import plain
from evalfleet_collector.store.rows import ItemRow, all_rows
from evalfleet_collector.store.texts import query_of
from evalfleet_shared.json_values import shorten

Result = Literal["passed", "failure", "error", "skipped"]

_MAX_TEXT_LENGTH = 2000
_RESULTS: dict[str, Result] = {"pass": "passed", "fail": "failure", "inconclusive": "error", "skipped": "skipped"}
# XML 1.0 cannot hold most of these, even as references; the rest are a terminal's control codes.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass
class _Case:
    name: str
    result: Result = "passed"
    message: str = ""
    details: str = ""
    seconds: float = 0


def write(report: Report, out: TextIO) -> None:
    experiment, verdict = report.experiment, report.document.verdict
    suites = {
        "gate": _gate_cases(verdict) if verdict else (),
        "items": (_item_case(row, experiment.repetitions > 1) for row in all_rows(report.db, experiment)),
    }
    started = datetime.fromtimestamp(experiment.started_at or experiment.created_at, UTC)
    # The counts come before the cases, and must match them even if the experiment is still running.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as body:
        totals = Counter[str]()
        for suite, cases in suites.items():
            totals += _write_suite(body, f"{experiment.name}.{suite}", cases, started)
        out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites{_totals(experiment.id, totals)}>\n')
        body.seek(0)
        shutil.copyfileobj(body, out)
    out.write("</testsuites>\n")


def _write_suite(out: TextIO, name: str, cases: Iterable[_Case], started: datetime) -> Counter[str]:
    counts, seconds, classname = Counter[str](), 0.0, _attribute(name)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as body:
        for case in cases:
            counts[case.result] += 1
            seconds += case.seconds
            body.write(f'    <testcase classname={classname} name={_attribute(case.name)} time="{case.seconds:.3f}"')
            if case.result == "passed":
                body.write("/>\n")
            else:
                tag, details = case.result, escape(_sanitize(case.details))
                body.write(f"><{tag} message={_attribute(case.message)}>{details}</{tag}></testcase>\n")
        out.write(
            f'  <testsuite{_totals(name, counts)} time="{seconds:.3f}" timestamp="{started:%Y-%m-%dT%H:%M:%S}">\n'
        )
        body.seek(0)
        shutil.copyfileobj(body, out)
    out.write("  </testsuite>\n")
    return counts


def _gate_cases(verdict: Verdict) -> Iterator[_Case]:
    message, *details = map(plain, [*verdict.problems, *verdict.causes] or [""])
    yield _Case("finished within max_errors", "error" if message else "passed", message, "\n".join(details))
    for rule in verdict.rules:
        details = [rule.message, *map(plain, rule.offenders)]
        if verdict.lead and rule.verdict in ("fail", "inconclusive"):
            details.insert(0, plain(verdict.lead))
        yield _Case(plain(rule.title), _RESULTS[rule.verdict], rule.message, "\n".join(details))
    if verdict.warnings:  # of JUnit's results, only this one is amber and does not fail a build
        yield _Case("warnings", "skipped", verdict.warnings[0], "\n".join(verdict.warnings))


def _item_case(row: ItemRow, repeated: bool) -> _Case:
    answer = row.answer
    case = _Case(f"{row.example.id} [{row.repetition}]" if repeated else row.example.id)
    if answer is None or not row.done:
        case.result, case.message = "skipped", "It has not been run to its end."
        return case
    case.seconds = answer.latency or 0
    failures = transcripts.failures(row)
    texts = [("query", query_of(row)), ("answer", answer.response), ("traceback", answer.traceback)]
    if answer.error:
        case.result, case.message = "error", f"The target failed: {answer.error}"
    elif failures:
        case.result = "failure" if failures[0].outcome == "failed" else "error"
        case.message = "; ".join(map(transcripts.finding, failures))
        texts += [(metric.key, metric.reason) for metric in failures]
    case.details = "\n".join(f"{name}: {shorten(text, _MAX_TEXT_LENGTH)}" for name, text in texts if text)
    return case


def _totals(name: str, counts: Counter[str]) -> str:
    failures, errors, skipped = counts["failure"], counts["error"], counts["skipped"]
    return (
        f' name={_attribute(name)} tests="{counts.total()}" failures="{failures}" errors="{errors}" skipped="{skipped}"'
    )


def _attribute(text: str) -> str:
    return quoteattr(_sanitize(shorten(text, _MAX_TEXT_LENGTH)))


def _sanitize(text: str) -> str:
    return _ILLEGAL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
