"""Lists experiments together with the matrices that they belong to."""

from sqlalchemy import ColumnElement, func, select, true

from evalfleet_collector.store import experiments, matrices
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.matrices import Matrix
from evalfleet_collector.store.tables import experiments as table
from evalfleet_collector.store.tables import matrices as groups
from evalfleet_shared.errors import Problem, Refused


def members_of(db: Database, id_or_name: str) -> tuple[list[Experiment], Matrix | None]:
    """Returns a matrix's variants with the matrix, or else one experiment. Raises Refused if there is neither."""
    if matrix := matrices.lookup(db, id_or_name):
        return matrices.variants_of(db, matrix), matrix
    return [experiments.find(db, id_or_name)], None


def counterpart(db: Database, matrix: Matrix, experiment: Experiment) -> Experiment:
    """Returns the matrix's variant that has this experiment's labels. Raises Refused if there is none."""
    variants = matrices.variants_of(db, matrix)
    if found := next((each for each in variants if each.plan.variant == experiment.plan.variant), None):
        return found
    what = f"{matrix.id} is a matrix, and has no variant with the labels of {experiment.id}."
    raise Refused(Problem(what, f"Name one of its variants, such as {variants[0].id}."))


def runs_of(db: Database, name: str | None, limit: int | None, offset: int) -> list[Experiment]:
    """Returns the newest first. A matrix's name, or its id, stands for its variants."""
    limit = limit and min(limit, 2**63 - 1)  # the largest that SQL takes
    return experiments.where(db, _listed(name), limit=limit, offset=offset)


def count_runs(db: Database, name: str | None) -> int:
    return int(db.fetch_column(select(func.count()).where(table.c.ready, experiments.IS_LISTED, _listed(name)))[0])


def _listed(name: str | None) -> ColumnElement[bool]:
    if name is None:
        return true()
    named = select(groups.c.pk).where((groups.c.name == name) | (groups.c.id == name))
    return (table.c.name == name) | table.c.matrix_pk.in_(named)


def matrix_ids(db: Database, variants: list[Experiment]) -> dict[int | None, str]:
    """Returns the ids of these experiments' matrices, and perhaps of others, by primary key."""
    if not (pks := [each.matrix_pk for each in variants if each.matrix_pk is not None]):
        return {}
    return dict(db.fetch(select(groups.c.pk, groups.c.id).where(groups.c.pk.between(min(pks), max(pks)))))
