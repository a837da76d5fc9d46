"""A judge with the user's own criteria."""

import json
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from evalfleet_shared import templates
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.values import Template
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.informed import InformedJudge
from evalfleet_worker.evaluators.judges.verdicts import TEXT, YES_OR_NO, ReplyFormat, label, number, whole_number

_ROW_NAMES = {"inputs", "outputs", "metadata", "query"}
_FIVE_LEVELS = {
    "1": "It does not meet the criteria at all.",
    "2": "It meets a small part of them.",
    "3": "It meets them in part, with a gap that matters.",
    "4": "It meets them, with a minor lapse.",
    "5": "It meets them in full.",
}


class Rubric(InformedJudge):
    """Your own criteria, scored on a scale, as yes or no, or with labels."""

    name = "rubric"

    criteria: Annotated[Template, Field(min_length=1)]
    """What to look for. A template, which can name contexts and columns."""
    scale: tuple[float, float] | Literal["boolean"] = (1, 5)
    """[LOW, HIGH], or boolean for yes or no."""
    levels: dict[str, str] = {}
    """What scores on the scale mean, by score."""
    labels: dict[str, str] | list[str] | None = None
    """Categories to choose from, in place of a scale: a list, or each with its meaning."""
    passing: list[str] | None = None
    """The labels that pass."""
    higher_is_better: bool = True
    """False where the criteria describe a fault."""

    @field_validator("scale", mode="before")
    @classmethod
    def _is_a_scale(cls, scale: Any) -> Any:
        is_pair = isinstance(scale, list | tuple) and [type(end) in (int, float) for end in scale] == [True, True]
        if scale != "boolean" and not (is_pair and -1e9 <= scale[0] < scale[1] <= 1e9):
            raise ValueError("should be [LOW, HIGH], with the lower number first, or boolean")
        return scale

    @field_validator("labels", "passing", mode="before")
    @classmethod
    def _are_names(cls, labels: Any) -> Any:
        if labels is not None and not isinstance(labels, list | tuple | dict):
            raise ValueError("should be a list of labels")
        if any(isinstance(each, bool) for each in labels or ()):
            raise ValueError("should be text. Put yes, no, true and false in quotes, or use `scale: boolean`")
        return labels

    def resolve_options(self) -> None:
        if not self.criteria.strip():
            raise ValueError("its criteria are blank")
        if "response" in self._variables:
            raise ValueError("its criteria name the response. The judge is always shown it, apart from instructions")
        if self.labels is not None:
            self._check_labels(list(self.labels))
        elif self.passing is not None:
            raise ValueError("takes `passing` only with `labels`")
        elif off_scale := [score for score in self.levels if not self._is_on_scale(score)]:
            raise ValueError(f"its level {off_scale[0]} is not a number on its scale")
        if "threshold" not in self.model_fields_set and not self._has_default_scale:
            self.threshold = None

    def _check_labels(self, labels: list[str]) -> None:
        if len(labels) < 2 or len({each.strip().casefold() for each in labels} - {""}) < len(labels):
            raise ValueError("needs two or more labels, all different")
        if self.scale != (1, 5) or self.levels or ("threshold" in self.model_fields_set and self.threshold is not None):
            raise ValueError("takes no scale, levels or threshold with `labels`. Name those that pass under `passing`")
        if unknown := [each for each in self.passing or () if each not in labels]:
            raise ValueError(f"{unknown[0]!r} is under `passing`, but is not one of its labels")

    def _is_on_scale(self, score: str) -> bool:
        try:
            return self.scale != "boolean" and self.scale[0] <= float(score) <= self.scale[1]
        except ValueError:
            return False

    @property
    def _has_default_scale(self) -> bool:
        """Only the built-in judges' scale has their threshold and ratings."""
        return self.labels is None and self.scale == (1, 5) and self.higher_is_better

    @cached_property
    def _variables(self) -> set[str]:
        return templates.variables(self.criteria)

    @cached_property
    def _reply_format(self) -> ReplyFormat:
        if self.labels is not None:
            score = label(self.labels)
        elif self.scale == "boolean":
            score = YES_OR_NO
        else:
            low, high = map(float, self.scale)
            is_stepped = low.is_integer() and high.is_integer() and high - low > 1
            score = whole_number(int(low), int(high)) if is_stepped else number(low, high)
        return ReplyFormat({"reasoning": TEXT, "score": score})

    @cached_property
    def _scoring(self) -> str:
        if isinstance(self.labels, dict):
            meanings = {json.dumps(name, ensure_ascii=False): meaning for name, meaning in self.labels.items()}
        elif self.labels is not None:
            return "The score is the label that fits best."
        elif self.scale == "boolean":
            meanings = {"true": "It meets the criteria, or the answer to their question is yes.", "false": "Otherwise."}
        elif self.levels or self.scale == (1, 5):
            meanings = self.levels or _FIVE_LEVELS
        else:
            low, high = self.scale
            meanings = {f"{low:g}": _FIVE_LEVELS["1"], f"{high:g}": _FIVE_LEVELS["5"], "In between": "In proportion."}
        return "\n".join(f"{score}: {meaning}" for score, meaning in meanings.items())

    def reply_format(self) -> ReplyFormat:
        return self._reply_format

    def scale_of(self, key: str) -> MetricInfo:
        if self.labels is not None:
            return MetricInfo(key=key, kind="label", passing_labels=self.passing)
        info = MetricInfo(key=key, kind="boolean", higher_is_better=self.higher_is_better, low=0, high=1)
        if self.scale != "boolean":
            info.kind, info.threshold = "number", self.threshold
            info.bands = "judge" if self._has_default_scale else None
            info.low, info.high = self.scale
        return info

    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().needs(), *sorted(self._variables - _ROW_NAMES)]))

    def shown(self) -> list[str]:
        return [name for name in super().shown() if name not in self._variables]

    def instructions(self, case: Case) -> str:
        criteria = self.criteria
        if "{" in criteria:
            values = case.example.row_values() | case.contexts.to_dict() | {"query": case.query}
            values["reference"] = "\n".join(case.contexts.reference or ())
            try:
                criteria = templates.render(criteria, values)
            except templates.TemplateError as error:
                raise StepError(f"in the criteria, {error}") from None
        return f"Judge the response by these criteria alone:\n{criteria.strip()}\nThe scores:\n{self._scoring}"
