"""The check that compares an answer with its reference as JSON values, whole and field by field."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, NoReturn

from pydantic import Field

from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text, encodable, parse_literal, shorten
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.evaluators.checks.json_comparison import MISSING, first_difference, is_field, nodes_of, value_of
from evalfleet_worker.evaluators.checks.json_text import RepeatedKey
from evalfleet_worker.llm.client import ModelClient

MAX_FIELDS = 50  # that have a metric of their own
_NAME_THEM = "List those that should have a metric, as in `fields: [name, address.city]`."
_EQUAL = "It equals the reference."


class JsonMatch(BuiltIn):
    """The answer is JSON with the same value as the reference."""

    name = "json_match"
    requires_contexts = ("reference",)
    scores_blank_answers = True  # which are wrong only in the fields that their reference has

    threshold: float | None = None
    """The share of right fields at which an item passes that metric."""
    fields: bool | Annotated[list[str], Field(max_length=MAX_FIELDS)] = False
    """Also give the share of the fields that are right, and a metric for each field, or for each of these paths."""
    found_fields: dict[str, Literal["always", "sometimes"]] | None = None
    """Whether the references have each field always or sometimes. It is set from the dataset."""

    def resolve_options(self) -> None:
        if self.threshold is not None and self.fields is False:
            raise ValueError("its threshold is for the share of the fields, which needs `fields: true`")

    def metrics(self) -> list[MetricInfo]:
        infos = [MetricInfo(key=self.key, kind="boolean", low=0, high=1)]
        if self.fields is not False:
            infos.append(MetricInfo(key=f"{self.key}_fields", threshold=self.threshold, low=0, high=1, bands="unit"))
        # A pass rate is over all the items, so a field that only some of them have gives a mean alone.
        return infos + [
            MetricInfo(key=f"{self.key}_{path}", kind="boolean" if found == "always" else "number", low=0, high=1)
            for path, found in (self.found_fields or {}).items()
        ]

    def awaits_metrics(self) -> bool:
        return self.fields is not False and self.found_fields is None

    def fit(self, references: Iterable[str]) -> None:
        if self.fields is False:
            self.found_fields = None
            return
        paths, counts = dict.fromkeys([] if self.fields is True else self.fields), Counter[str]()
        for reference in () if self.extract and self.extract.reference else references:
            with suppress(StepError):  # its row is errored when it is scored
                nodes = dict(nodes_of(_reference_value(reference)))
                if self.fields is True:
                    paths |= {path: None for path, value in nodes.items() if path and is_field(value)}
                counts.update(path for path in nodes if path in paths or len(counts) < 100 * MAX_FIELDS)
            if len(paths) > MAX_FIELDS:
                self._refuse(f"the references have more than {MAX_FIELDS} fields.", _NAME_THEM)
        total = counts.pop("", 0)
        if self.fields is True and not paths:
            fix = (
                f"If they are fetched or extracted during the run: {_NAME_THEM.lower()}"
                if not total
                else "Leave `fields` out."
            )
            self._refuse("no reference in the dataset is a JSON object with fields.", fix)
        for path in (path for path in paths if total and not counts[path]):
            self._refuse(f"no reference has the field {path!r}.", suggest(path, counts))
        self.found_fields = {path: "always" if 0 < counts[path] == total else "sometimes" for path in paths}

    def _refuse(self, what: str, fix: str) -> NoReturn:
        raise Refused(Problem(what, fix, key=("evaluators", self.key, "fields")))

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        references = [*map(_reference_value, case.contexts.reference or ())]
        answer, fault = self._answer_value(case, references)
        if isinstance(answer, list) and references[1:] and not any(isinstance(each, list) for each in references):
            raise StepError("the answer is a list, but the reference's list is read as several accepted answers")
        compared = [self._compare(answer, reference, fault) for reference in references]
        return max(compared, key=lambda measurements: [each.value for each in measurements[:2]])

    def _answer_value(self, case: Case, references: list[Any]) -> tuple[Any, str | None]:
        """Returns the answer's value, or else MISSING and the reason."""
        if case.answer.refusal:
            return MISSING, "The target refused to answer."
        is_extracted = self.extract and self.extract.response
        text = case.response if is_extracted else _whole_answer(case, references)
        if not text.strip():
            return MISSING, "The answer is empty."
        try:
            return value_of(text), None
        except RepeatedKey as error:
            return MISSING, shorten(encodable(f"It gives the key {error.args[0]!r} two values."))
        except ValueError as error:
            cause = "it has a code fence, which `extract` can leave out" if "```" in text else error
            return MISSING, f"It is not JSON: {cause}."

    def _compare(self, answer: Any, reference: Any, fault: str | None) -> list[Measurement]:
        difference = fault or first_difference(answer, reference)
        measurements = [Measurement(key=self.key, value=not difference, reason=difference or _EQUAL)]
        if self.fields is False:
            return measurements
        given, expected = dict(nodes_of(answer)), dict(nodes_of(reference))
        fields = dict.fromkeys(path for side in (expected, given) for path, value in side.items() if is_field(value))
        if len(fields) > 1:  # the whole is a field only where neither side has another
            fields.pop("", None)

        def difference_at(path: str) -> str | None:
            return fault or first_difference(given.get(path, MISSING), expected.get(path, MISSING), path)

        wrong = [path or "$" for path in fields if difference_at(path)]
        reason = fault or (shorten(f"Wrong, missing or extra: {', '.join(wrong)}.") if wrong else _EQUAL)
        share = (len(fields) - len(wrong)) / len(fields)
        measurements.append(Measurement(key=f"{self.key}_fields", value=share, reason=reason))
        for path, found in (self.found_fields or {}).items():
            if path in given or path in expected:
                difference = difference_at(path)
                value = not difference if found == "always" else int(not difference)
                measurements.append(Measurement(key=f"{self.key}_{path}", value=value, reason=difference or _EQUAL))
        return measurements


def _reference_value(text: str) -> Any:
    """A cell may hold it as Python prints it, which is how pandas saves one."""
    try:
        try:
            return value_of(text)
        except ValueError:
            return value_of(json.dumps(parse_literal(text.strip().removeprefix("\ufeff"))))
    except RepeatedKey:
        raise StepError("the reference gives one key two values") from None
    except ValueError:
        is_meant = text.lstrip().startswith(("{", "["))
        fix = "check its quotes, commas and brackets" if is_meant else "to compare plain texts, use exact_match"
        raise StepError(f"the reference is not JSON; {fix}") from None


def _whole_answer(case: Case, references: list[Any]) -> str:
    """Returns the target's object, where one of its fields was taken for the answer, as a lone one always is."""
    outputs, keys = case.answer.outputs, {key for each in references if isinstance(each, dict) for key in each}
    if outputs.keys() - {"tool_calls"} == {"output"} or keys.isdisjoint(outputs):  # any text is under `output`
        return case.response
    with suppress(ValueError, RepeatedKey):
        if isinstance(inner := value_of(case.response), dict) and len(keys & inner.keys()) >= len(keys & set(outputs)):
            return case.response
    return as_text(outputs)
