"""The `extract` option: scores a part of the answer against a part of the reference."""

from dataclasses import replace
from typing import Self

from pydantic import model_validator

from evalfleet_shared.spec.experiment import Section
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.patterns import Pattern, last_capture


class Extract(Section):
    """Patterns that pick the part to score: the first group of the last match."""

    response: Pattern | None = None
    """An answer with no match fails."""
    reference: Pattern | None = None
    """A row where no reference has a match is errored."""

    @model_validator(mode="after")
    def _has_a_pattern(self) -> Self:
        if not (self.response or self.reference):
            raise ValueError("needs a pattern under response or reference")
        return self

    def applied(self, case: Case, timeout: float) -> Case:
        """The response is empty if it has no match. Raises StepError or TimeoutError."""
        contexts, response = case.contexts, case.response
        if self.reference and contexts.reference:
            found = [last_capture(self.reference, text, timeout) for text in contexts.reference]
            if not (references := [text for text in found if text and text.strip()]):
                raise StepError("the reference has no match for extract.reference")
            contexts = contexts.model_copy(update={"reference": references})
        if self.response:
            response = last_capture(self.response, response, timeout) or ""
        return replace(case, response=response, contexts=contexts)
