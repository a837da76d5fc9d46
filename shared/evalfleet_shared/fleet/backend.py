"""The interfaces between a driver and workers. Redis implements them on a fleet, and memory in embedded mode."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from evalfleet_shared.fleet.ledger import Balance, BudgetState, Correction, Hold, LedgerState, Outputs
from evalfleet_shared.fleet.messages import Batch, Demand, Envelope, Manifest, WorkerState
from evalfleet_shared.fleet.quotas import QuotaGrant, QuotaRequest, QuotaState

PERMIT_SECONDS = 15
WORKER_SECONDS = 10  # a worker that is silent for this long has lost its claims


class RedisUnavailable(Exception):
    """Redis did not answer. Whoever catches this tries again."""


class SendFailed(RedisUnavailable):
    """Redis did not take all of some messages. Those in `unsent` certainly reach no worker."""

    def __init__(self, cause: str, unsent: list[Envelope]) -> None:
        super().__init__(cause)
        self.unsent = unsent


class Claim(NamedTuple):
    ticket: str
    worker: str | None  # None while the task is on the queue


@dataclass
class FleetView:
    workers: list[WorkerState] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)
    claims: dict[int, Claim] = field(default_factory=dict)
    quotas: dict[str, QuotaState] = field(default_factory=dict)
    queued: int = 0
    ledger: LedgerState = field(default_factory=LedgerState)
    unread: int = 0  # the batches that wait for the driver
    own_round_trip: float = 0

    @property
    def round_trip(self) -> float:
        """The seconds to Redis and back, for whichever of the driver and the workers is furthest from it."""
        return max([self.own_round_trip, *(worker.round_trip for worker in self.workers)])

    @property
    def slots(self) -> int:
        return sum(worker.slots for worker in self.workers)

    def running(self, key: str) -> int:
        """Counts the experiment's items that workers are running."""
        return sum(worker.loads[key].running for worker in self.workers if key in worker.loads)

    def waiting(self, key: str) -> Counter[str]:
        """Counts the experiment's items that are waiting on workers, by the quota that they wait for."""
        return sum((Counter(worker.loads[key].waiting) for worker in self.workers if key in worker.loads), Counter())


class DriverBackend(Protocol):
    """The driver's side, for one experiment."""

    def open(self, manifest: Manifest, epoch: int, budget: BudgetState, tickets: dict[int, str]) -> None:
        """Publishes the experiment. Claims and spend that survive from an earlier driver are kept."""

    def renew(self, demand: Demand, permit: bool, quotas: list[str]) -> FleetView | None:
        """Extends or withdraws the permit. Returns None if the state was lost, and `open` must be called again."""

    def send(self, envelopes: list[Envelope], priority: int) -> None:
        """Raises SendFailed."""

    def keep_images(self, digests: Set[str]) -> set[str]:
        """Drops every other image, and returns those of these that are there."""

    def put_image(self, digest: str, data_url: str) -> None: ...

    def receive(self, timeout: float) -> list[Batch]:
        """Returns the oldest batches. They are returned again until `settle` is called."""

    def settle(self, items: list[int]) -> None:
        """Drops the batches last received, and the claims on these items."""

    def correct(self, correction: Correction) -> LedgerState | None:
        """Returns the corrected ledger, or None if it has been lost. To repeat a correction does no harm."""

    def set_budget(self, budget: float) -> float:
        """Changes the ledger's limit, but never to less than it has spent and held. Returns what it set."""

    def release(self, items: list[int]) -> None:
        """Drops the claims on these items, so that their workers hand them back."""

    def note_store(self, is_failing: bool) -> None:
        """Keeps new calls from starting while the store fails, if results would have nowhere safe to wait."""

    def close(self, erase: bool) -> None: ...


class ClaimStatus(NamedTuple):
    permitted: bool
    held: set[int]


class WorkerBackend(Protocol):
    """The worker's side, for all experiments."""

    async def manifest(self, key: str) -> Manifest | None: ...

    async def image(self, key: str, digest: str) -> str | None:
        """Returns its data URL. It is there only until the tasks that need it have been claimed."""

    async def claim(self, key: str, worker: str, tickets: dict[int, str]) -> ClaimStatus:
        """Claims or confirms the items whose tickets are still valid."""

    async def heartbeat(self, state: WorkerState) -> bool:
        """Records the worker's heartbeat, and returns whether tasks are queued."""

    async def leave(self, worker: str) -> None: ...

    async def report(self, key: str, batch: Batch) -> None: ...

    async def reserve(self, key: str, hold: Hold) -> Balance | None:
        """Returns None if the experiment has no permit."""

    async def charge(self, key: str, hold: Hold, amount: float, news: Outputs) -> None:
        """Replaces the call's reservation with what it really cost, and records what its reply showed."""

    async def exchange(self, quota: str, request: QuotaRequest) -> QuotaGrant: ...
