"""Records which variants of a matrix have a turn to run, and the share of its budget that each may spend."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection, false, func, select, update

from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import experiments, matrices, usage


class Account(NamedTuple):
    """Amounts are in USD."""

    pk: int
    is_driven: bool
    has_turn: bool
    share: float  # the most that it may have spent, while it has a turn
    charged: float
    at_risk: float
    done: int
    errored: int


class Accounts(NamedTuple):
    budget: float | None
    own: Account
    others: list[Account]


class Decision(NamedTuple):
    has_turn: bool
    share: float | None  # None without a budget


def accounts(lease: Lease) -> Accounts:
    with lease.db.reading() as connection:
        return _accounts(lease, connection)


def decide(lease: Lease, rule: Callable[[Accounts], Decision]) -> Decision:
    """Stores what the rule returns, while no other variant can do the same. Raises LeaseLost."""
    with lease.writing() as connection:
        connection.execute(select(matrices.c.pk).where(matrices.c.pk == lease.experiment.matrix_pk).with_for_update())
        decision = rule(_accounts(lease, connection))
        values = {"turn_epoch": lease.epoch if decision.has_turn else None, "budget": decision.share}
        connection.execute(update(experiments).where(experiments.c.pk == lease.experiment.pk).values(values))
    return decision


def _accounts(lease: Lease, connection: Connection) -> Accounts:
    variant = experiments.c
    is_driven = func.coalesce(variant.lease_until > lease.db.now, false())
    has_turn = is_driven & func.coalesce(variant.turn_epoch == variant.lease_epoch, false())
    spender = experiments.alias().c  # the variant, or a re-judging that belongs to it
    is_its_own = (spender.pk == variant.pk) | (spender.owner_pk == variant.pk)
    charged = select(func.coalesce(func.sum(usage.c.charged), 0.0)).where(usage.c.experiment == spender.pk, is_its_own)
    at_risk = select(func.sum(spender.at_risk)).where(is_its_own)
    columns = (variant.pk, is_driven, has_turn, func.coalesce(variant.budget, 0.0), charged.scalar_subquery())
    query = select(matrices.c.budget, *columns, at_risk.scalar_subquery(), variant.done, variant.errored)
    query = query.join(matrices, matrices.c.pk == variant.matrix_pk)
    rows = connection.execute(query.where(matrices.c.pk == lease.experiment.matrix_pk)).all()
    found = {row[1]: Account(*row[1:]) for row in rows}
    return Accounts(rows[0][0], found.pop(lease.experiment.pk), list(found.values()))
