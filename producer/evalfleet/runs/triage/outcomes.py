"""What a report shows about the steps and the endpoints that it used."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evalfleet_shared.fleet.messages import TARGET_FAILED, Endpoint, Report
from evalfleet_shared.records.simulation import USER_FAILED

_PARTICULARS = re.compile(r"[-\w]*\d[-\w]*")  # numbers, and the ids of requests


class Outcome(NamedTuple):
    step: str | None  # an evaluator's key, or None for the target
    error: str | None
    is_scored: bool = False  # the error is a tool's, and the answer stands unless the worker is at fault


def outcomes_of(report: Report) -> Iterator[Outcome]:
    """A step that had no answer to score shows nothing. One whose call was refused has failed, whatever it gave."""
    refusal = report.rejection.cause if report.rejection else None
    if (answer := report.answer) is not None:
        of_tool = next((f"the tool {call.name}: {call.error}" for call in answer.calls if call.tool_failed), None)
        error = answer.error or refusal
        yield Outcome(None, error or of_tool, is_scored=bool(of_tool and not error))
    for scores in report.scores:
        error = next((metric.error or "it failed" for metric in scores.metrics if metric.outcome == "errored"), None)
        if error not in (TARGET_FAILED, USER_FAILED):
            yield Outcome(scores.step, error or refusal)


def form_of(error: str) -> str:
    """Returns what errors that are alike have in common."""
    return _PARTICULARS.sub("", error)


def endpoints_reached(report: Report) -> set[Endpoint]:
    return {Endpoint(spend.role, spend.model) for spend in report.spend if spend.calls}
