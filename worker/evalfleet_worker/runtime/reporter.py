"""Sends reports to the driver in batches, and keeps each until Redis has taken it."""

import asyncio

from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.messages import Batch, Report
from evalfleet_shared.logs import log

MAX_REPORTS = 256


class Reporter:
    def __init__(self, backend: WorkerBackend, linger: float) -> None:
        self._backend, self._linger = backend, linger
        self._unsent: dict[str, list[Report]] = {}
        self._sending: asyncio.Task[None] | None = None

    def add(self, key: str, report: Report) -> None:
        self._unsent.setdefault(key, []).append(report)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def flush(self, timeout: float) -> None:
        if self._sending is not None:
            await asyncio.wait([self._sending], timeout=timeout)

    async def close(self, timeout: float) -> None:
        await self.flush(timeout)
        if self._sending is not None and self._sending.cancel():
            log.warning("Redis is unreachable, so the last results will be computed again")

    async def _send_all(self) -> None:
        while self._unsent:
            await asyncio.sleep(self._linger)
            unsent, self._unsent = self._unsent, {}
            for key, reports in unsent.items():
                for start in range(0, len(reports), MAX_REPORTS):
                    await self._send(key, Batch(reports=reports[start : start + MAX_REPORTS]))

    async def _send(self, key: str, batch: Batch) -> None:
        while True:
            try:
                return await self._backend.report(key, batch)
            except RedisUnavailable:
                await asyncio.sleep(0.25)
