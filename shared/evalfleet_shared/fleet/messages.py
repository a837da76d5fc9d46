"""The messages between a driver and workers, which are sent as versioned JSON."""

import uuid
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import Measurement, MetricInfo, MetricResult
from evalfleet_shared.records.packing import PACKED
from evalfleet_shared.records.simulation import Progress
from evalfleet_shared.spec.plan import Plan

MESSAGE_VERSION = 7
MAX_MESSAGE_BYTES = 2**19  # of tasks or reports that travel together; a larger one goes alone
TARGET_FAILED = "the target failed"  # the error of a step that had no answer to score
BUDGET = ""  # used in place of a quota's name, for items that wait for room in the budget

Role = Literal["target", "user", "judge"]


class Manifest(BaseModel):
    """What an experiment's tasks have in common. A worker fetches it once for each driver."""

    experiment: str
    plan: Plan
    code: dict[str, str] = {}  # the digest of each user's module that is reached, if the driver has a copy of it
    budgeted: bool = False
    mean_outputs: dict[str, int] = {}  # in tokens, by kind of call, of the calls that earlier drivers stored


class Task(BaseModel):
    item: int
    ticket: str = ""  # identifies this delivery; an older one can no longer claim the item
    repetition: int = 0
    example: Annotated[Example, PACKED]
    answer: Annotated[Answer, PACKED] | None = None
    progress: Annotated[Progress, PACKED] | None = None  # of a conversation that has no answer yet
    done: list[str] = Field(default_factory=list)  # the steps that are already stored for that answer
    alone: bool = False


class Envelope(BaseModel):
    version: int
    key: str
    epoch: int
    tasks: list[Task]
    avoid: dict[str, str] = {}  # the workers that must hand these back, each with why if it has been taken out


class Endpoint(NamedTuple):
    """A model or an HTTP service, in one role."""

    role: Role
    model: str


class Spend(BaseModel):
    """Calls to one model in one role, whether or not their results were kept."""

    role: Role
    model: str
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced_calls: int = 0  # no price or no usage: `cost` leaves them out
    charged: float = 0  # against the budget: the cost or, where that is unknown, the worst case
    retries: int = 0
    throttled: int = 0
    waited: float = 0  # seconds spent waiting for quota
    seconds: float = 0  # in the calls that were served

    def add(self, other: "Spend") -> None:
        for name in SPEND_COUNTERS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


SPEND_COUNTERS = tuple(name for name in Spend.model_fields if name not in ("role", "model"))


class Scores(BaseModel):
    """The results of one evaluator's step."""

    step: str
    answer_id: str
    metrics: list[MetricResult]
    reuse_key: str | None = None
    version: int | None = None  # the evaluator's; given only for a step that was upgraded

    @property
    def errored(self) -> bool:
        return any(metric.outcome == "errored" for metric in self.metrics)


class Rejection(BaseModel):
    """An endpoint's 4xx that does not say whether the row or the setup is at fault."""

    endpoint: Endpoint
    cause: str
    is_refusal: bool = False  # as a 403 is: the setup can cause it even after calls have succeeded


Ending = Literal["finished", "released", "declined", "halted", "unreachable"]


class Report(BaseModel):
    """A worker's update on one item."""

    item: int
    ticket: str = ""
    answer: Annotated[Answer, PACKED] | None = None
    answer_reuse_key: str | None = None
    progress: Annotated[Progress, PACKED] | None = None
    scores: list[Scores] = Field(default_factory=list)
    spend: list[Spend] = Field(default_factory=list)
    code: str | None = None  # the digest of the user's code, if that had a part in the answer or the scores
    rejection: Rejection | None = None  # of a call of this report's step
    started_alone: bool = False
    ending: Ending | None = None
    reason: str | None = None
    unreachable: Endpoint | None = None  # with that ending

    @classmethod
    def errored(cls, task: Task, plan: Plan, cause: str) -> Self:
        """Errors the answer, if the task lacks one, and every step. A step that is already stored is kept."""
        answer = task.answer or Answer(outputs={"output": None}, error=cause)
        report = cls(item=task.item, answer=answer)
        for step in plan.steps:
            infos = step.metrics or [MetricInfo(key=step.key)]
            metrics = [MetricResult.of(Measurement(key=info.key, error=cause), info, {}) for info in infos]
            report.scores.append(Scores(step=step.key, answer_id=answer.identity(), metrics=metrics))
        return report


class Batch(BaseModel):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)  # so that a batch which arrives twice is counted once
    worker: str | None = None  # None in embedded mode, and for what the driver fills in itself
    reports: list[Report]


class Load(BaseModel):
    """One experiment's items on one worker."""

    items: set[int] = Field(default_factory=set)
    running: int = 0
    waiting: dict[str, int] = {}  # for the rate limiter, by quota
    report_error: str | None = None  # why Redis does not take their reports


class Account(BaseModel):
    """One worker's calls under one ledger, in USD."""

    charged: float = 0
    held: float = 0  # for calls that have not ended
    likely: float = 0  # to be their cost


class CpuState(BaseModel):
    """A worker's recent use of the CPU."""

    cores: float = 0
    saturated: bool = False  # so more items in flight would only queue
    loop_blocked: bool = False  # mostly, by async functions that wait without awaiting


class WorkerState(BaseModel):
    id: str
    slots: int  # 0 once it takes no more work
    beat: int = 0  # counts its heartbeats
    held: int = 0
    round_trip: float = 0  # the seconds to Redis and back, or 0 where that is negligible
    slot_seconds: float = 1  # for which a call or a function occupies a slot, on average
    cpu: CpuState = CpuState()
    loads: dict[str, Load] = {}  # by experiment key
    accounts: dict[str, Account] = {}  # by ledger

    @property
    def calls_per_second(self) -> float:
        """The most that its slots allow."""
        return self.slots / max(self.slot_seconds, 0.001)


class Demand(BaseModel):
    """What a running experiment asks of the fleet."""

    key: str
    experiment: str
    priority: int = 0
    slots: int = 0  # the items that it could have in flight, given its work left and its quotas
