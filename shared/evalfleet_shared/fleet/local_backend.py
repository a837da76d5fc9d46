"""The backend of embedded mode. It serves both the driver's thread and the worker's loop, from memory."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Set
from typing import Any

from lupa.lua51 import LuaRuntime

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import Claim, ClaimStatus, FleetView
from evalfleet_shared.fleet.ledger import Balance, BudgetState, Correction, Hold, LedgerState, LocalLedger, Outputs
from evalfleet_shared.fleet.messages import Batch, Demand, Envelope, Manifest, WorkerState
from evalfleet_shared.fleet.quotas import QuotaGrant, QuotaRequest, QuotaState


class LocalQuotas:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._lua = LuaRuntime(unpack_returned_tuples=True)
        self._exchange, self._describe = self._lua.execute(keys.lua("quota") + "\nreturn exchange, describe")
        self._states: dict[str, Any] = defaultdict(self._lua.table)

    def exchange(self, quota: str, request: QuotaRequest) -> QuotaGrant:
        with self._lock:
            table = self._exchange(self._states[quota], self._clock(), self._lua.table_from(request, recursive=True))
            grant: Any = dict(table.items())
            grant["delays"] = list(grant["delays"].values())
            return grant  # type: ignore[no-any-return]

    def describe(self, quotas: list[str]) -> dict[str, QuotaState]:
        with self._lock:
            tables = {n: self._describe(self._states[n], self._clock()) for n in quotas if n in self._states}
            return {name: QuotaState(name=name, **dict(table.items())) for name, table in tables.items()}


class LocalBackend:
    def __init__(self, deliver: Callable[[Envelope], object], quotas: LocalQuotas) -> None:
        self._deliver, self._quotas = deliver, quotas
        self.suspend_calls: Callable[[bool], object] = lambda _: None
        self._changed = threading.Condition()
        self._manifest: Manifest | None = None
        self._permitted = False
        self._claims: dict[int, Claim] = {}
        self._workers: dict[str, WorkerState] = {}
        self._batches: list[Batch] = []
        self._received = 0
        self._images: dict[str, str] = {}
        self._ledger = LocalLedger(BudgetState())

    def open(self, manifest: Manifest, epoch: int, budget: BudgetState, tickets: dict[int, str]) -> None:
        with self._changed:
            if self._manifest is None:
                self._ledger = LocalLedger(budget)
            self._manifest = manifest
            self._claims = {item: Claim(ticket, None) for item, ticket in tickets.items()} | self._claims

    def renew(self, demand: Demand, permit: bool, quotas: list[str]) -> FleetView | None:
        with self._changed:
            if self._manifest is None:
                return None
            self._permitted = permit
            return FleetView(
                workers=list(self._workers.values()),
                demands=[demand] if permit else [],
                claims=dict(self._claims),
                quotas=self._quotas.describe(quotas),
                queued=sum(claim.worker is None for claim in self._claims.values()),
                ledger=self._ledger.state(),
                unread=len(self._batches),
            )

    def send(self, envelopes: list[Envelope], priority: int) -> None:
        for envelope in envelopes:
            with self._changed:
                self._claims.update({task.item: Claim(task.ticket, None) for task in envelope.tasks})
            self._deliver(envelope)

    def keep_images(self, digests: Set[str]) -> set[str]:
        self._images = {digest: data for digest, data in self._images.items() if digest in digests}
        return set(self._images)

    def put_image(self, digest: str, data_url: str) -> None:
        self._images[digest] = data_url

    def receive(self, timeout: float) -> list[Batch]:
        with self._changed:
            self._changed.wait_for(lambda: self._batches, timeout)
            self._received = len(self._batches)
            return list(self._batches)

    def settle(self, items: list[int]) -> None:
        with self._changed:
            del self._batches[: self._received]
            self._received = 0
        self.release(items)

    def release(self, items: list[int]) -> None:
        with self._changed:
            for item in items:
                self._claims.pop(item, None)

    def correct(self, correction: Correction) -> LedgerState | None:
        return self._ledger.state()

    def set_budget(self, budget: float) -> float:
        return self._ledger.set_budget(budget)

    def note_store(self, is_failing: bool) -> None:
        self.suspend_calls(is_failing)

    def close(self, erase: bool) -> None:
        self._permitted = False

    async def manifest(self, key: str) -> Manifest | None:
        return self._manifest

    async def image(self, key: str, digest: str) -> str | None:
        return self._images.get(digest)

    async def claim(self, key: str, worker: str, tickets: dict[int, str]) -> ClaimStatus:
        with self._changed:
            claimed = {item for item, t in tickets.items() if self._claims.get(item) in ((t, None), (t, worker))}
            self._claims.update({item: Claim(tickets[item], worker) for item in claimed})
            return ClaimStatus(self._permitted, claimed)

    async def heartbeat(self, state: WorkerState) -> bool:
        with self._changed:
            self._workers[state.id] = state
            return any(claim.worker is None for claim in self._claims.values())

    async def leave(self, worker: str) -> None:
        with self._changed:
            self._workers.pop(worker, None)

    async def report(self, key: str, batch: Batch) -> None:
        with self._changed:
            self._batches.append(batch)
            self._changed.notify()

    async def reserve(self, key: str, hold: Hold) -> Balance | None:
        return self._ledger.reserve(hold) if self._permitted else None

    async def charge(self, key: str, hold: Hold, amount: float, news: Outputs) -> None:
        self._ledger.charge(hold, amount, news)

    async def exchange(self, quota: str, request: QuotaRequest) -> QuotaGrant:
        return self._quotas.exchange(quota, request)
