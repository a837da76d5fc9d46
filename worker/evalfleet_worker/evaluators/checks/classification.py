"""Whether an answer is the right one of a set of classes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, Field

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.classes import MAX_CLASSES, MAX_LABEL_LENGTH, class_of
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.metrics import CorpusSpec, Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.evaluators.normalization import normalize, references_of, visible_part
from evalfleet_worker.llm.client import ModelClient

Label = Annotated[
    str,
    Field(min_length=1, max_length=MAX_LABEL_LENGTH),
    BeforeValidator(
        lambda value: as_text(value) if isinstance(value, int | float) else value,
        json_schema_input_type=str | float | bool,
    ),
]


def spelling(text: str) -> str:
    """Returns the label as it is stored and shown."""
    return " ".join(normalize(visible_part(text)).split())


class Classification(BuiltIn):
    """The answer is the reference's class. Also gives macro-F1, each class's figures and a confusion table."""

    name = "classification"
    requires_contexts = ("reference",)
    scores_blank_answers = True  # they lower their classes' recall

    classes: Annotated[list[Label], Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    """All the classes. Any other answer is then only a miss. Default: the labels in the references and the answers."""
    ignore_case: bool = True
    """Take upper and lower case as equal."""

    def resolve_options(self) -> None:
        if self.threshold is not None:
            raise ValueError("passes or fails each item, so it takes no threshold. Gate macro-F1 with `corpus: true`")
        for label in self.classes or ():
            if (first := self._listed[self.class_of(label)]) != spelling(label):
                raise ValueError(f"its classes {label!r} and {first!r} are spellings of one label")
        if self.classes:
            self.classes = sorted(self.classes)  # so that their order is no difference between experiments

    @cached_property
    def _listed(self) -> dict[str, str]:
        return {self.class_of(label): spelling(label) for label in self.classes or ()}

    def metrics(self) -> list[MetricInfo]:
        options = {"ignore_case": self.ignore_case, "listed": bool(self.classes)}
        corpus = CorpusSpec(metric="macro_f1", options=options)
        return [MetricInfo(key=self.key, kind="boolean", low=0, high=1, corpus=corpus)]

    def class_of(self, text: str) -> str:
        return class_of(spelling(text), self.ignore_case)

    def label_in(self, references: Sequence[str]) -> str:
        """Returns the one label that a row's references give. Raises StepError."""
        if any(len(text.strip()) > MAX_LABEL_LENGTH for text in references):
            raise StepError(f"the reference is over {MAX_LABEL_LENGTH} characters long, so it is no class label")
        label, keys = spelling(references[0]), set(map(self.class_of, references))
        if len(keys) == 1 and (listed := self._listed.get(keys.pop())):
            return listed
        if len(keys) > 1 or isinstance(parse_cell(label), list):
            raise StepError("the reference is a list of labels, and classification takes one class for each row")
        if self.classes:
            raise StepError(f"the reference {shorten(label, 60)!r} is not one of the `classes`")
        return label

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        reference = self.label_in(references_of(case))
        answer = "" if self.is_blank(case) else self._label_of(case.response)
        is_right = bool(answer) and self.class_of(answer or "") == self.class_of(reference)
        if is_right:
            reason = f"It is {reference!r}."
        elif answer:
            reason = f"It is {answer!r}, and should be {reference!r}."
        elif answer is None:
            reason = f"The answer is no class. It should be {reference!r}."
        else:
            reason = "The target refused to answer." if case.answer.refusal else "The answer is empty."
        return [Measurement(key=self.key, value=is_right, reason=reason, statistics=[reference, answer])]

    def _label_of(self, response: str) -> str | None:
        """Returns None for an answer that can be no class."""
        if len(label := spelling(response)) > 2 * MAX_LABEL_LENGTH:  # which leaves room for quotes
            return None
        listed = parse_cell(label)  # scikit-learn's `predict` gives a list, even for one row
        if isinstance(listed, list) and len(listed) == 1 and self.class_of(label) not in self._listed:
            label = spelling(as_text(listed[0]))
        if not label or not self.classes:
            return label
        return self._listed.get(self.class_of(label))
