"""How well a metric agrees with people's labels, in the shape that `--json` prints."""

from pydantic import BaseModel

from evalfleet_shared.records.metrics import Value

Confusion = dict[str, dict[str, int]]  # by label, then by verdict


class ItemTally(BaseModel):
    """Each item is in exactly one of the last four."""

    total: int
    compared: int
    errored: int
    unlabelled: int
    unscored: int


class Agreement(BaseModel):
    """The figures are null where verdicts and labels have no classes in common."""

    accuracy: float | None = None
    accuracy_ci95: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    kappa: float | None = None  # also null where chance alone would agree every time
    majority_accuracy: float | None = None  # of a judge that always gives the commonest label
    confusion: Confusion = {}


class BestThreshold(Agreement):
    threshold: float


class RankCorrelation(BaseModel):
    spearman: float
    kendall: float  # tau-b


class Disagreement(BaseModel):
    example_id: str
    repetition: int
    label: str
    value: Value
    verdict: str | None  # the value as a class of the confusion table
    reason: str | None
    query: str
    response: str
    base_response: str | None  # of a pair, whose `response` is the candidate's


class Calibration(Agreement):
    id: str
    metric: str
    labels: str  # the column
    positive: list[str]  # the labels that should pass; empty where verdicts are compared with labels directly
    negative: list[str]  # the other labels
    threshold: float | None
    higher_is_better: bool
    items: ItemTally
    rank_correlation: RankCorrelation | None = None
    best_threshold: BestThreshold | None = None
    disagreements: list[Disagreement] = []  # the widest
