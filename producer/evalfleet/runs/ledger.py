"""Keeps the ledger true when Redis loses it, or a worker dies with reservations in hand.

Each worker's heartbeat states what it has charged and holds under each ledger. A rebuilt ledger grants nothing until
every worker has stated that afresh, and then counts exactly those amounts, as the calls that were in flight settle.
"""

import math
from dataclasses import dataclass

from evalfleet_shared.fleet.backend import WORKER_SECONDS, FleetView
from evalfleet_shared.fleet.ledger import NOTHING, Correction, LedgerState
from evalfleet_shared.fleet.messages import Account, WorkerState

_UNSEEN_BEATS = 2  # a worker that died with Redis may have gone on for this long after the last heartbeat that was read


@dataclass
class _Statement:
    """The latest that is known of one worker's account under one ledger."""

    account: Account
    beat: int
    growth: float  # of its charges, since the heartbeat before
    is_listed: bool = True

    @property
    def held(self) -> float:
        return self.account.held if self.is_listed else 0

    @property
    def total(self) -> float:
        unseen = self.account.likely + _UNSEEN_BEATS * self.growth
        return self.account.charged + (self.held if self.is_listed else unseen)


class LedgerKeeper:
    def __init__(self) -> None:
        self._workers: set[str] = set()
        self._statements: dict[tuple[str, str], _Statement] = {}  # by ledger and worker
        self._unstated: dict[str, float] = {}  # by ledger: the spend in it that no statement covers
        self._awaited: dict[str, float] = {}  # by worker: the first heartbeat read since the loss
        self._closed_at: float | None = None

    def note_loss(self) -> None:
        self._awaited, self._closed_at = dict.fromkeys(self._workers | self._awaited.keys(), math.inf), None

    def correction(self, view: FleetView, now: float) -> Correction | None:
        """Reads the heartbeats, and returns what must be put right. `corrected` must follow."""
        ledger, live = view.ledger, {worker.id: worker for worker in view.workers}
        is_new = ledger.id not in self._unstated
        known = len(self._statements)
        self._read(live, {ledger.id, *self._unstated})
        if not is_new and len(self._statements) > known:  # a worker that was taken for dead may be back
            self._unstated[ledger.id] = min(self._unstated[ledger.id], self._unstated_in(ledger))
        closed = ledger.closed and self._is_awaiting(live, now)
        prior, held = (ledger.prior, ledger.prior_held) if closed else self._prior(ledger.id)
        has_changed = abs(prior - ledger.prior) + abs(held - ledger.prior_held) > NOTHING or closed != ledger.closed
        if is_new or has_changed or self._workers - live.keys() or self._departed(ledger.id):
            return Correction(ledger.id, prior, held, closed, list(live))
        self._workers = set(live)
        return None

    def corrected(self, correction: Correction, ledger: LedgerState) -> None:
        left, self._workers = self._workers.difference(correction.workers), set(correction.workers)
        if ledger.id in self._unstated and not (left or self._departed(ledger.id)):
            return
        # Only now and then, since a heartbeat is a little behind the ledger, and what lies between counts twice.
        for key in self._departed(ledger.id):
            del self._statements[key]
        self._unstated[ledger.id] = self._unstated_in(ledger)

    def _unstated_in(self, ledger: LedgerState) -> float:
        stated = sum(each.account.charged for (name, _), each in self._statements.items() if name == ledger.id)
        settled = ledger.spent - ledger.held - (ledger.prior - ledger.prior_held)
        return max(0.0, settled - stated)

    def _read(self, live: dict[str, WorkerState], ledgers: set[str]) -> None:
        for statement in self._statements.values():
            statement.is_listed = False
        for worker in live.values():
            for ledger in ledgers & worker.accounts.keys():
                account, old = worker.accounts[ledger], self._statements.get((ledger, worker.id))
                if old and worker.beat <= old.beat:  # the same heartbeat, or one from a snapshot
                    old.is_listed = True
                else:
                    growth = max(0.0, account.charged - old.account.charged) if old else 0
                    self._statements[ledger, worker.id] = _Statement(account, worker.beat, growth)

    def _is_awaiting(self, live: dict[str, WorkerState], now: float) -> bool:
        """It takes a second heartbeat, since the first may have been made before the loss."""
        self._closed_at = now if self._closed_at is None else self._closed_at
        for worker in live.values():
            self._awaited[worker.id] = min(worker.beat, self._awaited.get(worker.id, math.inf))
        silent = any(name not in live or live[name].beat <= first for name, first in self._awaited.items())
        if silent and now - self._closed_at < WORKER_SECONDS:
            return True
        self._awaited = {}
        self._closed_at = -math.inf  # until the next loss, even if the correction has to be sent again
        return False

    def _prior(self, current: str) -> tuple[float, float]:
        lost = [statement for (ledger, _), statement in self._statements.items() if ledger != current]
        unstated = sum(amount for ledger, amount in self._unstated.items() if ledger != current)
        return unstated + sum(statement.total for statement in lost), sum(statement.held for statement in lost)

    def _departed(self, current: str) -> list[tuple[str, str]]:
        return [key for key, statement in self._statements.items() if key[0] == current and not statement.is_listed]
