"""What a report shows about the steps and the endpoints that it used."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evalfleet_shared.fleet.messages import TARGET_FAILED, Endpoint, Report

_PARTICULARS = re.compile(r"[-\w]*\d[-\w]*")  # numbers, and the ids of requests


class Outcome(NamedTuple):
    step: str | None  # an evaluator's key, or None for the target
    error: str | None


def outcomes_of(report: Report) -> Iterator[Outcome]:
    """A step that had no answer to score shows nothing. One whose call was refused has failed, whatever it gave."""
    refusal = report.rejection.cause if report.rejection else None
    if report.answer is not None:
        yield Outcome(None, report.answer.error or refusal)
    for scores in report.scores:
        error = next((metric.error or "it failed" for metric in scores.metrics if metric.outcome == "errored"), None)
        if error != TARGET_FAILED:
            yield Outcome(scores.step, error or refusal)


def form_of(error: str) -> str:
    """Returns what errors that are alike have in common."""
    return _PARTICULARS.sub("", error)


def endpoints_reached(report: Report) -> set[Endpoint]:
    return {Endpoint(spend.role, spend.model) for spend in report.spend if spend.calls}
