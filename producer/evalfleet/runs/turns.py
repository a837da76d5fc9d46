"""Lets the variants of a matrix take turns to run, and share its budget, whichever processes drive them.

Each variant that has a turn holds a share, which is the limit of its own ledger. The shares and what the other
variants have spent never add up to more than the budget. They are evened out as the run goes on.
"""

import time
from collections.abc import Callable

from evalfleet.runs.control import Control, Progress
from evalfleet_collector.store import turns
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.turns import Account, Accounts, Decision
from evalfleet_shared.fleet.ledger import NOTHING, LedgerState
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.targets.registry import target_of

MAX_AT_ONCE = 8
WAITING = "It waits for its turn among the variants of its matrix."

_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 2  # for the next in line, and for those far behind it
_TOLERANCE = 0.1  # of what a share has unspent; a smaller change is not worth a commit


def variants_at_once(plan: Plan) -> int:
    """`concurrency` holds for the whole matrix, and nothing but it limits what a user's function calls."""
    target = target_of(plan.spec, plan.answers)
    return 1 if plan.spec.concurrency or (target.functions() and not target.model) else MAX_AT_ONCE


def running_together(lease: Lease) -> int:
    """Returns how many variants, with this one, may be running. It is 1 for an experiment that is no variant."""
    if lease.experiment.matrix_pk is None:
        return 1
    return _peers(turns.accounts(lease), variants_at_once(lease.experiment.plan))


def wait_for_turn(lease: Lease, control: Control, alone: bool = False) -> bool:
    """Returns False if the run was stopped first. An experiment that is no variant does not wait.

    `alone` is for a variant that could not afford a call with its share. It waits until it can have all the rest.
    """
    experiment = lease.experiment
    if experiment.matrix_pk is None:
        return True
    at_once = variants_at_once(experiment.plan)

    def place_in(accounts: Accounts) -> int:
        return sum(other.has_turn for other in accounts.others) if alone else _place_in_line(accounts, at_once)

    def rule(accounts: Accounts) -> Decision:
        if place_in(accounts) > 0:
            return Decision(False, accounts.budget)
        peers = 1 if alone else _peers(accounts, at_once)
        return Decision(True, _fair_share(accounts, _spent(accounts.own), peers))

    if alone:
        turns.decide(lease, lambda accounts: Decision(False, accounts.budget))
    while not control.requested:
        accounts = turns.accounts(lease)
        place, own = place_in(accounts), accounts.own
        if place <= 0 and turns.decide(lease, rule).has_turn:
            return True
        control.note = WAITING
        control.on_progress(Progress(experiment.total, own.done, own.errored, 0, 0, WAITING))
        time.sleep(min(_MAX_POLL_SECONDS, _POLL_SECONDS * max(1, place)))
    return False


class BudgetShare:
    """Keeps a running variant's limit at an even share of what the matrix has left."""

    def __init__(self, lease: Lease, limit: float) -> None:
        self._lease, self.limit = lease, limit
        self.budget: float | None = None  # the matrix's
        self.is_all_that_is_left = False
        self.others_spent = self.others_at_risk = 0.0  # the first includes the second

    def adjust(self, ledger: LedgerState, set_limit: Callable[[float], float]) -> None:
        """`set_limit` changes the ledger's, but never to less than it has spent and held, and returns what it set."""
        accounts, settled = turns.accounts(self._lease), ledger.spent - ledger.held
        self.budget, self.others_spent = accounts.budget, sum(map(_spent, accounts.others))
        self.others_at_risk = sum(other.at_risk for other in accounts.others)

        def fair_share(accounts: Accounts) -> float:
            return _fair_share(accounts, settled, 1 + sum(other.has_turn for other in accounts.others)) or self.limit

        is_alone, wanted = not any(other.has_turn for other in accounts.others), fair_share(accounts)
        tolerance = 0 if is_alone or self.limit > _unheld(accounts) else _TOLERANCE * (self.limit - settled)
        # The ledger gives first and takes last, so that no failure in between lets two variants spend the same money.
        if wanted < self.limit - tolerance - NOTHING:
            self.limit = set_limit(wanted)
            turns.decide(self._lease, lambda _: Decision(True, self.limit))
        elif wanted > self.limit + tolerance + NOTHING:
            grown = turns.decide(self._lease, lambda latest: Decision(True, max(self.limit, fair_share(latest))))
            self.limit = set_limit(grown.share or self.limit)
        self.is_all_that_is_left = is_alone


def _peers(accounts: Accounts, at_once: int) -> int:
    return min(at_once, 1 + sum(other.is_driven for other in accounts.others))


def _place_in_line(accounts: Accounts, at_once: int) -> int:
    """Returns how many variants must end before this one may start. The earlier in the matrix go first."""
    own = accounts.own
    ahead = sum(other.has_turn or (other.is_driven and other.pk < own.pk) for other in accounts.others)
    return ahead - at_once + 1


def _spent(account: Account) -> float:
    return account.charged + account.at_risk


def _fair_share(accounts: Accounts, settled: float, peers: int) -> float | None:
    """Returns what this variant has spent, with its part of the rest as far as no other variant holds that."""
    if accounts.budget is None:
        return None
    gone = sum(other.charged if other.has_turn else _spent(other) for other in accounts.others)
    share = settled + max(0.0, accounts.budget - settled - gone) / peers
    return max(NOTHING, min(share, _unheld(accounts)))  # a limit of 0 would read as none


def _unheld(accounts: Accounts) -> float:
    """Returns the part of the budget that no other variant has spent or holds."""
    held = sum(max(other.share if other.has_turn else 0, _spent(other)) for other in accounts.others)
    return (accounts.budget or 0) - held
