"""One step's dealings with the experiment's budget: each call's worst case is reserved before it is made."""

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
    worst: float


class Budget:
    def __init__(self, link: WorkerBackend, hold: ClaimedItem) -> None:
        self._link, self._hold = link, hold
        self._covered: list[float] = []

    async def reserve(self, spec: ModelSpec, size: Size, eager: bool) -> Reservation:
        """Waits for room, since most of what others have reserved comes back. If none does, the driver pauses."""
        worst = self._worst_cost(spec, size)
        covered = self._covered.pop() if self._covered else 0
        return Reservation(await self._reserve(max(0, worst - covered), eager), worst)

    async def settle(self, reservation: Reservation, cost: float) -> None:
        with suppress(RedisUnavailable):  # the reservation stands, which errs on the safe side
            await self._link.charge(self._hold.key, reservation.name, cost)

    @asynccontextmanager
    async def covering(self, count: int, spec: ModelSpec, size: Size) -> AsyncIterator[None]:
        """For calls that are worth nothing without each other: the first starts only if there is room for all."""
        worst = self._worst_cost(spec, size)
        together = Reservation(await self._reserve(count * worst, eager=False), 0)
        self._covered = [worst] * count
        try:
            yield
        finally:
            await self.settle(together, 0)

    def _worst_cost(self, spec: ModelSpec, size: Size) -> float:
        worst = prices.cost(spec, size.most_input_tokens, size.most_output_tokens)
        if worst is None:
            self._hold.interrupt("halted", f"{spec.model} has no known price, so the budget cannot hold it")
            raise Interrupted
        return worst

    async def _reserve(self, amount: float, eager: bool) -> str:
        name, hold = f"call:{secrets.token_hex(8)}", self._hold
        hold.check()
        answer = await self._ask(name, amount)
        hold.queued_for.append(BUDGET)
        try:
            while answer == "over_budget":
                await hold.sleep(0.05 if eager else random.uniform(0.1, 0.4))
                answer = await self._ask(name, amount)
        finally:
            hold.queued_for.remove(BUDGET)
        if answer != "reserved":
            hold.interrupt("released")
            raise Interrupted
        return name

    async def _ask(self, name: str, amount: float) -> str:
        try:
            return await self._link.reserve(self._hold.key, name, amount)
        except RedisUnavailable:
            return "no_permit"
