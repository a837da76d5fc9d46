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

_POLL_SECONDS = 0.1  # for the next in line, and longer for those behind it
_STALL_SECONDS = 1
_TOLERANCE = 0.1  # of what a share has unspent; a smaller change is not worth a commit


def variants_at_once(plan: Plan) -> int:
    """`concurrency` holds for the whole matrix, and nothing but it limits what a user's function calls."""
    target = target_of(plan.spec, plan.answers)
    return 1 if plan.spec.concurrency or (target.functions() and not target.model) else MAX_AT_ONCE


def wait_for_turn(lease: Lease, control: Control) -> bool:
    """Returns False if the run was stopped first. An experiment that is no variant does not wait."""
    experiment = lease.experiment
    if experiment.matrix_pk is None:
        return True
    at_once = variants_at_once(experiment.plan)

    def rule(accounts: Accounts) -> Decision:
        if _place_in_line(accounts, at_once) > 0:
            return Decision(False, accounts.budget)
        peers = min(at_once, 1 + sum(other.is_driven for other in accounts.others))
        return Decision(True, _fair_share(accounts, _spent(accounts.own), peers))

    while not control.requested:
        place = _place_in_line(turns.accounts(lease), at_once)
        if place <= 0 and turns.decide(lease, rule).has_turn:
            return True
        control.note = WAITING
        control.on_progress(Progress(experiment.total, experiment.done, experiment.errored, 0, 0, WAITING))
        time.sleep(min(1, _POLL_SECONDS * max(1, place)))
    return False


class BudgetShare:
    """Keeps a running variant's limit at an even share of what the matrix has left.

    A variant that cannot afford one call with that gives up its turn, and waits until it can have all the rest.
    """

    def __init__(self, lease: Lease, limit: float) -> None:
        self._lease, self.limit, self._has_turn = lease, limit, True
        self.budget: float | None = None  # the matrix's
        self.is_all_that_is_left = False
        self.others_spent = 0.0

    def adjust(self, ledger: LedgerState, stalled_for: float, set_limit: Callable[[float], float]) -> None:
        """`set_limit` changes the ledger's, but never to less than it has spent and held, and returns what it set."""
        accounts, settled = turns.accounts(self._lease), ledger.spent - ledger.held
        peers = 1 + sum(other.has_turn for other in accounts.others)
        self.budget, self.others_spent = accounts.budget, sum(map(_spent, accounts.others))
        wanted = _fair_share(accounts, settled, peers) or self.limit
        is_exact = peers == 1 or self.limit > _unheld(accounts)
        is_worth_it = abs(wanted - self.limit) > NOTHING + (0 if is_exact else _TOLERANCE * (self.limit - settled))

        def grown(accounts: Accounts) -> Decision:
            peers = 1 + sum(other.has_turn for other in accounts.others)
            if peers > 1 and not self._has_turn:
                return Decision(False, self.limit)
            return Decision(True, max(self.limit, _fair_share(accounts, settled, peers) or 0))

        # The ledger gives first and takes last, so that no failure in between lets two variants spend the same money.
        if self._has_turn and peers > 1 and stalled_for > _STALL_SECONDS:
            self.limit = set_limit(NOTHING)
            self._has_turn = turns.decide(self._lease, lambda _: Decision(False, self.limit)).has_turn
        elif self._has_turn and is_worth_it and wanted < self.limit:
            self.limit = set_limit(wanted)
            turns.decide(self._lease, lambda _: Decision(True, self.limit))
        elif (self._has_turn and is_worth_it) or (not self._has_turn and peers == 1):
            self._has_turn, share = turns.decide(self._lease, grown)
            self.limit = set_limit(share or self.limit)
        self.is_all_that_is_left = self._has_turn and peers == 1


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
