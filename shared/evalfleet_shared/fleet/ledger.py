"""The ledger, which holds an experiment's spend and reservations for all workers. Amounts are in USD."""

import math
import threading
from typing import NamedTuple, Self

NOTHING = 1e-9  # what rounding may leave of a sum that should be 0


class BudgetState(NamedTuple):
    """The budget, as the store knows it."""

    budget: float | None = None
    max_spent: float = 0  # where a new ledger starts
    min_spent: float = 0  # a ledger that shows less is stale
    ledger: str = ""  # the id that a new ledger takes
    rebuilt: bool = False  # it replaces a lost ledger, and grants nothing until it is corrected


class LedgerState(NamedTuple):
    id: str = ""
    spent: float = 0  # with what is held
    held: float = 0  # by reservations
    prior: float = 0  # the part of `spent` that belongs to lost ledgers
    prior_held: float = 0
    closed: bool = False

    @classmethod
    def parse(cls, fields: list[str]) -> Self:
        name, spent, held, prior, prior_held, closed = fields
        return cls(name, float(spent), float(held), float(prior), float(prior_held), closed == "1")


class Correction(NamedTuple):
    """Sets a ledger's figures for lost ledgers, and writes off the reservations of any worker that is not listed."""

    ledger: str
    prior: float
    prior_held: float
    closed: bool
    workers: list[str]


class Outputs(NamedTuple):
    """What the replies to one kind of call, that of a model in a role, have shown."""

    replies: int = 0
    largest: int = 0  # in tokens
    overran: bool = False  # tokens were billed that a cap did not bound

    def merged(self, other: "Outputs") -> "Outputs":
        return Outputs(
            max(self.replies, other.replies), max(self.largest, other.largest), self.overran or other.overran
        )

    def plus(self, news: "Outputs") -> "Outputs":
        return self.merged(news)._replace(replies=self.replies + news.replies)


class Hold(NamedTuple):
    """A request for a reservation."""

    call: str  # the worker's id, a space, and a name of the call's own
    amount: float
    likely: float = 0  # what it counts as, if its worker dies
    spare: float = 0  # the share of the unspent budget that it must leave free, unless it is the only one
    kind: str = ""


class Balance(NamedTuple):
    """The ledger's reply to a Hold."""

    granted: bool = False
    ledger: str = ""
    unspent: float = math.inf
    room: float = math.inf  # what is neither spent nor held
    outputs: Outputs = Outputs()

    def free(self, spare: float) -> float:
        """Returns what a call may take that must leave that share of the unspent budget, unless it is alone."""
        return self.room - (spare * self.unspent if spare and self.unspent - self.room > NOTHING else 0)

    def has_room_for(self, hold: Hold) -> bool:
        return not hold.amount or hold.amount <= self.free(hold.spare)


def kind_of_call(role: str, model: str) -> str:
    return f"{role} {model}"


class LocalLedger:
    """Does in memory what the Lua scripts do. It is never lost, and its one worker never dies before it."""

    def __init__(self, opening: BudgetState) -> None:
        self._id, self._lock = opening.ledger, threading.Lock()
        self._budget, self._charged = opening.budget, opening.max_spent
        self._holds: dict[str, float] = {}
        self._held = 0.0
        self._outputs: dict[str, Outputs] = {}

    def state(self) -> LedgerState:
        with self._lock:
            return LedgerState(self._id, self._charged + self._held, self._held)

    def set_budget(self, budget: float) -> float:
        with self._lock:
            self._budget = max(budget, self._charged + self._held)
            return self._budget

    def reserve(self, hold: Hold) -> Balance:
        with self._lock:
            unspent, outputs = (self._budget or math.inf) - self._charged, self._outputs.get(hold.kind, Outputs())
            balance = Balance(hold.call in self._holds, self._id, unspent, unspent - self._held, outputs)
            if balance.granted or not balance.has_room_for(hold):
                return balance
            self._holds[hold.call] = hold.amount
            self._held += hold.amount
            return balance._replace(granted=True, room=unspent - self._held)

    def charge(self, hold: Hold, amount: float, news: Outputs) -> None:
        with self._lock:
            if hold.call in self._holds:
                self._held -= self._holds.pop(hold.call)
                self._held = self._held if self._holds else 0.0
                self._charged += amount
                self._outputs[hold.kind] = self._outputs.get(hold.kind, Outputs()).plus(news)
