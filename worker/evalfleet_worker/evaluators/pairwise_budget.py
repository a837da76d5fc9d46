"""Keeps the end of a budget from going on one order of a pair, which is worth nothing without the other."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evalfleet_shared.fleet.seam import Unreachable
from evalfleet_shared.spec import ModelSpec
from evalfleet_worker.calling.services import Services
from evalfleet_worker.calling.sizing import Size


class PairServices(Services):
    """Reserves two calls at once. Any further call, such as a retry, makes its own reservation."""

    def __init__(self, services: Services) -> None:
        super().__init__(services.equipment, services.code, services.hold, services.role)
        self._covered: list[float] = []

    @asynccontextmanager
    async def reserving_two(self, spec: ModelSpec, size: Size) -> AsyncIterator[None]:
        """Raises Interrupted if the budget has no room for both."""
        worst = self._worst_cost(spec, size)
        both = await self._reserve(2 * worst)
        self._covered = [worst, worst]
        try:
            yield
        finally:
            with suppress(Unreachable):  # the reservation stands, which errs on the safe side
                await self.equipment.link.charge(self.hold.key, both, 0)

    async def _reserve(self, amount: float) -> str:
        covered = self._covered.pop() if self._covered else 0
        return await super()._reserve(max(0, amount - covered))
