"""A matrix is a group of sibling experiments, its variants."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, insert, select, update

from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment, NewExperiment
from evalfleet_collector.store.tables import experiments as variants
from evalfleet_collector.store.tables import matrices as table


@dataclass(frozen=True)
class Matrix:
    pk: int
    id: str
    name: str
    budget: float | None  # for all its variants together
    size: int  # how many variants it was made with; some may have been deleted


def _newest(db: Database, condition: ColumnElement[bool]) -> Matrix | None:
    has_variants = exists().where(variants.c.matrix_pk == table.c.pk, variants.c.ready)
    found = db.fetch(select(table).where(condition, has_variants).order_by(table.c.pk.desc()).limit(1))
    return Matrix(**found[0]._asdict()) if found else None


def by_id(db: Database, matrix_id: str) -> Matrix | None:
    return _newest(db, table.c.id == matrix_id)


def of(db: Database, experiment: Experiment) -> Matrix | None:
    return None if experiment.matrix_pk is None else _newest(db, table.c.pk == experiment.matrix_pk)


def lookup(db: Database, id_or_name: str) -> Matrix | None:
    variant = experiments.variant_meant_by(db, id_or_name)
    return of(db, variant) if variant else None


def variants_of(db: Database, matrix: Matrix) -> list[Experiment]:
    """Returns them in the order of the matrix's combinations."""
    return experiments.where(db, variants.c.matrix_pk == matrix.pk)[::-1]


def create(
    db: Database,
    matrix_id: str,
    name: str,
    budget: float | None,
    new: Sequence[NewExperiment],
    lease_owner: str | None = None,
) -> tuple[Matrix, list[Experiment]]:
    """Stores the variants. Nobody sees any of them until all are there."""

    def add_matrix(connection: Connection) -> dict[str, object]:
        added = insert(table).values(id=matrix_id, name=name, budget=budget, size=len(new))
        return {"matrix_pk": connection.execute(added.returning(table.c.pk)).scalar_one()}

    created = experiments.create_together(db, new, lease_owner, matrix_id, add_matrix)
    return Matrix(created[0].matrix_pk or 0, matrix_id, name, budget, len(new)), created


def set_budget(db: Database, variant: Experiment, budget: float) -> None:
    """Sets the budget of the variant's matrix."""
    db.write(update(table).where(table.c.pk == variant.matrix_pk).values(budget=budget))


def queued_or_running(db: Database, name: str) -> list[Experiment]:
    """Returns such variants of the matrices of this name."""
    named = select(table.c.pk).where(table.c.name == name)
    return experiments.where(db, experiments.IS_ACTIVE, variants.c.matrix_pk.in_(named))
