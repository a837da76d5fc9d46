"""Keeps one step within the experiment's budget, by reserving each call's worst case before it is made."""

import random
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from evalfleet_shared import prices
from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.messages import BUDGET
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.claims import ClaimedItem, Interrupted
from evalfleet_worker.llm.sizing import Size


class Reservation(NamedTuple):
    name: str
    worst_cost: float


class Budget:
    def __init__(self, backend: WorkerBackend, claim: ClaimedItem) -> None:
        self._backend, self._claim = backend, claim
        self._covered: list[float] = []

    async def reserve(self, spec: ModelSpec, size: Size, eager: bool) -> Reservation:
        """Waits for room, since most of what others have reserved comes back. If none does, the driver pauses."""
        worst_cost = self._worst_cost(spec, size)
        covered = self._covered.pop() if self._covered else 0
        return Reservation(await self._reserve(max(0, worst_cost - covered), eager), worst_cost)

    async def settle(self, reservation: Reservation, cost: float) -> None:
        with suppress(RedisUnavailable):  # the reservation stands, which errs on the safe side
            await self._backend.charge(self._claim.key, reservation.name, cost)

    @asynccontextmanager
    async def reserve_together(self, count: int, spec: ModelSpec, size: Size) -> AsyncIterator[None]:
        """Reserves for calls that are worth nothing without each other, so the first starts only if all can."""
        worst_cost = self._worst_cost(spec, size)
        together = Reservation(await self._reserve(count * worst_cost, eager=False), 0)
        self._covered = [worst_cost] * count
        try:
            yield
        finally:
            await self.settle(together, 0)

    def _worst_cost(self, spec: ModelSpec, size: Size) -> float:
        worst_cost = prices.cost(spec, size.max_input_tokens, size.max_output_tokens)
        if worst_cost is None:
            self._claim.halt(f"{spec.model} has no known price, so the budget cannot hold it")
        return worst_cost

    async def _reserve(self, amount: float, eager: bool) -> str:
        name, claim = f"call:{secrets.token_hex(8)}", self._claim
        claim.check()
        status = await self._try_reserve(name, amount)
        claim.queued_for.append(BUDGET)
        try:
            while status == "over_budget":
                await claim.sleep(0.05 if eager else random.uniform(0.1, 0.4))
                status = await self._try_reserve(name, amount)
        finally:
            claim.queued_for.remove(BUDGET)
        if status != "reserved":
            claim.interrupt("released")
            raise Interrupted
        return name

    async def _try_reserve(self, name: str, amount: float) -> str:
        try:
            return await self._backend.reserve(self._claim.key, name, amount)
        except RedisUnavailable:
            return "no_permit"
