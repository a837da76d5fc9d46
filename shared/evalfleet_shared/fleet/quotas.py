"""The rate limiter's requests and replies. The algorithm is in fleet/lua/quota.lua."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict
from urllib.parse import urlsplit

from pydantic import BaseModel

from evalfleet_shared.spec.experiment import HttpSpec, ModelSpec


@dataclass(frozen=True)
class Quota:
    name: str
    rpm: float | None = None
    tpm: float | None = None
    max_in_flight: int | None = None

    @classmethod
    def of(cls, spec: ModelSpec | HttpSpec) -> "Quota":
        url = urlsplit((spec.base_url or "") if isinstance(spec, ModelSpec) else spec.url)
        endpoint = url.netloc + url.path.rstrip("/")
        if isinstance(spec, HttpSpec):
            return cls(spec.quota or endpoint, spec.rpm, None, spec.max_in_flight)
        name = f"{spec.model} at {endpoint}" if endpoint else spec.model
        return cls(spec.quota or name, spec.rpm, spec.tpm, spec.max_in_flight)


class QuotaFeedback(TypedDict, total=False):
    """The outcomes of a worker's calls since its last request."""

    succeeded: bool
    faults: int  # since the last success
    throttled_epoch: int
    retry_after: float
    learned_rpm: float
    learned_tpm: float
    extra_tokens: int
    trouble: str


class QuotaRequest(TypedDict):
    worker: str
    in_flight: int
    wants: list[int]  # the tokens of each waiting call, in order
    urgent: bool
    limits: dict[str, float]
    news: QuotaFeedback


class QuotaGrant(TypedDict):
    delays: list[float]  # the seconds until each granted call may start, in the order of `wants`
    retry_in: float
    epoch: int
    down: bool
    tpm: NotRequired[float]


class QuotaState(BaseModel):
    name: str
    rate: float  # calls a second that it lets through now
    bound: str  # what sets that rate: rpm, tpm, ramp or throttled
    rpm: float | None = None
    tpm: float | None = None
    max_in_flight: float | None = None
    in_flight: int = 0
    recent: float = 0  # recent calls a second
    down: bool = False
    troubled_for: float = 0  # seconds of nothing but failures
    trouble: str | None = None
