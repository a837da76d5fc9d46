"""What one step calls things through: the one limiter, the budget and the one retry layer."""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from evalfleet_shared import prices
from evalfleet_shared.fleet.backend import WorkerBackend
from evalfleet_shared.fleet.messages import Role
from evalfleet_shared.fleet.quotas import Quota
from evalfleet_shared.logs import log
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.secrets import redact
from evalfleet_shared.spec.experiment import HttpSpec, ModelSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.claims import ClaimedItem, Interrupted
from evalfleet_worker.errors import ErrorKind, StepError, backoff, fault_of
from evalfleet_worker.llm.budget import Budget, Reservation
from evalfleet_worker.llm.clients import Clients
from evalfleet_worker.llm.rate_limiter import RateLimiter, Turn
from evalfleet_worker.llm.sizing import Size
from evalfleet_worker.threads import Threads
from evalfleet_worker.user_code import UserCode

T = TypeVar("T")

FAILURES_TO_OUTLAST_BREAKER = 6  # the limiter opens it at 5

current: ContextVar["Services | None"] = ContextVar("evalfleet_services", default=None)


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0


@dataclass
class Sent(Generic[T]):
    """A call that the provider served."""

    value: T
    headers: Mapping[str, str]
    usage: Usage | None = None
    cost: float | None = None
    latency: float = 0


class FunctionError(StepError):
    """A user's function raised."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error) if isinstance(error, StepError) else repr(error))
        self.traceback = redact("".join(traceback.format_exception(error, limit=-8)))[-4000:]


@dataclass
class WorkerResources:
    """What all of a worker's steps share."""

    link: WorkerBackend
    worker: str
    clients: Clients = field(default_factory=Clients)
    threads: Threads = field(default_factory=Threads)
    lanes: dict[str, RateLimiter] = field(default_factory=dict)

    def lane(self, quota: str) -> RateLimiter:
        if quota not in self.lanes:
            self.lanes[quota] = RateLimiter(self.link, self.worker, quota)
        return self.lanes[quota]


class Services:
    def __init__(self, equipment: WorkerResources, code: UserCode, hold: ClaimedItem, role: Role) -> None:
        self.equipment, self.code, self.hold, self.role = equipment, code, hold, role
        self.plan: Plan = hold.manifest.plan
        self.loop = asyncio.get_running_loop()
        self.purse = Budget(equipment.link, hold)
        self.served: list[Sent[Any]] = []
        self.child_calls: list[ChildCall] = []
        self._waited, self._waiting, self._waiting_since = 0.0, 0, 0.0
        self._under_way = False

    @property
    def waited(self) -> float:
        """Seconds spent waiting for quota or for a retry, which latencies and timeouts leave out."""
        return self._waited + (time.monotonic() - self._waiting_since if self._waiting else 0)

    def totals(self) -> tuple[int | None, int | None, float | None]:
        """This step's input tokens, output tokens and cost. Each is None unless every call told it."""
        usages = [sent.usage for sent in self.served if sent.usage]
        costs = [sent.cost for sent in self.served if sent.cost is not None]
        if not usages or len(usages) < len(self.served):
            return None, None, None
        cost = sum(costs) if len(costs) == len(usages) else None
        return sum(usage.input_tokens for usage in usages), sum(usage.output_tokens for usage in usages), cost

    async def call(self, spec: ModelSpec | HttpSpec, size: Size, send: Callable[[], Awaitable[Sent[T]]]) -> Sent[T]:
        """Tries `send` until it is served. Raises StepError, or Interrupted where the item is to be handed back."""
        quota, hold = Quota.of(spec), self.hold
        lane, name = self.equipment.lane(quota.name), spec.model if isinstance(spec, ModelSpec) else quota.name
        failures, passed_by, failed_at = 0, 0, math.inf
        while True:
            if size.tokens > (tpm := quota.tpm or lane.tpm or size.tokens):
                raise StepError(f"the request is larger than {name}'s whole limit of {tpm:,.0f} tokens a minute")
            with self._waiting_for(name):
                turn, reservation = await self._take_turn(lane, spec, size, retrying=failures > 0)
            began = time.monotonic()
            try:
                sent = await self._attempt(spec, name, reservation, send)
                lane.succeeded(sent.headers, sent.usage.input_tokens - size.input_tokens if sent.usage else 0, began)
                return sent
            except StepError as error:
                # A call that keeps failing while later ones succeed is at fault itself, whatever the breaker says.
                passed_by += lane.last_success > failed_at
                fault, failed_at, own_fault = error, time.monotonic(), passed_by >= 2
                lane.failed(fault, turn, telling=not own_fault and (not failures or fault.cause is ErrorKind.OUTAGE))
            finally:
                lane.leave()

            if fault.cause is ErrorKind.ITEM or (fault.cause is ErrorKind.REFUSED and await lane.serves_others(hold)):
                raise fault
            if fault.lasting:
                hold.interrupt("halted", f"{name}: {fault}")
                raise Interrupted
            if fault.cause is ErrorKind.THROTTLED:
                hold.spend(self.role, name).throttled += 1
            elif own_fault or not lane.down:  # in an outage the breaker does the waiting, and no attempt is used up
                failures += 1
                # Even a call that is alone must last until the breaker opens, where the provider is plainly down.
                fewest = FAILURES_TO_OUTLAST_BREAKER if fault.cause is ErrorKind.OUTAGE and not own_fault else 0
                if failures > max(self.plan.spec.retries, fewest):
                    raise StepError(f"{name} kept failing: {fault}")
                log.debug("retrying", model=name, failures=failures, cause=str(fault))
                hold.spend(self.role, name).retries += 1
                with self._waiting_for(None):
                    await hold.sleep(max(backoff(failures), min(fault.retry_after or 0, 120)))

    async def run(self, function: Callable[..., Any], timeout: float, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, and again after passing faults. Raises StepError or Interrupted."""
        if not self._under_way:  # a tool that a paid turn has asked for still runs
            self.hold.check()
        failures = 0
        while True:
            try:
                return await self._run_once(partial(function, *args, **kwargs), timeout)
            except Exception as error:
                failures += 1
                fault = fault_of(error, is_model=False)
                if fault.lasting or failures > self.plan.spec.retries:
                    raise FunctionError(error) from error
            with self._waiting_for(None):
                await self.hold.sleep(max(backoff(failures), min(fault.retry_after or 0, 120)))

    async def _run_once(self, function: Callable[[], Any], timeout: float) -> Any:
        self._under_way = True
        token = current.set(self)
        running = asyncio.ensure_future(self.equipment.threads.run(function))
        current.reset(token)
        deadline = time.monotonic() - self.waited + timeout
        try:
            while not running.done():
                if (left := deadline + self.waited - time.monotonic()) <= 0:
                    raise StepError(f"timed out after {timeout:g} s")
                await asyncio.wait([running], timeout=left)
        finally:
            running.cancel()
        if running.cancelled():
            raise StepError("the function raised CancelledError")
        return running.result()

    async def _take_turn(
        self, lane: RateLimiter, spec: ModelSpec | HttpSpec, size: Size, retrying: bool
    ) -> tuple[Turn, Reservation | None]:
        """The budget comes first: a turn that then had to wait would be lost to everyone on the quota."""
        reservation, begun = None, self._under_way or retrying
        if isinstance(spec, ModelSpec) and self.hold.manifest.budgeted:
            reservation = await self.purse.reserve(spec, size, eager=begun)
        try:
            return await lane.take_turn(self.hold, Quota.of(spec), size.tokens, yields=not begun), reservation
        except BaseException:
            if reservation:
                await self.purse.settle(reservation, 0)
            raise

    async def _attempt(
        self,
        spec: ModelSpec | HttpSpec,
        name: str,
        reservation: Reservation | None,
        send: Callable[[], Awaitable[Sent[T]]],
    ) -> Sent[T]:
        charge = worst = reservation.worst if reservation else 0
        began = time.monotonic()
        self.hold.calls_in_flight += 1
        try:
            try:
                async with asyncio.timeout(spec.timeout) as deadline:
                    sent = await send()
            except Exception as error:
                fault = fault_of(error, isinstance(spec, ModelSpec))
                if deadline.expired():
                    fault = StepError(f"no reply within {spec.timeout:g} s", ErrorKind.TRANSIENT, maybe_billed=True)
                charge = worst if fault.maybe_billed else 0
                raise fault from error
            sent.latency, self._under_way = time.monotonic() - began, True
            if isinstance(spec, ModelSpec):
                sent.cost = prices.cost(spec, *sent.usage) if sent.usage else None
                charge = worst if sent.cost is None else sent.cost
            self.count(name, sent)
            return sent
        finally:
            self.hold.calls_in_flight -= 1
            self.hold.spend(self.role, name).charged += charge
            self.hold.charged += charge
            if reservation:
                await self.purse.settle(reservation, charge)

    def count(self, name: str, sent: Sent[Any]) -> None:
        self.served.append(sent)
        spend = self.hold.spend(self.role, name)
        spend.calls += 1
        spend.seconds += sent.latency
        spend.cost += sent.cost or 0
        spend.unpriced_calls += sent.cost is None
        if sent.usage:
            spend.input_tokens += sent.usage.input_tokens
            spend.output_tokens += sent.usage.output_tokens

    @contextmanager
    def _waiting_for(self, model: str | None) -> Iterator[None]:
        began = time.monotonic()
        if not self._waiting:
            self._waiting_since = began
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._waited += time.monotonic() - self._waiting_since
            if model:
                self.hold.spend(self.role, model).waited += time.monotonic() - began
