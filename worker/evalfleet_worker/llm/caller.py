"""Makes one step's calls under the rate limiter and the budget, and carries out the retry decisions."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, TypeVar

from evalfleet_shared import prices
from evalfleet_shared.fleet.messages import Endpoint, Rejection, Role
from evalfleet_shared.fleet.quotas import Quota
from evalfleet_shared.logs import log
from evalfleet_shared.records.cut_replies import CUT_PREFIX
from evalfleet_shared.records.uncounted import UNCOUNTED_PREFIX, unbudgeted_message
from evalfleet_shared.spec.experiment import HttpSpec, ModelSpec
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm import retry
from evalfleet_worker.llm.budget import Budget, Reservation
from evalfleet_worker.llm.meter import CallResult, Meter
from evalfleet_worker.llm.output_caps import AddedCap
from evalfleet_worker.llm.rate_limiter import Admission, RateLimiter
from evalfleet_worker.llm.reachability import Call
from evalfleet_worker.llm.resources import WorkerResources
from evalfleet_worker.llm.retry import Action, Attempts, classify
from evalfleet_worker.llm.sizing import Size, size_of
from evalfleet_worker.user_code import UserCode

T = TypeVar("T")
Send = Callable[[], Awaitable[CallResult[T]]]

SLOT_SECONDS = 1  # for which a call keeps its turn while it waits for a slot

# The caller of the step whose user function is running, for `wrap_openai` and `traceable`.
current_caller: ContextVar["Caller | None"] = ContextVar("evalfleet_caller", default=None)


@lru_cache(maxsize=256)  # once for each experiment and function
def _warn_of_budget(experiment_key: str, function: str) -> None:
    log.warning(unbudgeted_message([function]))


class Caller:
    """Stands behind one step's ModelClient, EndpointClient and FunctionRunner. No evaluator or target is given it."""

    def __init__(
        self, resources: WorkerResources, code: UserCode, claim: ClaimedItem, role: Role, step: str | None = None
    ) -> None:
        self.resources, self.code, self.claim, self.role, self._step = resources, code, claim, role, step
        self.spec = claim.manifest.plan.spec
        self.loop = asyncio.get_running_loop()
        self.budget = Budget(resources.accounts, claim, role)
        self.meter = Meter()
        self.has_begun = False  # a call has succeeded or a function has run, so handing the item back wastes work

    async def call_model(
        self,
        spec: ModelSpec,
        path: str,
        body: dict[str, Any],
        send: Callable[[dict[str, Any]], Awaitable[CallResult[T]]],
    ) -> CallResult[T]:
        """`send` takes parameters to add to the body. No reply is returned that a cap of the budget's has cut off."""
        size, cap = size_of(body), AddedCap(path, self.resources.cap_support[spec.base_url, spec.model, path])
        while cap.has_cut(result := await self.call(spec, size, partial(cap.send, send), cap)):
            self.claim.spend(self.role, CUT_PREFIX + spec.model).retries += 1
        return result

    async def call(
        self, spec: ModelSpec | HttpSpec, size: Size, send: Send[T], cap: AddedCap | None = None
    ) -> CallResult[T]:
        """Tries `send` until it succeeds. Raises StepError, or Interrupted where the item is to be handed back."""
        quota = Quota.of(spec)
        name = spec.model if isinstance(spec, ModelSpec) else quota.name
        movable, call = self.resources.reachability[quota.name].movable, Call(self.claim, Endpoint(self.role, name))
        if self.resources.on_fleet and not self.meter.results:
            movable.add(call)
        try:
            return await self._call(call, spec, quota, size, send, cap)
        finally:
            movable.discard(call)

    async def occupy_slot(self) -> None:
        """Waits for one of the worker's slots. `vacate_slot` must follow."""
        with self.meter.waiting():
            await self.resources.slots.occupy(self.claim)

    def vacate_slot(self) -> None:
        self.resources.slots.vacate(self.claim)

    async def _call(
        self, call: Call, spec: ModelSpec | HttpSpec, quota: Quota, size: Size, send: Send[T], cap: AddedCap | None
    ) -> CallResult[T]:
        limiter, reachability = self.resources.limiter(quota.name), self.resources.reachability[quota.name]
        name, attempts, failed_at = call.endpoint.model, Attempts(), math.inf
        while True:
            if size.tokens > (tpm := quota.tpm or limiter.tpm or size.tokens):
                raise StepError(f"the request is larger than {name}'s whole limit of {tpm:,.0f} tokens a minute")
            admission, reservation = await self._admit(spec, name, quota, size, cap, retrying=attempts.retries > 0)
            began = time.monotonic()
            try:
                result = await self._attempt(spec, name, reservation, send)
                extra_tokens = result.usage.input_tokens - size.input_tokens if result.usage else 0
                limiter.succeeded(result.headers, extra_tokens, began)
                reachability.succeeded()
                self._note_rejection(name, None)
                return result
            except StepError as error:
                attempts.overtaken += limiter.last_success > failed_at
                failure, failed_at = error, time.monotonic()
                counts_towards_breaker = retry.counts_towards_breaker(error, attempts)
                limiter.failed(error, admission, counts_towards_breaker)
                reachability.failed(call, error, began, counts_towards_breaker or limiter.down)
            finally:
                limiter.release()
            await self._recover(failure, attempts, limiter, name)

    def record(self, name: str, result: CallResult[Any]) -> None:
        """Adds a call that was served to the step's meter and to the item's spend."""
        self.meter.results.append(result)
        spend = self.claim.spend(self.role, name)
        spend.calls += 1
        spend.seconds += result.latency
        spend.cost += result.cost or 0
        spend.unpriced_calls += result.cost is None
        if result.usage:
            spend.input_tokens += result.usage.input_tokens
            spend.output_tokens += result.usage.output_tokens

    def record_uncounted(self, function: str) -> None:
        """Makes the cost unknown, because a user's function has reached outside the process by its own means."""
        self.meter.has_uncounted_calls = True
        self.claim.spend(self.role, UNCOUNTED_PREFIX + function).unpriced_calls += 1
        if self.claim.manifest.budgeted:
            _warn_of_budget(self.claim.key, function)

    def _note_rejection(self, name: str, error: StepError | None) -> None:
        """Leaves it to the driver to tell whether the row is at fault. A later answer from the endpoint cancels it."""
        rejections, key, endpoint = self.claim.rejections, (self.role, self._step), Endpoint(self.role, name)
        if error and error.kind in (ErrorKind.REFUSED, ErrorKind.REJECTED):
            is_refusal = error.kind is ErrorKind.REFUSED
            rejections[key] = Rejection(endpoint=endpoint, cause=f"{name}: {error}", is_refusal=is_refusal)
        elif key in rejections and rejections[key].endpoint == endpoint:
            del rejections[key]

    async def _recover(self, error: StepError, attempts: Attempts, limiter: RateLimiter, name: str) -> None:
        """Returns when the call is to be made again, and raises otherwise."""
        action, delay = retry.after_call(error, attempts, self.spec.retries, random.random(), breaker_open=limiter.down)
        match action:
            case Action.FAIL:
                self._note_rejection(name, error)
                raise error
            case Action.GIVE_UP:
                raise StepError(f"{name} kept failing: {error}")
            case Action.HALT:
                self.claim.halt(f"{name}: {error}")
            case Action.REQUEUE if error.kind is ErrorKind.THROTTLED:
                self.claim.spend(self.role, name).throttled += 1
            case Action.RETRY:
                attempts.retries += 1
                log.debug("retrying", model=name, failures=attempts.retries, cause=str(error))
                self.claim.spend(self.role, name).retries += 1
                with self.meter.waiting():
                    await self.claim.sleep(delay)

    async def _admit(
        self, spec: ModelSpec | HttpSpec, name: str, quota: Quota, size: Size, cap: AddedCap | None, retrying: bool
    ) -> tuple[Admission, Reservation | None]:
        """Waits for the budget, the quota and a slot. `vacate_slot` and the limiter's `release` must follow."""
        slots, began, is_occupying = self.resources.slots, time.monotonic(), False
        ask = partial(self._ask_for_turn, spec, quota, size, cap, has_begun=self.has_begun or retrying)
        try:
            with self.meter.waiting():
                admission, reservation = await ask()
                try:
                    is_occupying = await slots.occupy_within(self.claim, SLOT_SECONDS)
                finally:
                    if not is_occupying:  # a function in a slot may be waiting for this very turn
                        self.resources.limiter(quota.name).release()
                        await self._give_back(reservation)
                if not is_occupying:
                    await slots.occupy(self.claim)
                    is_occupying = True
                    admission, reservation = await ask()
                return admission, reservation
        except BaseException:
            if is_occupying:
                self.vacate_slot()
            raise
        finally:
            self.claim.spend(self.role, name).waited += time.monotonic() - began

    async def _ask_for_turn(
        self, spec: ModelSpec | HttpSpec, quota: Quota, size: Size, cap: AddedCap | None, has_begun: bool
    ) -> tuple[Admission, Reservation | None]:
        """The budget comes first: an admission that then had to wait would be lost to everyone on the quota."""
        limiter, tokens, reservation = self.resources.limiter(quota.name), size.tokens, None
        if cap and isinstance(spec, ModelSpec) and self.claim.manifest.budgeted:
            reservation = await self.budget.reserve(spec, size, cap, has_begun, quota.tpm or limiter.tpm)
            tokens += cap.tokens * size.choices
        try:
            return await limiter.acquire(self.claim, quota, tokens, preemptible=not has_begun), reservation
        except BaseException:
            await self._give_back(reservation)
            raise

    async def _give_back(self, reservation: Reservation | None) -> None:
        if reservation:
            await self.budget.settle(reservation, 0)

    async def _attempt(
        self, spec: ModelSpec | HttpSpec, name: str, reservation: Reservation | None, send: Send[T]
    ) -> CallResult[T]:
        outcome: CallResult[T] | StepError | None = None
        began = time.monotonic()
        self.claim.calls_in_flight += 1
        try:
            try:
                async with asyncio.timeout(spec.timeout) as deadline:
                    result = await send()
            except Exception as error:
                failure = classify(error, isinstance(spec, ModelSpec))
                if deadline.expired():
                    failure = StepError(f"no reply within {spec.timeout:g} s", ErrorKind.TRANSIENT, maybe_billed=True)
                else:
                    outcome = failure
                if failure.usage and isinstance(spec, ModelSpec):
                    cost = prices.billed(spec, failure.usage)
                    self.record(name, CallResult(None, {}, failure.usage, cost, time.monotonic() - began))
                raise failure from error
            result.latency, self.has_begun = time.monotonic() - began, True
            if isinstance(spec, ModelSpec):
                result.cost = prices.billed(spec, result.usage) if result.usage else None
            self.record(name, outcome := result)
            return result
        finally:
            self.claim.calls_in_flight -= 1
            self.vacate_slot()
            if isinstance(spec, ModelSpec):
                await self.budget.charge(spec, reservation, outcome)
