"""Sends reports to the driver in batches, and keeps each until Redis has taken it."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.messages import MAX_MESSAGE_BYTES, Batch, Report
from evalfleet_shared.logs import log

MAX_REPORTS = 256
_RETRY_SECONDS = 0.25


@dataclass
class _Outbox:
    """One experiment's reports, so that a report which Redis refuses holds up no other experiment."""

    reports: deque[Report] = field(default_factory=deque)
    sending: asyncio.Task[None] | None = None
    sent: int = 0
    waiters: deque[tuple[int, asyncio.Future[None]]] = field(default_factory=deque)  # each for that many to be sent
    refusal: str | None = None
    refused_since: float = 0


class Reporter:
    def __init__(self, backend: WorkerBackend, worker: str | None, linger: float) -> None:
        """`worker` is None in embedded mode, where reports are passed on as objects."""
        self._backend, self._worker, self._linger = backend, worker, linger
        self._outboxes: dict[str, _Outbox] = {}

    def add(self, key: str, report: Report) -> None:
        if (outbox := self._outboxes.get(key)) is None:
            outbox = self._outboxes[key] = _Outbox()
            outbox.sending = asyncio.create_task(self._send_all(key, outbox))
        outbox.reports.append(report)

    def sent(self, key: str) -> asyncio.Future[None]:
        """Returns a future that is done once Redis has the reports that were just added."""
        outbox, future = self._outboxes[key], asyncio.get_running_loop().create_future()
        outbox.waiters.append((outbox.sent + len(outbox.reports), future))
        return future

    def unsent_items(self) -> dict[str, set[int]]:
        return {key: {report.item for report in outbox.reports} for key, outbox in self._outboxes.items()}

    def refusal(self, key: str, for_at_least: float) -> str | None:
        """Returns why Redis has taken none of the experiment's reports for that long."""
        outbox = self._outboxes.get(key)
        return outbox.refusal if outbox and time.monotonic() - outbox.refused_since >= for_at_least else None

    def any_refusal(self, for_at_least: float) -> str | None:
        return next(filter(None, (self.refusal(key, for_at_least) for key in list(self._outboxes))), None)

    def forget_refusals(self) -> None:
        """Time in which Redis cannot be reached at all is not time in which it refuses reports."""
        for outbox in self._outboxes.values():
            outbox.refusal = None

    async def flush(self, timeout: float) -> None:
        if sending := [outbox.sending for outbox in self._outboxes.values() if outbox.sending]:
            await asyncio.wait(sending, timeout=timeout)

    async def close(self, timeout: float) -> None:
        await self.flush(timeout)
        if [outbox for outbox in self._outboxes.values() if outbox.sending and outbox.sending.cancel()]:
            log.warning("Redis has not taken the last results, so they will be computed again")

    async def _send_all(self, key: str, outbox: _Outbox) -> None:
        try:
            while outbox.reports:
                await asyncio.sleep(self._linger)
                gathered = len(outbox.reports)
                while gathered > 0:
                    batch = Batch(worker=self._worker, reports=self._next_reports(outbox))
                    await self._send(key, batch, outbox)
                    gathered -= len(batch.reports)
                    for _ in batch.reports:
                        outbox.reports.popleft()
                    outbox.sent += len(batch.reports)
                    while outbox.waiters and outbox.waiters[0][0] <= outbox.sent:
                        if not (waiter := outbox.waiters.popleft()[1]).done():
                            waiter.set_result(None)
        finally:
            del self._outboxes[key]

    def _next_reports(self, outbox: _Outbox) -> list[Report]:
        """A report that is larger than the limit goes alone."""
        reports, size = list(islice(outbox.reports, MAX_REPORTS)), 0
        for count, report in enumerate(reports if self._worker and len(reports) > 1 else ()):
            size += len(report.model_dump_json(exclude_defaults=True).encode())
            if count and size > MAX_MESSAGE_BYTES:
                return reports[:count]
        return reports

    async def _send(self, key: str, batch: Batch, outbox: _Outbox) -> None:
        while True:
            try:
                await self._backend.report(key, batch)
                outbox.refusal = None
                return
            except RedisUnavailable as error:
                if outbox.refusal is None:
                    outbox.refused_since = time.monotonic()
                outbox.refusal = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
