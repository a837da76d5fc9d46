"""Warns where what was scored as a target's answer seems to be something else."""

import re
from collections.abc import Callable, Iterator

from evalfleet_collector.analysis.summary.values import is_open
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import rows, scans
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import answer_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import literal_in
from evalfleet_shared.spec.plan import TAKE_ANY_ANSWER

_SAMPLE = 100  # of the answers that have each sign
_SOURCES = re.compile(r"(source|retrieved).?(documents|docs|nodes|chunks|contexts?)|sources|documents|chunks|contexts")
_PRINTED_OBJECT = re.compile(r"<[\w.<> ]{1,200} at 0x[0-9a-fA-F]+>")
_NAME_IT = "Name the answer's own path in `target.response`."


def _reported_error(answer: Answer) -> str | None:
    error = answer.outputs.get("error")
    if error and isinstance(error, str) and answer.response in ("", error, as_text(answer.outputs)):
        return "only an `error`, which is scored as an answer. Raise an exception, so that the item is errored."
    return None


def _printed_object(answer: Answer) -> str | None:
    if _PRINTED_OBJECT.fullmatch(answer.response):
        return "an object, whose name and address are scored as the answer. Return its text."
    return None


def _object_with_sources(answer: Answer) -> str | None:
    for value in (answer.outputs, *answer.outputs.values()):
        if isinstance(value, dict) and len(value) > 1 and answer.response == as_text(value):
            for key in filter(_SOURCES.fullmatch, value):
                return f"an object that is scored whole, with its {key!r}. {_NAME_IT}"
    return None


def _answer_with_sources(answer: Answer) -> str | None:
    match answer.outputs:
        case {"output": [str(), list() | dict()] as pair} if answer.response == as_text(pair):
            return f"a text and more beside it, and both are scored as the answer. {_NAME_IT}"
    return None


# Each sign is listed under a text that the stored JSON must hold, so that the store finds the candidates.
_Signs = dict[str, Callable[[Answer], str | None]]
_NO_ANSWER: _Signs = {'"error":"': _reported_error, " at 0x": _printed_object}
_MORE_THAN_THE_ANSWER: _Signs = {'{"response":"{': _object_with_sources, '{"response":"[': _answer_with_sources}


def answer_warnings(db: Database, experiment: Experiment) -> Iterator[str]:
    yield from _about_endings(db, experiment)
    yield from _about_signs(db, experiment)


def _about_endings(db: Database, experiment: Experiment) -> Iterator[str]:
    """A log of a whole conversation often ends with the user's goodbye, which is no failure of the agent."""
    answers = map(Answer.model_validate_json, scans.empty_answer_documents(db, experiment))
    conversations = (answer_in(answer.outputs.get("output", answer.outputs)) for answer in answers)
    speakers = ([message.role for message in messages or ()] for messages in conversations)
    if not (count := sum("assistant" in roles and roles[-1] == "user" for roles in speakers)):
        return
    what = f"In {counted(count, 'item')}, the answer is empty because the conversation ends with the user's message."
    if experiment.plan.spec.split == "per_turn":
        yield f"{what} Remove those messages, or per_turn scores each as a turn that got no reply."
    else:
        yield (
            f"{what} By default, the tool checks and goal_completion still score the earlier turns."
            " For other evaluators to see the replies in them, set `split: full`."
        )


def _about_signs(db: Database, experiment: Experiment) -> Iterator[str]:
    """Users' functions and `json_schema` may well mean to read a whole object."""
    built_ins = {step.evaluator for step in experiment.plan.steps if not is_open(step)} - {"json_schema"}
    if not built_ins or experiment.kind == "pairwise" or experiment.plan.spec.target_model:
        return
    signs = _NO_ANSWER | (_MORE_THAN_THE_ANSWER if built_ins.difference(TAKE_ANY_ANSWER) else {})
    for text, describe in signs.items():
        for item, answer in rows.answers_holding(db, experiment, text, _SAMPLE).items():
            if what := describe(answer):
                [example] = rows.examples_at(db, experiment, [item // experiment.repetitions])
                if not _expects_the_same_keys(example, answer):
                    yield f"For some examples, such as {example.id}, the target gives {what}"
                    break


def _expects_the_same_keys(example: Example, answer: Answer) -> bool:
    """Returns whether a reference is an object like the answer, which is then meant to be scored whole."""
    given, references = literal_in(answer.response), map(literal_in, example.contexts.get("reference") or ())
    return isinstance(given, dict) and any(
        isinstance(each, dict) and each.keys() == given.keys() for each in references
    )
