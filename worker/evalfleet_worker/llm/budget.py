"""Keeps one step within the experiment's budget, by reserving for each call before it is made."""

import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from evalfleet_shared import prices
from evalfleet_shared.fleet.ledger import Hold, Outputs, kind_of_call
from evalfleet_shared.fleet.messages import BUDGET, Role
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.claims import ClaimedItem, Interrupted
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.accounts import Accounts
from evalfleet_worker.llm.allowance import SPARE_FOR_JUDGES, Allowance, Rates, allowance, lesson, rates_of
from evalfleet_worker.llm.meter import CallResult
from evalfleet_worker.llm.output_caps import AddedCap
from evalfleet_worker.llm.sizing import Size

_FRESH_SECONDS = 0.1  # for this long, one refusal answers for all of a worker's calls
_NO_NEWS = Outputs()
_UNKNOWN_TIER = 2.5  # times the standard price: OpenAI's priority tier for gpt-5.5

Outcome = CallResult[Any] | StepError | None  # None for an attempt that timed out, or was abandoned
Decide = Callable[[float, float], Allowance]  # from what is unspent, and how much of that the call may take


class Reservation(NamedTuple):
    ledger: str
    hold: Hold
    size: Size
    rates: Rates
    allowance: Allowance
    is_covered: bool = False  # by a reservation for several calls

    def cost_of(self, outcome: Outcome) -> float:
        """Returns what an attempt counts as when its cost is unknown."""
        if outcome is None or (usage := outcome.usage) is None:
            if isinstance(outcome, StepError):
                return self.allowance.likely if outcome.maybe_billed else 0
            return self.allowance.worst
        return _UNKNOWN_TIER * self.rates.cost(usage.output_tokens / max(1, self.size.choices))


class Budget:
    def __init__(self, accounts: Accounts, claim: ClaimedItem, role: Role) -> None:
        self._accounts, self._claim, self._role = accounts, claim, role
        self._together: Reservation | None = None
        self._parts = self._covered = 0  # the calls that it is for: those still to start, and those in flight

    async def reserve(self, spec: ModelSpec, size: Size, cap: AddedCap, eager: bool, tpm: float | None) -> Reservation:
        """Waits for room, since most of what others have reserved comes back, and sets the cap to what it gets."""
        rates = self._rates(spec, size)

        def decide(unspent: float, free: float) -> Allowance:
            seen = self._seen(spec, size).merged(Outputs(largest=cap.cut_at))
            return allowance(size, rates, seen, unspent, free, tpm)

        if self._together and self._parts:
            part = self._together.allowance
            if decide(part.amount, part.amount).least <= part.amount:
                self._parts, self._covered = self._parts - 1, self._covered + 1
                covered = await self._reserve(spec, size, rates, lambda *_: part, calls=0, eager=True)
                cap.set(part.cap)
                return covered._replace(is_covered=True)
            self._parts = 0
            await self._release_together()
        reservation = await self._reserve(spec, size, rates, decide, calls=1, eager=eager)
        cap.set(reservation.allowance.cap)
        return reservation

    async def charge(self, spec: ModelSpec, reservation: Reservation | None, outcome: Outcome) -> None:
        """Counts an attempt, even with no budget, since a `resume` may set one."""
        usage = outcome.usage if outcome else None
        cost = prices.budgeted(spec, usage) if usage else None
        if cost is None:
            cost = reservation.cost_of(outcome) if reservation else 0
        self._claim.spend(self._role, spec.model).charged += cost
        if reservation:
            size, news = reservation.size, Outputs(replies=int(isinstance(outcome, CallResult)))
            if usage:
                news = lesson(size, reservation.rates, size.cap or reservation.allowance.cap, usage, cost)
            await self.settle(reservation, cost, news)

    async def settle(self, reservation: Reservation, cost: float, news: Outputs = _NO_NEWS) -> None:
        await self._accounts.charge(self._claim.key, reservation.ledger, reservation.hold, cost, news)
        if reservation.is_covered:
            self._covered -= 1
            await self._release_together()

    @asynccontextmanager
    async def reserve_together(self, count: int, spec: ModelSpec, size: Size) -> AsyncIterator[None]:
        """Reserves for calls that are worth nothing without each other, so the first starts only if all can."""
        rates = self._rates(spec, size)

        def decide(unspent: float, free: float) -> Allowance:
            return allowance(size, rates, self._seen(spec, size), unspent / count, free / count)

        together = self._together = await self._reserve(spec, size, rates, decide, calls=count, eager=False)
        self._parts = count
        try:
            yield
        finally:
            self._together, self._parts = None, 0
            await self.settle(together, 0)

    async def _release_together(self) -> None:
        """Were it held while a further call waits for room, every item could end up waiting."""
        if self._together and not (self._parts or self._covered):
            await self.settle(self._together, 0)

    def _rates(self, spec: ModelSpec, size: Size) -> Rates:
        if (rates := rates_of(spec, size)) is None:
            self._claim.halt(f"{spec.model} has no known price, so the budget cannot hold it. {prices.HOW_TO_PRICE}")
        return rates

    def _seen(self, spec: ModelSpec, size: Size) -> Outputs:
        """A resumed experiment starts from the mean output that the store has."""
        kind = kind_of_call(self._role, spec.model)
        mean = self._claim.manifest.mean_outputs.get(kind, 0) // max(1, size.choices)
        stored = Outputs(largest=mean, overran=mean > (size.cap or mean))
        return self._accounts.known[self._claim.key].outputs[kind].merged(stored)

    async def _reserve(
        self, spec: ModelSpec, size: Size, rates: Rates, decide: Decide, calls: int, eager: bool
    ) -> Reservation:
        claim, call, kind = self._claim, self._accounts.new_call(), kind_of_call(self._role, spec.model)
        # New items leave room for the judges, or the whole budget could go on answers that are never scored.
        leaves_room = self._role != "judge" and not eager and any(step.models for step in claim.manifest.plan.steps)
        spare = SPARE_FOR_JUDGES if leaves_room else 0
        is_queued = just_asked = False
        try:
            while True:
                claim.check()
                known = self._accounts.known[claim.key]
                allowed = decide(known.balance.unspent, known.balance.free(spare))
                hold = Hold(call, calls * allowed.amount, calls * allowed.likely, spare, kind)
                is_fresh = known.is_current and time.monotonic() - known.heard_at < _FRESH_SECONDS
                if known.balance.has_room_for(hold) or not (is_fresh or just_asked):
                    if (balance := await self._accounts.reserve(claim.key, hold)) is None:
                        claim.interrupt("released")
                        raise Interrupted
                    if balance.granted:
                        reservation = Reservation(balance.ledger, hold, size, rates, allowed)
                        if decide(balance.unspent, balance.room).least <= allowed.amount:
                            return reservation
                        await self.settle(reservation, 0)  # another worker has seen a far longer reply
                    if not just_asked:  # what it has just heard may lead to a request that fits
                        just_asked = True
                        continue
                if not is_queued:
                    claim.queued_for.append(BUDGET)
                    claim.report_paid_calls()  # the run may pause here, and say what is spent
                is_queued, just_asked = True, False
                await claim.sleep(0.05 if eager else random.uniform(0.1, 0.4))
        finally:
            if is_queued:
                claim.queued_for.remove(BUDGET)
