"""Targets that call nothing, since their answers already exist: in the dataset, or in other experiments."""

import re
from collections.abc import Iterator

from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer, Figure
from evalfleet_shared.records.conversation import Message, answer_in, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.entries import CALL_KEYS
from evalfleet_shared.records.formats.envelopes import literal_in
from evalfleet_shared.spec.experiment import ExperimentSpec, TargetSpec
from evalfleet_shared.spec.plan import RecordedAnswers
from evalfleet_shared.templates import strings_in
from evalfleet_worker.case import calls_beside, with_understood_query
from evalfleet_worker.errors import StepError
from evalfleet_worker.targets.base import ConfiguredTarget, Target
from evalfleet_worker.targets.outputs import answer_from, failed_answer, with_query


class ColumnTarget(ConfiguredTarget):
    """A blank cell is an empty answer. A row without the column has no answer, which is an error."""

    def __init__(self, target: TargetSpec, spec: ExperimentSpec) -> None:
        super().__init__(target, spec)
        self.column = target.column
        bound = _words_in_sources(spec)
        self._call_columns = [name for name in CALL_KEYS if name not in bound]  # a context's column holds no answer

    def answer_source(self) -> RecordedAnswers:
        return RecordedAnswers(column=self.column)

    def why_unknown(self, figure: Figure) -> str:
        return f"the answers are recorded in the column {self.column!r}, so no target is called"

    def problems(self) -> Iterator[Problem]:
        if self.spec.user:
            fix = "Remove `user`, or name a model, a function or an HTTP service as the target."
            yield Problem("cannot talk with recorded answers.", fix, key=("user",))

    def known_answer(self, example: Example) -> Answer:
        try:
            if (value := example.recorded) is None:
                raise StepError(f"this row has no recorded answer in {self.column!r}")
            example = with_understood_query(example)
            if isinstance(value, str):
                value = _in_cell(value)
            answer = answer_from(value, self.target, self.spec.split, example)
            if not answer.messages and (calls := self._calls_in_row(example)):
                answer.messages = [*calls, Message.of("assistant", answer.response)] if answer.response else calls
            return with_query(answer, self.spec)
        except StepError as error:
            return failed_answer(error)

    def _calls_in_row(self, example: Example) -> list[Message]:
        """Returns the calls that a column beside the answer's holds, as DeepEval's `tools_called` does."""
        try:
            return calls_beside({name: example.inputs.get(name) for name in self._call_columns})
        except StepError:  # only the evaluators that score calls are errored, and they name the column
            return []


def _words_in_sources(spec: ExperimentSpec) -> set[str]:
    """Returns every name that a context's path or template may read from the inputs."""
    entries = [entry for entry in spec.evaluators if isinstance(entry, dict)]
    own = [options.get("contexts") for entry in entries for options in entry.values() if isinstance(options, dict)]
    texts = strings_in([spec.model_dump(include={"contexts"}), own])
    return {word for text in texts for word in re.findall(r"(?<!outputs\.)\b\w+", text)}


def _in_cell(text: str) -> object:
    """Returns the conversation or the whole reply that a text holds, or else the text."""
    if messages := answer_in(text):
        return whole if isinstance(whole := literal_in(text), dict) else to_chat_format(messages)
    return text


class StoredTarget(Target):
    """The driver copies the parent's answers before it sends any item, so a worker is never asked for one."""


class PairedTarget(Target):
    """Its outputs are the responses of the compared experiments, which is what exports and reports show."""

    def known_answer(self, example: Example) -> Answer:
        assert example.pair is not None
        responses = example.pair.responses()
        return Answer(outputs=responses, response=as_text(responses["candidate"]))
