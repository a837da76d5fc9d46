"""Why each metric moved, in the shape that `explain --json` prints. It holds all that is needed to show it again."""

from typing import Literal

from pydantic import BaseModel

from evalfleet_collector.stats import Interval

Cause = Literal["target", "judge", "data", "errors", "noise", "unclear"]
# target_or_judge: the change on answers that changed, where nothing shows whether the judge did too
Part = Literal["data", "errors", "judge", "target", "target_or_judge"]
Measure = Literal["mean", "pass_rate"]
# fixed: an unchanged check that calls no model; uncertain: no drift was found, but one that matters is not ruled out
JudgeFinding = Literal["fixed", "stable", "drifted", "uncertain", "unchecked"]


class SliceChange(BaseModel):
    """A slice that changed more than the rest. The figures are over the examples that both experiments have."""

    column: str
    value: str | None  # None: the examples in which the column is missing or empty
    examples: int
    delta: float  # within the slice
    rest: float  # outside it
    contribution: float  # to the metric's delta
    p_value: float  # corrected for the number of slices and metrics


class JudgeEvidence(BaseModel):
    """How the candidate's evaluator scores answers that the baseline's also scored."""

    finding: JudgeFinding
    drift: float | None = None  # the mean change in their scores
    ci95: Interval | None = None
    rejudged: int = 0  # examples whose baseline answers were judged again
    identical: int = 0  # and those whose answers did not change, and were judged afresh
    reused: int = 0  # and those whose verdicts were copied, which show nothing
    changed: list[str] = []  # the evaluator's settings that differ and bear on this figure, such as "criteria"
    thresholds: tuple[float, float] | None = None  # the baseline's and the candidate's, if they are among those
    calls_a_model: bool = True  # as far as is known

    @property
    def noun(self) -> str:
        return "judge" if self.calls_a_model else "evaluator"


class CommonestError(BaseModel):
    """Of the step whose number of errors changed most, on the side that has more of them."""

    step: str  # "target", "user", or the evaluator's key
    message: str
    is_alone: bool  # no other step's number changed


class MetricExplanation(BaseModel):
    cause: Cause
    measure: Measure  # the figure that is explained, as the two summaries give it
    higher_is_better: bool = True  # of that figure
    base: float | None = None
    candidate: float | None = None
    delta: float | None = None  # candidate minus base; None if a side has no score
    ci95: Interval | None = None  # of delta
    parts: dict[Part, float] = {}  # they add up to delta
    parts_ci95: dict[Part, Interval] = {}  # of those that are not empty
    supported: list[Part] = []  # the parts that are beyond chance, the largest first
    data: dict[Literal["added", "removed", "edited"], float] = {}  # they add up to the part `data`
    errored: dict[Literal["base", "candidate"], int] = {}  # items
    error: CommonestError | None = None
    absent: dict[Literal["base", "candidate"], int] = {}  # items that did not error, and have no result for it
    judge: JudgeEvidence
    slices: list[SliceChange] = []  # the worst first

    def leading_slice(self) -> SliceChange | None:
        """Returns the clearest of those that got worse or, if none did, of all."""
        worse = [each for each in self.slices if (each.delta < 0) == self.higher_is_better]
        return min(worse or self.slices, key=lambda each: each.p_value, default=None)

    def clears_judge_by_rejudging(self) -> bool:
        """Whether the target is blamed because of how a model scores old answers now."""
        is_blamed = self.cause == "target" or "target" in self.supported
        return is_blamed and self.judge.calls_a_model and self.judge.rejudged > 0

    def lost_results(self) -> bool:
        """Whether the part `errors` is mostly of items that a function chose not to score, which is no error."""
        errors, absences = (abs(c.get("candidate", 0) - c.get("base", 0)) for c in (self.errored, self.absent))
        return absences > errors or not any(self.errored.values())


class ExampleCounts(BaseModel):
    shared: int = 0
    added: int = 0
    removed: int = 0
    edited: int = 0  # of the shared ones


class Change(BaseModel):
    """Something besides the scores that differs between the two."""

    what: str  # such as "commit", "target.prompt" or "tone.criteria"
    base: str | None = None
    candidate: str | None = None
    diff: list[str] = []  # of a long text: the lines that differ, each after "-" or "+"


class Rejudging(BaseModel):
    answers: int  # that were drawn
    scored: int  # of those, without an error
    cost: float | None  # None where any call's cost is unknown
    stopped: bool = False  # before the end
    delay: float | None = None  # in seconds since the run was completed; None if it was done as part of the run


class Explanation(BaseModel):
    id: str
    baseline: str
    headline: str = ""  # a slice or an option stands in backticks
    metrics: dict[str, MetricExplanation] = {}  # the one that matters most comes first
    unexplained: dict[str, str] = {}  # by key, why a metric's change cannot be split
    examples: ExampleCounts = ExampleCounts()
    changes: list[Change] = []
    rejudged: Rejudging | None = None
    needs_python: bool = False  # an evaluator is a script's own function, which no command can run again
    warnings: list[str] = []
