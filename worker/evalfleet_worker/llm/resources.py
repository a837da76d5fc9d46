"""What all of a worker's steps share."""

from collections import defaultdict

from evalfleet_shared.fleet.backend import WorkerBackend
from evalfleet_shared.fleet.round_trips import RoundTrips
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.execution.admission import CpuAdmission
from evalfleet_worker.llm.accounts import Accounts
from evalfleet_worker.llm.connections import Connections
from evalfleet_worker.llm.dialects import Negotiator
from evalfleet_worker.llm.output_caps import CapSupport
from evalfleet_worker.llm.rate_limiter import RateLimiter
from evalfleet_worker.llm.reachability import Reachability
from evalfleet_worker.slots import Slots
from evalfleet_worker.threads import Threads


class WorkerResources:
    def __init__(self, backend: WorkerBackend, worker: str, slots: int, on_fleet: bool) -> None:
        self.backend, self._worker, self.on_fleet = backend, worker, on_fleet
        self.slots, self.round_trips = Slots(slots), RoundTrips()
        self.reachability: defaultdict[str, Reachability] = defaultdict(Reachability)  # by quota
        self.threads = Threads()
        self.admission = CpuAdmission()
        self.connections = Connections(self.threads)
        self.accounts = Accounts(backend, worker)
        self.cap_support: defaultdict[tuple[str | None, str, str], CapSupport] = defaultdict(CapSupport)
        self.limiters: dict[str, RateLimiter] = {}
        self._negotiators: defaultdict[tuple[str | None, str, str], Negotiator] = defaultdict(Negotiator)

    def limiter(self, quota: str) -> RateLimiter:
        if quota not in self.limiters:
            self.limiters[quota] = RateLimiter(self.backend, self._worker, quota, self.round_trips)
        return self.limiters[quota]

    def negotiator(self, spec: ModelSpec) -> Negotiator:
        return self._negotiators[spec.base_url, spec.model, spec.api]
