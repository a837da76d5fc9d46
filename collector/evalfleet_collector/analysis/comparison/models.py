"""How one experiment differs from another, in the shape that `compare --json` prints."""

from typing import Literal

from pydantic import BaseModel

from evalfleet_collector.analysis.pairwise import PairwiseSummary
from evalfleet_collector.stats import Interval

Change = Literal["better", "worse", "unclear"]  # unclear: not significant once corrected
Part = Literal["dataset", "target", "judge", "evaluator", "contexts", "repetitions"]


class Difference(BaseModel):
    """A difference over the examples scored on both sides. The figures are None where there are no such examples."""

    base: float | None = None
    candidate: float | None = None
    delta: float | None = None  # candidate minus base
    ci95: Interval | None = None  # of delta, not corrected
    p_value: float | None = None  # corrected for the number of metrics
    change: Change = "unclear"


class Regression(BaseModel):
    """An example that got worse. Values are means over repetitions; texts are cut short."""

    example_id: str
    query: str
    base: float
    candidate: float
    base_item: int  # its best repetition, for `rows.rows_of`
    candidate_item: int  # its worst
    base_response: str
    candidate_response: str
    reason: str | None = None  # the evaluator's, for the candidate


class MetricComparison(Difference):
    measure: Literal["mean", "pass_rate"] = "mean"  # labels are compared by whether they pass
    higher_is_better: bool = True
    pairs: int = 0
    unpaired: int = 0  # examples in both experiments that one side or both did not score
    improved: int = 0
    regressed: int = 0
    corpus: Difference | None = None  # on sacrebleu's scale
    regressions: list[Regression] = []  # the worst first


class OneSided(BaseModel):
    """What only one of the two experiments has."""

    examples: int = 0
    example_ids: list[str] = []  # the first few
    metrics: list[str] = []


class SetupChange(BaseModel):
    """Something besides the scores that differs between the two."""

    part: Part
    what: str  # such as "target.prompt" or "tone.criteria"
    base: str | None = None
    candidate: str | None = None


class Comparison(BaseModel):
    base: str
    candidate: str
    examples: int = 0  # in both
    metrics: dict[str, MetricComparison] = {}
    only_in_base: OneSided = OneSided()
    only_in_candidate: OneSided = OneSided()
    differences: list[SetupChange] = []
    notes: list[str] = []  # warnings, such as an unfinished side or a metric that cannot be compared
    pairwise: PairwiseSummary | None = None  # with `--judge`


class Comparisons(BaseModel):
    comparisons: list[Comparison]  # one for each candidate
