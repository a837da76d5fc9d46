"""What a metric is, and how a measured value becomes an outcome."""

from bisect import bisect_left
from typing import Any, Literal

from pydantic import BaseModel, Field

from evalfleet_shared.records.frames import Frame

Outcome = Literal["passed", "failed", "scored", "errored"]
Value = bool | int | float | str | None

_WORST_FIRST = ("unacceptable", "poor", "average", "good", "exceptional")
_RATING_BANDS = {  # the upper end of each band but the last
    "judge": ((1, 2, 3, 4), _WORST_FIRST),
    "unit": ((0.2, 0.4, 0.6, 0.8), _WORST_FIRST),
    "harm": ((1, 2, 3, 5), _WORST_FIRST[::-1]),
}


class CorpusSpec(BaseModel):
    """A kind of corpus score and its arguments. Two scores are comparable if these are equal."""

    metric: Literal["bleu", "chrf", "macro_f1"]
    options: dict[str, Any] = Field(default_factory=dict)


class MetricInfo(BaseModel):
    key: str
    kind: Literal["number", "boolean", "label", "unknown"] = "number"  # unknown: a user's function decides
    higher_is_better: bool = True
    threshold: float | None = None
    low: float | None = None
    high: float | None = None
    bands: Literal["judge", "unit", "harm"] | None = None
    passing_labels: list[str] | None = None
    corpus: CorpusSpec | None = None
    errors_hide_worst: bool = False  # an errored item may be far worse than any scored one, as a timeout's latency is

    @property
    def worst(self) -> Value:
        """The worst value is None on a scale that has no end."""
        if self.kind == "boolean":
            return not self.higher_is_better
        return self.low if self.higher_is_better else self.high

    @property
    def can_pass(self) -> bool:
        return self.kind in ("boolean", "unknown") or self.threshold is not None or self.passing_labels is not None

    def outcome(self, value: Value) -> Outcome:
        if isinstance(value, bool):
            return "passed" if value == self.higher_is_better else "failed"
        if isinstance(value, str) and self.passing_labels is not None:
            return "passed" if value in self.passing_labels else "failed"
        if isinstance(value, int | float) and self.threshold is not None:
            passed = value >= self.threshold if self.higher_is_better else value <= self.threshold
            return "passed" if passed else "failed"
        return "scored"

    def rating(self, value: Value) -> str | None:
        if isinstance(value, bool):
            return "exceptional" if value == self.higher_is_better else "unacceptable"
        if self.bands is None or not isinstance(value, int | float):
            return None
        ends, names = _RATING_BANDS[self.bands]
        return names[bisect_left(ends, value)]


class Diagnostic(BaseModel):
    severity: Literal["info", "warning", "error"]
    message: str


class Claim(BaseModel):
    """A statement that a judge checked against a source."""

    text: str
    supported: bool
    reason: str | None = None


class Measurement(BaseModel):
    """An evaluator's result, before any threshold is applied."""

    key: str
    value: Value = None
    reason: str | None = None
    error: str | None = None  # short and the same for the same cause, since summaries count errors by it
    passed: bool | None = None  # overrides the threshold
    diagnostics: list[Diagnostic] = Field(default_factory=list)  # factories: pydantic deep-copies a literal
    metadata: dict[str, Any] = Field(default_factory=dict)
    claims: list[Claim] | None = None  # those that the value is a share of
    statistics: list[int] | list[str | None] | None = None  # see `corpus` and `classes`
    frame: Frame | None = None  # where the user's code raised the error
    hint: str | None = None  # what to do about the error

    @property
    def traceback(self) -> str | None:
        """The traceback of the error is kept among the diagnostics."""
        notes = (note.message for note in self.diagnostics if self.error and note.severity == "info")
        return next((text for text in notes if '  File "' in text), None)


class MetricResult(Measurement):
    outcome: Outcome
    rating: str | None = None
    threshold: float | None = None
    higher_is_better: bool = True
    context: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def of(cls, measurement: Measurement, info: MetricInfo, context: dict[str, Any]) -> "MetricResult":
        fields = {name: getattr(measurement, name) for name in Measurement.model_fields}
        if measurement.error is not None:
            fields["value"], fields["reason"] = None, measurement.reason or measurement.error
            fields["diagnostics"] = [Diagnostic(severity="error", message=measurement.error), *measurement.diagnostics]
            fields["outcome"], fields["rating"] = "errored", "inconclusive"
        else:
            overridden = "passed" if measurement.passed else "failed"
            fields["outcome"] = info.outcome(measurement.value) if measurement.passed is None else overridden
            fields["rating"] = info.rating(measurement.value)
        return cls(**fields, threshold=info.threshold, higher_is_better=info.higher_is_better, context=context)


def shared_key_message(key: str, *evaluators: tuple[str, str | None]) -> str:
    """Each evaluator is given by its own key and, if it is a user's function, its "module:name"."""
    names = [f"the function {name} ({path})" if path else f"the evaluator {name}" for name, path in sorted(evaluators)]
    return (
        f"The key {key!r} belongs to both {' and '.join(names)}, and one metric cannot hold the values of two."
        " Return another key from one of them, and run the experiment again."
    )
