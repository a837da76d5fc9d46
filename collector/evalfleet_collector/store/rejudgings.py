"""A re-judging is a hidden experiment that scores some of a baseline's answers again, for the one that it explains."""

from collections.abc import Iterable, Sequence

from sqlalchemy import func, insert, select, update

from evalfleet_collector.store import experiments, images, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import CHUNK_ROWS, Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.tables import examples, usage
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.fleet.messages import Spend


def of(db: Database, owner: Experiment, base: Experiment) -> Experiment | None:
    return next(
        iter(experiments.where(db, table.c.owner_pk == owner.pk, table.c.parent_pk == base.pk, owned=True)), None
    )


def owned_by(db: Database, owner: Experiment) -> list[Experiment]:
    return experiments.where(db, table.c.owner_pk == owner.pk, owned=True)


def running(db: Database) -> list[Experiment]:
    return experiments.where(db, table.c.owner_pk.is_not(None), table.c.lease_until > db.now, owned=True)


def example_ids(db: Database, rejudging: Experiment) -> set[str]:
    return set(db.fetch_column(select(examples.c.id).where(examples.c.experiment == rejudging.pk)))


def extend(lease: Lease, added: Sequence[tuple[str, str]], digests: Iterable[str]) -> None:
    """Adds examples, each given as its id and its JSON, whose images the store already holds."""
    db, rejudging = lease.db, lease.experiment
    this = update(table).where(table.c.pk == rejudging.pk)
    unused = sorted(set(digests).difference(images.used_by(db, rejudging.pk)))
    images.add(db, rejudging.pk, unused, dict[str, bytes]().__getitem__, this.values(total=table.c.total))
    for start in range(0, len(added), CHUNK_ROWS):
        chunk = enumerate(added[start : start + CHUNK_ROWS], rejudging.example_count + start)
        values = [{"experiment": rejudging.pk, "position": n, "id": id, "data": data} for n, (id, data) in chunk]
        with lease.writing() as connection:
            connection.execute(insert(examples), values)
            connection.execute(this.values(total=table.c.total + len(values) * rejudging.repetitions))


def spend_against_budget(db: Database, experiment: Experiment) -> list[Spend]:
    """Returns the experiment's own spend, and that of its re-judgings."""
    return [part for each in (experiment, *owned_by(db, experiment)) for part in rows.spend_of(db, each)]


def spent_by(db: Database, spenders: Sequence[Experiment]) -> float:
    """Returns what a budget counts for these experiments and their re-judgings, in USD."""
    pks = [each.pk for each in spenders]
    chosen = table.c.pk.in_(pks) | table.c.owner_pk.in_(pks)
    charged = select(func.sum(usage.c.charged)).where(usage.c.experiment.in_(select(table.c.pk).where(chosen)))
    at_risk = select(func.sum(table.c.at_risk)).where(chosen)
    return sum(db.fetch_column(query)[0] or 0.0 for query in (charged, at_risk))
