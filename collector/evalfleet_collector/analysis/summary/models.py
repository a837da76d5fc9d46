"""An experiment's aggregates and its gate's verdict, in the shape that `--json` prints."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, SerializerFunctionWrapHandler, computed_field, model_serializer

from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.formatting import apart, figure, percent, score
from evalfleet_collector.stats import Interval
from evalfleet_shared.records.corpora import CorpusScore
from evalfleet_shared.records.frames import Frame
from evalfleet_shared.records.stops import Status
from evalfleet_shared.records.workers import SickWorker
from evalfleet_shared.spec.experiment import exceeds_max_errors
from evalfleet_shared.spec.plan import Provenance

Verdict = Literal["pass", "fail", "inconclusive"]
Kind = Literal["number", "boolean", "label"]


class Preference(BaseModel):
    """One judge's view of a candidate against the base. A pair is the two answers to one item."""

    candidate: str
    wins: int = 0
    losses: int = 0
    ties: int = 0  # with those on which the two orders disagree
    errored: int = 0
    win_rate: float | None = None  # a tie counts as half; errored pairs are left out
    ci95: Interval | None = None
    clusters: int | None = None  # that the interval rests on; None where no two judged examples share one
    preferred: Literal["base", "candidate"] | None = None  # only if no outcome of the unjudged pairs could turn it
    consistency: float | None = None  # the share of the pairs shown to the judge on which both orders agree
    favoured_first: int = 0  # pairs on which the orders disagree, by the position that the judge leaned to
    favoured_second: int = 0
    unasked: int = 0  # settled without the judge: the answers are the same, or one is blank

    @property
    def judged(self) -> int:
        return self.wins + self.losses + self.ties


class PairwiseSummary(BaseModel):
    id: str  # of the experiment that holds the judgements
    base: str
    pairs: int
    left_out: int  # examples that some experiment lacks, or has not answered
    preferences: dict[str, Preference]  # by metric key


class ItemCounts(BaseModel):
    total: int
    done: int
    errored: int


class AnswerCounts(BaseModel):
    empty: int = 0
    refused: int = 0
    truncated: int = 0


class ClusterCounts(BaseModel):
    """The clusters that stand in for the examples in every interval and test."""

    column: str | None  # None where they are conversations, by default
    count: int
    effective: FiniteFloat  # the number of equal clusters that would tell as much
    smallest: int  # in examples
    largest: int
    are_tasks: bool  # a cluster's rows are the trials of `pass_at` and `pass_all`


class Corrected(BaseModel):
    """The share of all items that people would pass, from their labels on a random sample and the judge's verdicts."""

    pass_rate: float
    ci95: Interval
    labels: int  # in the sample


class MetricSummary(BaseModel):
    kind: Kind = "number"
    scored: int = 0
    errored: int = 0
    mean: float | None = None  # over what was scored
    ci95: Interval | None = None  # of the mean, with the example or the cluster as the unit
    clusters: int | None = None  # that the interval rests on; None where no two scored examples share one
    min: float | None = None
    max: float | None = None
    pass_rate: float | None = None  # over all items; None where the metric cannot pass
    corrected: Corrected | None = None  # None without a random sample of labels, and in a slice
    pass_at_k: float | None = None  # with repetitions: the share of examples that passed at least once
    pass_all_k: float | None = None  # and of those that passed every time
    pass_at: dict[str, float] | None = None  # by k, the chance that any of k trials of a task passes
    pass_all: dict[str, float] | None = None  # and that all of them do
    threshold: float | None = None
    higher_is_better: bool = True
    labels: dict[str, int] = {}  # the commonest, in that order
    corpus: CorpusScore | None = None


class SummaryMetric(BaseModel):
    """What a user's summary evaluator gave for the whole experiment."""

    value: Any = None
    reason: str | None = None
    error: str | None = None
    higher_is_better: bool = True
    evaluator: str | None = None  # the function's name; release 0.1.0 did not store it
    code_digest: str | None = None  # of the modules that the experiment's summary evaluators reach


class JudgeCounts(BaseModel):
    """Where the scores of an evaluator that calls a model came from."""

    models: dict[str, int] = {}  # items, by the model that really answered
    reused: int = 0  # items whose result was copied from an earlier experiment


class Latency(BaseModel):
    """The latency of the target's answers, in seconds, without time spent waiting for quota."""

    p50: float
    p90: float
    p95: float
    p99: float
    max: float


class _Spend(BaseModel):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0  # None where any call's cost is unknown


class RoleUsage(_Spend):
    models: dict[str, int] = {}  # calls, by model


class Usage(_Spend):
    target: RoleUsage = RoleUsage()
    user: RoleUsage = RoleUsage()  # a simulated one
    judges: RoleUsage = RoleUsage()
    uncounted: list[str] = []  # the user's functions that made calls of their own, whose cost is unknown


class ErrorCount(BaseModel):
    step: str  # "target", "user", or an evaluator's key
    cause: str  # the first item's; those of the others differ at most by ids and numbers
    count: int
    example_id: str | None = None  # of that item
    messages_differ: bool = False
    frame: Frame | None = None
    hint: str | None = None

    @property
    def leads(self) -> list[str]:
        """What is known of where the error was raised, and of what to do about it."""
        return [lead for lead in (self.frame and f"at {self.frame}", self.hint) if lead]

    def __str__(self) -> str:
        located = f"{self.cause}, at {self.frame}" if self.frame else self.cause
        return f"{located.removesuffix('.')}. {self.hint}" if self.hint else located


class Offender(BaseModel):
    """An item that counts against a rule."""

    item: int
    example_id: str
    repetition: int = 0
    value: float | str | None = None  # None if it errored
    baseline_value: float | None = None  # for max_drop, where both values are the example's mean
    label: str | None = Field(default=None, exclude_if=lambda label: label is None)  # for max_drop, on labels
    baseline_label: str | None = Field(default=None, exclude_if=lambda label: label is None)
    reason: str | None = None

    def __str__(self) -> str:
        return self.described()

    def described(self, bar: float | None = None) -> str:
        """`bar` is what the value missed, onto which it must not be rounded."""
        if self.label and self.baseline_label and self.label != self.baseline_label:
            shown = f"{self.baseline_label} to {self.label}"
        elif self.value is None or isinstance(self.value, str):
            shown = "errored" if self.value is None else self.value
        elif self.baseline_value is not None:
            shown = " to ".join(apart(self.baseline_value, self.value))
        else:
            shown = figure(self.value) if bar is None or self.value.is_integer() else score(self.value, bar)
        item = self.example_id + (f", repetition {self.repetition}" if self.repetition else "")
        return " ".join(f"{item}: {shown}{f' ({self.reason})' if self.reason else ''}".split())


class RuleResult(BaseModel):
    """The verdict on one threshold for one metric."""

    metric: str
    rule: Literal["mean", "pass_rate", "min", "max_drop"]
    bar: float
    corpus: bool = False
    title: str  # such as "bleu: mean at least 0.3"
    verdict: Verdict | Literal["skipped"]  # skipped: a max_drop with no baseline to compare with
    message: str  # the figures, in sentences
    observed: float | None = None  # the mean, the pass rate, the worst value or the drop
    bounds: Interval | None = None  # with the unmeasured items at both ends; for max_drop, the drop's interval
    examples_needed: int | None = None  # to settle an inconclusive max_drop
    offenders: list[Offender] = []  # the first few, unless it passed
    corrected: bool = False  # `observed` is the corrected pass rate, and `bounds` its interval
    labels_needed: int | None = None  # more, before the next look; None if it is settled, or no number would do

    def described_offenders(self, threshold: float | None) -> list[str]:
        """`threshold` is the metric's, by which one item passes."""
        return [each.described(threshold if self.rule == "pass_rate" else self.bar) for each in self.offenders]

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = () if self.corrected else ("corrected", "labels_needed")
        return {key: value for key, value in serialize(self).items() if key not in unused}


class GateResult(BaseModel):
    verdict: Verdict
    reason: str | None = None  # why there is no verdict, where no rule is the cause
    baseline: str | None = None  # the id that max_drop compared with
    rules: list[RuleResult] = []
    warnings: list[str] = []  # reasons to doubt the verdict

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skipped(self) -> bool:
        """Every rule was skipped, so the pass rests on nothing."""
        return self.verdict == "pass" and all(rule.verdict == "skipped" for rule in self.rules)

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "inconclusive": 3}[self.verdict]


class Summary(BaseModel):
    id: str
    name: str
    status: Status
    reason: str | None = None
    items: ItemCounts
    variant: dict[str, str] = {}  # in a matrix, the label of its value for each key that is varied
    partial: bool = False  # only some of the dataset's examples were run
    selection: str | None = None  # the options that chose them, where they were recorded
    repetitions: int = 1
    clusters: ClusterCounts | None = None
    max_errors: float
    answers: AnswerCounts = AnswerCounts()
    metrics: dict[str, MetricSummary] = {}
    summary_metrics: dict[str, SummaryMetric] = {}
    pairwise: PairwiseSummary | None = None  # only of an experiment that judges pairs of answers
    errors: list[ErrorCount] = []  # the commonest
    latency: Latency | None = None
    models: dict[str, int] = {}  # items, by the model that really answered
    reused_answers: int = 0  # copied from an earlier experiment by `--reuse-answers`
    judges: dict[str, JudgeCounts] = {}  # by the evaluator's key
    usage: Usage = Usage()
    provenance: Provenance = Provenance()
    sick_workers: list[SickWorker] = []  # taken out; their failed steps were done again elsewhere
    warnings: list[str] = []  # reasons to doubt the scores
    gate: GateResult | None = None  # None without a gate, and until the experiment is complete
    explanation: Explanation | None = None  # of the change from the baseline, where the gate did not pass

    @property
    def too_many_errors(self) -> bool:
        return exceeds_max_errors(self.items.errored, self.items.total, self.max_errors)

    @property
    def exit_code(self) -> int:
        if self.gate and self.gate.exit_code:
            return self.gate.exit_code
        return 3 if self.status != "completed" or self.too_many_errors else 0

    def nearest_bar(self, key: str, kind: str, value: float | None) -> float | None:
        """Returns the bar of the gate's rules of this kind that rounding could most easily take the value across."""
        rules = self.gate.rules if self.gate else []
        bars = (rule.bar for rule in rules if (rule.metric, rule.rule, rule.corpus) == (key, kind, False))
        return min(bars, key=lambda bar: abs(bar - (value or 0)), default=None)

    def verdict_on(self, results: Iterable[RuleResult]) -> tuple[Verdict, str | None]:
        """Returns the verdict of a gate with these results, and the reason for having none where no rule is that."""
        verdicts = {result.verdict for result in results}
        if "fail" in verdicts:
            return "fail", None
        if not self.items.total:
            return "inconclusive", "It has no items."
        if "inconclusive" in verdicts:
            return "inconclusive", None
        if self.too_many_errors:
            limit = self.max_errors
            share = percent(self.items.errored / self.items.total, limit)
            return "inconclusive", f"{share} of the items errored, which is above max_errors ({percent(limit, limit)})."
        return "pass", None


class Slice(BaseModel):
    value: str | None  # None: the examples in which the column is missing or empty
    key: str = Field(default="", exclude=True)  # names it in a filter of rows
    examples: int
    items: int
    metrics: dict[str, MetricSummary]


class Slices(BaseModel):
    column: str
    slices: list[Slice]  # the largest first
    left_out: int = 0  # examples in none of them, where the column has too many values
