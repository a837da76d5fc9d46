"""The archive's format: a zip file of a manifest and, for each experiment, one JSON Lines file for each part.

It is stored data. A later release may add a part, or a field whose default is None, without raising VERSION: both are
written only where they hold something, and a release that does not know them refuses the archive by their names.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from evalfleet_shared.json_values import digest
from evalfleet_shared.records.metrics import Outcome
from evalfleet_shared.spec.plan import ExperimentKind

FORMAT, VERSION = "evalfleet-archive", 1
SUFFIX = ".evalfleet"
MANIFEST = "manifest.json"

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_RECORD_BYTES = 64 * 2**20
MAX_MANIFEST_BYTES = 2**20
MAX_ITEMS = 20_000_000  # of one experiment, whether they were run or not: an analysis takes memory for each

Count = Annotated[int, Field(ge=0, le=MAX_ITEMS)]
Total = Annotated[int, Field(ge=0, lt=2**63)]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,400}$")]
Token = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=1000)]
Time = Annotated[float, Field(ge=0, lt=2**37)]  # in seconds since 1970, up to a year that a date can hold
Document = str  # JSON, exactly as the store holds it


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class MatrixRecord(Record):
    id: Name
    name: Name
    budget: float | None = None
    size: Count


class Manifest(Record):
    format: str
    version: int
    written_by: Name  # the release
    matrix: MatrixRecord | None = None
    experiments: list[dict[str, str]] = Field(min_length=1)  # of each, the SHA-256 of every part that is not empty


class ExperimentRecord(Record):
    id: Name
    name: Name
    kind: ExperimentKind
    status: Literal["completed", "paused", "cancelled"]  # never one that `serve` would take up
    stop_reason: Annotated[str, Field(pattern=r"^\w{1,40}$")] | None = None
    reason: str | None = None
    plan: Document
    dataset_digest: Token
    created_at: Time
    started_at: Time | None = None
    finished_at: Time | None = None
    total: Count
    done: Count
    errored: Count
    partial: bool
    budget: float | None = None
    at_risk: float
    verdict: Literal["pass", "fail", "inconclusive"] | None = None
    summary: Document | None = None
    sick_workers: Document | None = None


class ExampleRecord(Record):
    position: Count
    id: str
    data: Document


class ItemRecord(Record):
    item: Count
    done: bool
    errored: bool
    answer_id: Token
    error: str | None = None
    empty: bool
    refused: bool
    truncated: bool
    latency: float | None = None
    model: str | None = None
    answer: Document
    worker: Token | None = None


class ScoreRecord(Record):
    item: Count
    key: str
    step: str
    outcome: Outcome
    value: float | None = None
    label: str | None = None
    error: str | None = None
    statistics: Document | None = None
    data: Document
    worker: Token | None = None


class UsageRecord(Record):
    role: Token
    model: str
    calls: Total
    input_tokens: Total
    output_tokens: Total
    unpriced_calls: Total
    retries: Total
    throttled: Total
    cost: float
    charged: float
    waited: float
    seconds: float


class FeedbackRow(Record):
    id: Token
    subject: Token | None = None
    created_at: float
    data: Document


class ImageRecord(Record):
    digest: Token
    data: Base64Bytes


class LabelRecord(Record):
    metric: str
    item: Count
    choice: Literal["pass", "fail", "skip"] | None = None
    drawn: bool
    drawn_for: Token | None = None
    first_label: Literal["pass", "fail"] | None = None
    question: Token | None = None
    chosen_at: Time | None = None


@dataclass(frozen=True)
class Part:
    """The rows that one of the store's tables has for an experiment. A record's fields are that table's columns."""

    name: str  # the table's
    record: type[Record]
    order: tuple[str, ...]  # the fields that identify a record, by which they are sorted


EXPERIMENT = Part("experiment", ExperimentRecord, ("id",))
PARTS = (
    Part("examples", ExampleRecord, ("position",)),
    Part("items", ItemRecord, ("item",)),
    Part("scores", ScoreRecord, ("item", "key")),
    Part("usage", UsageRecord, ("role", "model")),
    Part("feedback", FeedbackRow, ("id",)),
    Part("images", ImageRecord, ("digest",)),
)
# Labels belong to answers, and grow after a run has ended. So they are no part of what identifies an experiment.
LABELS = Part("labels", LabelRecord, ("metric", "item"))
DOCUMENTS = ("plan", "summary", "sick_workers", "data", "answer", "statistics")  # the fields that hold JSON


def member_name(index: int, part: str) -> str:
    return f"experiments/{index}/{part}.jsonl"


def content_digest(parts: dict[str, str]) -> str:
    """Identifies an experiment's content, given its entry in the manifest."""
    return digest({name: sha for name, sha in parts.items() if name != LABELS.name})


def size_text(size: int) -> str:
    return f"{size / 2**30:,.3g} GiB" if size >= 2**30 else f"{size / 2**20:,.3g} MiB"
