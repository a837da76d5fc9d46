"""A matrix is a group of sibling experiments, its variants."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, insert, select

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
    """A name stands for its latest run, so it is a matrix's only if no plain experiment has had it since."""
    if matrix := by_id(db, id_or_name):
        return matrix
    if (matrix := _newest(db, table.c.name == id_or_name)) is None:
        return None
    plain = experiments.lookup(db, id_or_name)
    is_plain = plain and (plain.id == id_or_name or plain.pk > variants_of(db, matrix)[0].pk)
    return None if is_plain else matrix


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
) -> list[Experiment]:
    """Stores the variants. Nobody sees any of them until all are there."""

    def add_matrix(connection: Connection) -> dict[str, object]:
        added = insert(table).values(id=matrix_id, name=name, budget=budget, size=len(new))
        return {"matrix_pk": connection.execute(added.returning(table.c.pk)).scalar_one()}

    return experiments.create_together(db, new, lease_owner, matrix_id, add_matrix)
