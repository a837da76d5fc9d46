"""Finds the examples that an experiment got wrong."""

from sqlalchemy import select, union

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items, scores


def example_ids(db: Database, experiment: Experiment) -> list[str]:
    """Returns the ids of the examples of which any item failed or errored."""
    repetitions = experiment.repetitions
    positions = union(
        select(items.c.item // repetitions).where(items.c.experiment == experiment.pk, items.c.errored),
        select(scores.c.item // repetitions).where(scores.c.experiment == experiment.pk, scores.c.outcome == "failed"),
    )
    wanted = (examples.c.experiment == experiment.pk, examples.c.position.in_(positions))
    return db.fetch_column(select(examples.c.id).where(*wanted))
