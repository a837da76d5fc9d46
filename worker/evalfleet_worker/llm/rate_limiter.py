"""One worker's queue for one quota. It asks the fleet's limiter to admit many calls at a time."""

import asyncio
import math
import time
from bisect import insort
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.quotas import Quota, QuotaFeedback, QuotaRequest, overruled_limits
from evalfleet_shared.fleet.round_trips import RoundTrips
from evalfleet_shared.logs import log
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.providers import advertised_limits

MAX_BATCH = 64
MAX_SILENCE = 1.0  # the limiter forgets the calls in flight of a worker that stays silent


class Admission(NamedTuple):
    delay: float
    epoch: int


@dataclass
class _Waiter:
    claim: ClaimedItem
    quota: Quota
    tokens: int
    preemptible: bool
    since: float
    admission: asyncio.Future[Admission]


class RateLimiter:
    def __init__(self, backend: WorkerBackend, worker: str, name: str, round_trips: RoundTrips) -> None:
        self._backend, self._worker, self._name, self._round_trips = backend, worker, name, round_trips
        self._waiters: list[_Waiter] = []
        self._in_flight = 0
        self._feedback: QuotaFeedback = {}
        self._limits: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._exchanger: asyncio.Task[None] | None = None
        self._blocked = self._failing = False
        self.last_success = -math.inf  # when the latest call that succeeded began
        self._warned: set[str] = set()
        self.down = False
        self.tpm: float | None = None

    async def acquire(self, claim: ClaimedItem, quota: Quota, tokens: int, preemptible: bool) -> Admission:
        """Waits until a call may start. `release` must follow."""
        waiter = _Waiter(claim, quota, tokens, preemptible, time.monotonic(), asyncio.Future())
        insort(self._waiters, waiter, key=lambda other: -other.claim.priority)
        self._schedule_exchange(at_once=not self._blocked or self._waiters[0] is waiter)
        claim.queued_for.append(self._name)
        try:
            admission = await claim.wait(waiter.admission)
            if admission.delay > 0.001:
                await asyncio.sleep(admission.delay)
            claim.check()
        except BaseException:
            if waiter.admission.done() and not waiter.admission.cancelled() and waiter.admission.exception() is None:
                self.release()
            raise
        finally:
            claim.queued_for.remove(self._name)
        return admission

    def release(self) -> None:
        self._in_flight -= 1
        self._schedule_exchange(at_once="max_in_flight" in self._limits)

    def succeeded(self, headers: Mapping[str, str], extra_tokens: int, began: float) -> None:
        self.last_success = max(self.last_success, began)
        self._note_reply(headers, extra_tokens)

    def _note_reply(self, headers: Mapping[str, str], extra_tokens: int) -> None:
        feedback = self._feedback
        feedback["succeeded"], feedback["faults"] = True, 0
        feedback.pop("trouble", None)
        if extra_tokens > 0:
            feedback["extra_tokens"] = feedback.get("extra_tokens", 0) + extra_tokens
        feedback.update(advertised_limits(headers))
        self._schedule_exchange(at_once=self._failing or self.down)
        self._failing = False

    def failed(self, error: StepError, admission: Admission, counts_towards_breaker: bool) -> None:
        """Notes the failure for the fleet's limiter, which slows down or opens its circuit breaker."""
        feedback = self._feedback
        feedback.update(advertised_limits(error.headers))
        if error.is_permanent and error.kind is not ErrorKind.SETUP:  # the provider is there, and answered
            return self._note_reply({}, 0)
        feedback["trouble"], self._failing = str(error), True
        if error.kind is ErrorKind.THROTTLED:
            feedback["throttled_epoch"] = max(admission.epoch, feedback.get("throttled_epoch", 0))
            if (wait := error.retry_after) is not None:
                feedback["retry_after"] = max(wait, feedback.get("retry_after", 0))
        elif counts_towards_breaker:
            feedback["faults"] = feedback.get("faults", 0) + 1
        return self._schedule_exchange(at_once=True)

    def preempt_waiters(self, longer_than: float) -> None:
        """Frees the slots of items that only wait here, so that other experiments can have them."""
        waiting = [waiter for waiter in self._waiters if not waiter.admission.done()]
        for waiter in waiting[1:]:
            if waiter.preemptible and time.monotonic() - waiter.since > longer_than:
                waiter.claim.interrupt("released")

    async def close(self) -> None:
        if self._exchanger is not None:
            self._exchanger.cancel()
            await asyncio.wait([self._exchanger])
            with suppress(RedisUnavailable):
                await self._backend.exchange(self._name, self._request([]))

    def _schedule_exchange(self, at_once: bool) -> None:
        if self._exchanger is None or self._exchanger.done():
            self._exchanger = asyncio.create_task(self._exchange_while_busy())
        elif at_once:
            self._wake.set()

    def _request(self, batch: list[_Waiter]) -> QuotaRequest:
        if batch:
            self._limits = {}
            for quota in {waiter.quota for waiter in batch}:
                for name in ("rpm", "tpm", "max_in_flight"):
                    if value := getattr(quota, name):
                        self._limits[name] = min(value, self._limits.get(name, value))
        feedback, self._feedback = self._feedback, {}
        self._warn_if_overruled(feedback, throttled=False)
        return QuotaRequest(
            worker=self._worker,
            in_flight=self._in_flight,
            wants=[waiter.tokens for waiter in batch],
            urgent=bool(batch) and batch[0].claim.priority > 0,
            limits=self._limits,
            news=feedback,
        )

    def _warn_if_overruled(self, feedback: QuotaFeedback, throttled: bool) -> None:
        for cause, note in overruled_limits(self._limits, feedback, throttled).items():
            if cause not in self._warned:
                self._warned.add(cause)
                log.warning(note, quota=self._name)

    async def _exchange_while_busy(self) -> None:
        while True:
            self._wake.clear()
            self._waiters = [waiter for waiter in self._waiters if not waiter.admission.done()]
            batch = self._waiters[:MAX_BATCH]
            request = self._request(batch)
            try:
                grant = await self._backend.exchange(self._name, request)
            except RedisUnavailable:
                await asyncio.sleep(0.25)
                continue
            self.down, self.tpm = grant["down"], grant.get("tpm")
            self._warn_if_overruled({}, grant.get("throttled", False))
            for waiter, delay in zip(batch, grant["delays"], strict=False):
                if not waiter.admission.done():
                    self._in_flight += 1
                    waiter.admission.set_result(Admission(delay, grant["epoch"]))
            self._blocked = len(grant["delays"]) < len(batch)
            if not (self._waiters or self._in_flight or request["in_flight"] or self._feedback):
                return
            if self._blocked or len(batch) < MAX_BATCH:
                retry_in = grant["retry_in"] - self._round_trips.seconds
                pause = min(retry_in, MAX_SILENCE) if self._blocked else MAX_SILENCE
                timer = asyncio.get_running_loop().call_later(pause, self._wake.set)
                await self._wake.wait()
                timer.cancel()
