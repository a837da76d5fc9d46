"""One worker's queue for one quota. It asks the fleet's limiter for many turns at a time."""

import asyncio
import math
import time
from bisect import insort
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.quotas import Quota, QuotaFeedback, QuotaRequest
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.errors import ErrorKind, StepError

MAX_WANTS = 64
REFUSALS_TO_HALT = 5
MAX_SILENCE = 1.0  # the limiter forgets the calls in flight of a worker that stays silent


class Turn(NamedTuple):
    delay: float
    epoch: int


@dataclass
class _Waiter:
    hold: ClaimedItem
    quota: Quota
    tokens: int
    yields: bool
    since: float
    turn: asyncio.Future[Turn]


class RateLimiter:
    def __init__(self, link: WorkerBackend, worker: str, name: str) -> None:
        self._link, self._worker, self._name = link, worker, name
        self._waiters: list[_Waiter] = []
        self._in_flight = 0
        self._news: QuotaFeedback = {}
        self._limits: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._pump: asyncio.Task[None] | None = None
        self._blocked = self._troubled = False
        self._refusals = 0  # since the last success
        self.last_success = -math.inf  # when the latest call that succeeded began
        self.down = False
        self.tpm: float | None = None

    async def take_turn(self, hold: ClaimedItem, quota: Quota, tokens: int, yields: bool) -> Turn:
        """Waits until a call may start. `leave` must follow."""
        waiter = _Waiter(hold, quota, tokens, yields, time.monotonic(), asyncio.get_running_loop().create_future())
        insort(self._waiters, waiter, key=lambda other: -other.hold.priority)
        self._stir(at_once=not self._blocked or self._waiters[0] is waiter)
        hold.queued_for.append(self._name)
        try:
            turn = await hold.wait(waiter.turn)
            if turn.delay > 0.001:
                await asyncio.sleep(turn.delay)
            hold.check()
        except BaseException:
            if waiter.turn.done() and not waiter.turn.cancelled() and waiter.turn.exception() is None:
                self.leave()
            raise
        finally:
            hold.queued_for.remove(self._name)
        return turn

    def leave(self) -> None:
        self._in_flight -= 1
        self._stir(at_once="max_in_flight" in self._limits)

    def succeeded(self, headers: Mapping[str, str], extra_tokens: int, began: float) -> None:
        self._refusals, self.last_success = 0, max(self.last_success, began)
        self._answered(headers, extra_tokens)

    async def serves_others(self, hold: ClaimedItem) -> bool:
        """After a refusal that may be meant for one item or for all. Waits for the calls that can tell."""
        self._refusals += 1
        while self._refusals < REFUSALS_TO_HALT:
            if self.last_success > -math.inf:
                return True
            await hold.sleep(0.5)
            if not (self._in_flight or self._waiters) and self.last_success == -math.inf:
                break
        return False

    def _answered(self, headers: Mapping[str, str], extra_tokens: int) -> None:
        news = self._news
        news["succeeded"], news["faults"] = True, 0
        news.pop("trouble", None)
        if extra_tokens > 0:
            news["extra_tokens"] = news.get("extra_tokens", 0) + extra_tokens
        self._learn(headers)
        self._stir(at_once=self._troubled or self.down)
        self._troubled = False

    def failed(self, fault: StepError, turn: Turn, telling: bool) -> None:
        """`telling` is whether it counts towards the breaker, which one bad item's retries must not open."""
        news = self._news
        self._learn(fault.headers)
        if fault.cause is ErrorKind.ITEM:  # the provider is there, and answered
            return self._answered({}, 0)
        news["trouble"], self._troubled = str(fault), True
        if fault.cause is ErrorKind.THROTTLED:
            news["throttled_epoch"] = max(turn.epoch, news.get("throttled_epoch", 0))
            if (wait := fault.retry_after) is not None:
                news["retry_after"] = max(wait, news.get("retry_after", 0))
        elif telling:
            news["faults"] = news.get("faults", 0) + 1
        return self._stir(at_once=True)

    def hand_back_idlers(self, longer_than: float) -> None:
        """Frees the slots of items that only wait here, so that other experiments can have them."""
        waiting = [waiter for waiter in self._waiters if not waiter.turn.done()]
        for waiter in waiting[1:]:
            if waiter.yields and time.monotonic() - waiter.since > longer_than:
                waiter.hold.interrupt("released")

    async def close(self) -> None:
        if self._pump is not None:
            self._pump.cancel()
            await asyncio.wait([self._pump])
            with suppress(RedisUnavailable):
                await self._link.exchange(self._name, self._ask([]))

    def _learn(self, headers: Mapping[str, str]) -> None:
        if (rpm := headers.get("x-ratelimit-limit-requests", "")).isdecimal() and int(rpm):
            self._news["learned_rpm"] = int(rpm)
        if (tpm := headers.get("x-ratelimit-limit-tokens", "")).isdecimal() and int(tpm):
            self._news["learned_tpm"] = int(tpm)

    def _stir(self, at_once: bool) -> None:
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._ask_while_busy())
        elif at_once:
            self._wake.set()

    def _ask(self, batch: list[_Waiter]) -> QuotaRequest:
        if batch:
            self._limits = {}
            for quota in {waiter.quota for waiter in batch}:
                for name in ("rpm", "tpm", "max_in_flight"):
                    if value := getattr(quota, name):
                        self._limits[name] = min(value, self._limits.get(name, value))
        news, self._news = self._news, {}
        return QuotaRequest(
            worker=self._worker,
            in_flight=self._in_flight,
            wants=[waiter.tokens for waiter in batch],
            urgent=bool(batch) and batch[0].hold.priority > 0,
            limits=self._limits,
            news=news,
        )

    async def _ask_while_busy(self) -> None:
        while True:
            self._wake.clear()
            self._waiters = [waiter for waiter in self._waiters if not waiter.turn.done()]
            batch = self._waiters[:MAX_WANTS]
            ask = self._ask(batch)
            try:
                grant = await self._link.exchange(self._name, ask)
            except RedisUnavailable:
                await asyncio.sleep(0.25)
                continue
            self.down, self.tpm = grant["down"], grant.get("tpm")
            for waiter, delay in zip(batch, grant["delays"], strict=False):
                if not waiter.turn.done():
                    self._in_flight += 1
                    waiter.turn.set_result(Turn(delay, grant["epoch"]))
            self._blocked = len(grant["delays"]) < len(batch)
            if not (self._waiters or self._in_flight or ask["in_flight"] or self._news):
                return
            if self._blocked or len(batch) < MAX_WANTS:
                pause = min(grant["retry_in"], MAX_SILENCE) if self._blocked else MAX_SILENCE
                alarm = asyncio.get_running_loop().call_later(pause, self._wake.set)
                await self._wake.wait()
                alarm.cancel()
