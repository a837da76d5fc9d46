"""Checks the `cluster` column against the examples that will be run."""

import shlex
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from evalfleet.datasets.columns import spelling_of
from evalfleet.datasets.spool import Spool
from evalfleet_collector.analysis.summary.clusters import Clustering, cluster, fields_in, label_in
from evalfleet_collector.formatting import counted
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.records.conditions import NO_CELL, Fields, cell_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.plan import Plan

_KEY = ("cluster",)
_FEW_CLUSTERS = 10
_SAMPLE = 1000  # examples, whose columns are the dataset's


def with_checked_clusters(plan: Plan, spool: Spool) -> Plan:
    """Returns the plan with the column as the dataset spells it, and with any warnings. Raises Refused."""
    if (named := plan.spec.cluster) is None:
        return plan
    columns = dict.fromkeys(name for example in islice(spool.examples(), _SAMPLE) for name in example.columns)
    cells = _Cells(named if named in columns else spelling_of(named, columns))
    clustering = cluster(cells.noting(fields_in(data for _, data in spool.stored_form())), cells.column)
    if not cells.exists:
        raise Refused(Problem(f"the dataset has no column {named!r}.", suggest(named, columns), key=_KEY))
    if cells.blank == spool.count:
        raise Refused(Problem(f"{named!r} is blank in every row.", "Fill it in, or name another column.", key=_KEY))
    found = [*cells.warnings(), *_size_warnings(clustering, spool.partial)]
    if spool.partial and clustering.are_tasks(plan.spec.repetitions):
        found += _cut_warnings(clustering, shlex.split(plan.selection or ""))
    warnings = [*plan.warnings, *(str(Problem(what, fix, key=_KEY)) for what, fix in found)]
    return plan.model_copy(
        update={"spec": plan.spec.model_copy(update={"cluster": cells.column}), "warnings": warnings}
    )


def paired_column(sides: Sequence[Experiment]) -> str | None:
    """Returns the `cluster` of a pairwise experiment: the candidates' or else the base's.

    Its `id` column tells even turns apart, so that is left to the default.
    """
    columns = (side.plan.spec.cluster for side in (*sides[1:], sides[0]))
    return next((column for column in columns if column not in (None, "id")), None)


def cluster_cell(column: str | None, versions: Sequence[Example]) -> dict[str, Any]:
    """Returns the column, from another side's version of an example, if the first candidate's lacks it."""
    if column is None or cell_in(vars(versions[1]), column) is not NO_CELL:
        return {}
    cells = (cell_in(vars(each), column) for each in versions)
    return next(({column: cell} for cell in cells if cell is not NO_CELL), {})


class _Cells:
    """Notes what looks like a slip in the column, as the examples pass."""

    def __init__(self, column: str) -> None:
        self.column, self.exists, self.blank, self._first_blank = column, False, 0, ""
        self._labels, self._folded_labels = array("q"), array("q")

    def noting(self, examples: Iterable[Fields]) -> Iterator[Fields]:
        for example in examples:
            cell = cell_in(example, self.column)
            self.exists = self.exists or cell is not NO_CELL
            if label := label_in(cell):
                self._labels.append(hash(label))
                self._folded_labels.append(hash(unicodedata.normalize("NFKC", label).casefold().rstrip(".")))
            else:
                self.blank, self._first_blank = self.blank + 1, self._first_blank or example["id"]
            yield example

    def warnings(self) -> Iterator[tuple[str, str]]:
        if self.blank:
            what = f"{self.column!r} is blank in {counted(self.blank, 'example')}, such as {self._first_blank!r}."
            yield what, "Each such row is a cluster of its own. If it belongs with others, fill it in."
        if len(np.unique(self._folded_labels)) < len(np.unique(self._labels)):
            what = f"some values of {self.column!r} differ only in case, a final period or their Unicode form."
            yield what, "They are separate clusters."


def _cut_warnings(clustering: Clustering, selection: list[str]) -> Iterator[tuple[str, str]]:
    """Yields a warning if the run's options may have left out some trials of a task. `--where` says which it wants."""
    options, units = set(selection[::2]), clustering.units
    fix = f"To run whole clusters, use --where {shlex.quote(f'{clustering.column}=VALUE')}."
    if "--only-failed" in options:
        yield "the rows that passed are left out of their clusters, so pass@k and pass^k are not the tasks' own.", fix
    elif options != {"--where"} and (not units.clusters or units.sizes.min() < units.sizes.max()):
        yield "this run may have only a part of a cluster, and pass@k and pass^k stop at the smallest.", fix


def _size_warnings(clustering: Clustering, is_partial: bool) -> Iterator[tuple[str, str]]:
    column, units = clustering.column, clustering.units
    if not units.clusters and units.examples > 1:
        fix = "It takes only some of the dataset." if is_partial else "Name the column that they share."
        yield f"no two rows of this run share a value of {column!r}, so nothing is clustered.", fix
    if units.clusters == 1:
        what = f"every row has the same {column!r}, so there is one cluster, and no difference can be significant."
        yield what, "Name a column that tells independent groups of rows apart."
    elif units.clusters and units.effective < _FEW_CLUSTERS:
        worth = f", so unequal that they count as {units.effective:.1f}" if units.effective < 0.8 * units.count else ""
        what = f"{column!r} makes {'' if worth else 'only '}{counted(units.count, 'cluster')}{worth}."
        yield what, "Intervals are rough, and a real drop may not be significant. For categories, use `show --by`."
