"""Warns of a tool that mostly fails, and of an agent whose calls are never seen. Neither errors an item."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from evalfleet_collector.analysis.summary.causes import form_of
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.conversation import tool_calls_in

_SHARE = 0.5


def tool_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    target = experiment.plan.spec.target
    if not (target and target.tools):
        yield from _about_absent_calls(db, experiment)
        return
    calls, errors = Counter[str](), defaultdict[str, Counter[int]](Counter)
    firsts: dict[tuple[str, int], str] = {}
    for answer in map(Answer.model_validate_json, scans.answer_documents(db, experiment)):
        for call in (call for call in answer.calls if call.kind == "tool"):
            if call.approval and not call.approval.approved:  # it never ran, and would dilute the share that failed
                continue
            calls[call.name] += 1
            if call.tool_failed:
                errors[call.name][form := hash(form_of(call.error or ""))] += 1
                firsts.setdefault((call.name, form), _failure(call))
    for name, causes in errors.items():
        if causes.total() >= _SHARE * calls[name]:
            [(form, _)] = causes.most_common(1)
            yield (
                f"The tool {name} failed in {causes.total():,} of {counted(calls[name], 'call')}, and the answers are"
                f" scored all the same. The commonest error is {firsts[name, form]}"
            )


def _about_absent_calls(db: Database, experiment: Experiment) -> Iterator[str]:
    """An agent that returns only its text passes every check that forbids a call."""
    keys = [step.key for step in experiment.plan.steps if step.evaluator == "trajectory"]
    if not keys or experiment.plan.spec.target_model:
        return
    answered = False
    for answer in map(Answer.model_validate_json, scans.answer_documents(db, experiment)):
        if tool_calls_in([*answer.history, *answer.messages]):
            return
        answered = answered or not answer.error
    if answered:
        yield f"No answer has a tool call for {keys[0]} to check. If the agent calls tools, give its messages too."


def _failure(call: ChildCall) -> str:
    place = f", at {call.frame}" if call.frame else ""
    return f"{shorten(call.error or '', 200).rstrip('.')}{place}. {call.hint or ''}".strip()
