"""A worker's own record of what it has reserved and spent, from which a driver rebuilds a ledger that is lost."""

import asyncio
import math
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field

from evalfleet_shared.fleet.backend import RedisUnavailable, WorkerBackend
from evalfleet_shared.fleet.ledger import Balance, Hold, Outputs
from evalfleet_shared.fleet.messages import Account

_FORGET_SECONDS = 900
_RETRY_SECONDS = 0.25
LAST_TRY_SECONDS = 1


@dataclass
class _Book:
    """The calls under one ledger."""

    charged: float = 0
    holds: dict[str, Hold] = field(default_factory=dict)
    used: float = 0


@dataclass
class Knowledge:
    """What this worker last heard of an experiment's ledger, so that no call needs a round trip to ask."""

    balance: Balance = field(default_factory=Balance)
    heard_at: float = -math.inf
    is_current: bool = False  # no call of this worker's has settled since
    outputs: defaultdict[str, Outputs] = field(default_factory=lambda: defaultdict(Outputs))


class Accounts:
    def __init__(self, backend: WorkerBackend, worker: str) -> None:
        self._backend, self._worker = backend, worker
        self._books: defaultdict[str, _Book] = defaultdict(_Book)  # by ledger
        self._unsent: list[tuple[str, Hold, float, Outputs]] = []
        self._resending: asyncio.Task[None] | None = None
        self.known: defaultdict[str, Knowledge] = defaultdict(Knowledge)  # by experiment key

    def new_call(self) -> str:
        return f"{self._worker} {secrets.token_hex(8)}"

    def statement(self) -> dict[str, Account]:
        """Returns the accounts for a heartbeat, and forgets those that have long been idle."""
        long_ago = time.monotonic() - _FORGET_SECONDS
        for ledger in [ledger for ledger, book in self._books.items() if not book.holds and book.used < long_ago]:
            del self._books[ledger]
        for key in [key for key, known in self.known.items() if -math.inf < known.heard_at < long_ago]:
            del self.known[key]
        return {
            ledger: Account(
                charged=book.charged,
                held=sum(hold.amount for hold in book.holds.values()),
                likely=sum(hold.likely for hold in book.holds.values()),
            )
            for ledger, book in self._books.items()
        }

    async def reserve(self, key: str, hold: Hold) -> Balance | None:
        """Returns None if the experiment has no permit, or Redis does not answer."""
        try:
            balance = await self._backend.reserve(key, hold)
        except (RedisUnavailable, asyncio.CancelledError) as error:
            self._send_later(key, hold, 0, Outputs())  # the ledger may have granted it
            if isinstance(error, RedisUnavailable):
                return None
            raise
        if balance:
            known = self.known[key]
            known.balance, known.heard_at, known.is_current = balance, time.monotonic(), True
            known.outputs[hold.kind] = known.outputs[hold.kind].merged(balance.outputs)
            if balance.granted:
                self._books[balance.ledger].holds[hold.call] = hold
        return balance

    async def charge(self, key: str, ledger: str, hold: Hold, amount: float, news: Outputs) -> None:
        book, known = self._books[ledger], self.known[key]
        if book.holds.pop(hold.call, None) is None:
            return
        book.charged, book.used = book.charged + amount, time.monotonic()
        known.outputs[hold.kind] = known.outputs[hold.kind].plus(news)
        news = known.outputs[hold.kind]._replace(replies=news.replies)  # a rebuilt ledger learns it all again
        try:
            await self._backend.charge(key, hold, amount, news)
        except (RedisUnavailable, asyncio.CancelledError) as error:
            self._send_later(key, hold, amount, news)
            if not isinstance(error, RedisUnavailable):
                raise
        known.is_current = False

    async def close(self) -> None:
        """What is still unsent is written off by the driver, once this worker has left."""
        if self._resending is not None:
            await asyncio.wait([self._resending], timeout=LAST_TRY_SECONDS)  # Redis may have just come back
            self._resending.cancel()
            await asyncio.wait([self._resending])

    def _send_later(self, key: str, hold: Hold, amount: float, news: Outputs) -> None:
        self._unsent.append((key, hold, amount, news))
        if self._resending is None or self._resending.done():
            self._resending = asyncio.create_task(self._resend())

    async def _resend(self) -> None:
        while self._unsent:
            await asyncio.sleep(_RETRY_SECONDS)
            unsent, self._unsent = self._unsent, []
            outcomes = await asyncio.gather(*(self._backend.charge(*each) for each in unsent), return_exceptions=True)
            self._unsent += [each for each, outcome in zip(unsent, outcomes, strict=True) if outcome is not None]
