"""Chooses the items that `rows` lists and `export` writes."""

from collections.abc import Sequence

from evalfleet_collector.store import search
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.search import RowFilter


def select_items(
    db: Database, experiment: Experiment, wanted: RowFilter, example_id: str | None = None, not_run: bool = False
) -> Sequence[int]:
    """Returns their numbers, in the dataset's order.

    With `not_run`, items with no answer count too, unless the filter asks about answers or scores. Raises Refused for
    a metric, a column, a value or an example that the experiment lacks.
    """
    if wanted.metric is not None:
        search.check_metric(db, experiment, wanted.metric)
    positions = search.find_examples(db, experiment, wanted.where) if wanted.where else None
    if example_id is not None:
        position = search.find_example(db, experiment, example_id)
        positions = [position] if positions is None or position in positions else []
    if wanted == RowFilter(where=wanted.where) and (not_run or experiment.done == experiment.total):
        return range(experiment.total) if positions is None else search.items_of(experiment, positions)
    return search.all_items(db, experiment, wanted, positions)
