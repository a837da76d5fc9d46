"""The rate limiter's requests and replies. The algorithm is in fleet/lua/quota.lua."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict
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
    throttled: NotRequired[bool]  # a pace that was learned from 429s is what sets the rate


def overruled_limits(configured: Mapping[str, Any], learned: Mapping[str, Any], throttled: bool) -> dict[str, str]:
    """Says, for each cause, why a configured `rpm` or `tpm` does not hold."""
    notes, lower = {}, "The lower limit holds:"
    for key, unit in (("rpm", "requests"), ("tpm", "tokens")):
        if not (given := configured.get(key)):
            continue
        setting = f"`{key}: {given:.12g}`"
        if (stated := learned.get(f"learned_{key}")) and stated < given:
            notes[key] = f"{lower} the provider's headers state {stated:,.0f} {unit} a minute, below {setting}."
        if throttled:
            notes.setdefault("429", f"{lower} the provider's 429s have slowed the pace to below {setting}.")
    return notes


class QuotaState(BaseModel):
    name: str
    rate: float  # calls a second that it lets through now
    bound: str  # what sets that rate: rpm, tpm, ramp or throttled
    rpm: float | None = None  # the one that holds: the lower of the configured and the learned
    tpm: float | None = None
    configured_rpm: float | None = None  # the strictest among the experiments that use the quota now
    configured_tpm: float | None = None
    learned_rpm: float | None = None  # from the provider's headers
    learned_tpm: float | None = None
    max_in_flight: float | None = None
    in_flight: int = 0
    recent: float = 0  # recent calls a second
    down: bool = False
    troubled_for: float = 0  # seconds of nothing but failures
    trouble: str | None = None

    @property
    def overruled(self) -> str | None:
        """Says which limit holds and why, where that is not the configured one."""
        notes = overruled_limits(
            {"rpm": self.configured_rpm, "tpm": self.configured_tpm},
            {"learned_rpm": self.learned_rpm, "learned_tpm": self.learned_tpm},
            throttled=self.bound == "throttled",
        )
        return " ".join(notes.values()) or None
