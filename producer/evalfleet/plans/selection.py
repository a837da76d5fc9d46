"""Chooses the part of a dataset that a run takes."""

import heapq
import shlex
import unicodedata
from collections import Counter
from dataclasses import dataclass
from operator import itemgetter

from evalfleet.datasets.spool import Spool
from evalfleet_collector.formatting import counted
from evalfleet_collector.store import failures, listing
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.conditions import Condition, Conditions, cell_in, values_in


@dataclass(frozen=True)
class Selection:
    """The examples that failed and meet the conditions, then a sample of those, and then the first of that."""

    limit: int | None = None
    sample: int | None = None
    seed: int | None = None
    where: tuple[str, ...] = ()  # each is COLUMN=VALUE
    only_failed: str | None = None  # the id or the name of an experiment or a matrix

    def __post_init__(self) -> None:
        for name, count in (("limit", self.limit), ("sample", self.sample)):
            if count is not None and not (type(count) is int and count > 0):
                raise Refused(f"{name} should be a whole number above 0.")
        if self.seed is not None and (self.sample is None or type(self.seed) is not int):
            raise Refused(Problem("A seed is a whole number that chooses a sample.", "Give the sample's size too."))
        Conditions.parse(self.where)

    @property
    def rows_to_read(self) -> int | None:
        """A limit alone spares reading the rest of the dataset."""
        return None if self.sample or self.where or self.only_failed is not None else self.limit

    def __str__(self) -> str:
        options = [
            ("--only-failed", self.only_failed),
            *(("--where", condition) for condition in self.where),
            *(("--sample", self.sample), ("--seed", self.seed), ("--limit", self.limit)),
        ]
        return shlex.join(str(word) for option in options if option[1] is not None for word in option)

    def apply(self, spool: Spool, db: Database) -> list[str]:
        """Drops the other examples from the spool, and returns warnings. Raises Refused if none would be left."""
        if self.rows_to_read or self == Selection():
            return []
        kept, warnings = dict(enumerate(spool.ids())), list[str]()
        if self.only_failed is not None:
            kept, warnings = _failed_before(db, self.only_failed, kept)
        if self.where:
            conditions = Conditions.parse(self.where)
            meeting = conditions.select(enumerate(spool.examples()), itemgetter(1))
            kept = {position: kept[position] for position, _ in meeting if position in kept}
            if not kept:
                raise Refused(Problem(f"No example is left by {self}.", "Leave out one of the conditions."))
            warnings += [each for condition in conditions.each for each in _near_misses(condition, spool)]
        positions = list(kept)
        if self.sample:  # by id, so that adding or moving rows changes little of it
            positions = sorted(heapq.nsmallest(self.sample, kept, key=lambda at: digest(self.seed or 0, kept[at])))
        spool.keep(positions[: self.limit])
        return warnings if spool.partial else []


def _near_misses(condition: Condition, spool: Spool) -> list[str]:
    """A column that people fill in has `Billing` beside `billing`, and those rows would be left out unseen."""

    def loosely(value: str) -> str:
        return unicodedata.normalize("NFKC", value).casefold().rstrip(".")

    wanted, cells = set(map(loosely, condition.values)), (cell_in(vars(e), condition.column) for e in spool.examples())
    unmet = (value for cell in cells if not condition.met_by(cell) for value in values_in(cell))
    return [
        f"--where leaves out {counted(count, 'example')} whose {condition.column} is spelt {value!r}."
        for value, count in Counter(value for value in unmet if value and loosely(value) in wanted).most_common(3)
    ]


def _failed_before(db: Database, choice: str, ids: dict[int, str]) -> tuple[dict[int, str], list[str]]:
    """Of a matrix, it takes what failed in any variant, so that all of them get the same examples."""
    sources, matrix = listing.members_of(db, choice)
    source = (matrix or sources[0]).id
    if not (failed := {example_id for each in sources for example_id in failures.example_ids(db, each)}):
        fix = "An item fails only by a metric that is true or false, or has a threshold."
        raise Refused(Problem(f"no item of {source} failed or errored.", fix, "--only-failed"))
    if not (kept := {position: each for position, each in ids.items() if each in failed}):
        what = f"the dataset has none of the {counted(len(failed), 'example')} that failed in {source}."
        raise Refused(Problem(what, "Examples are matched by their ids.", "--only-failed"))
    warnings = [
        f"Only what failed in {source} was run. Some examples pass by chance on a second try, and a fix can break"
        " others, so run them all before you rely on it."
    ]
    if gone := len(failed) - len(kept):
        warnings.append(f"The dataset no longer has {gone:,} of the {len(failed):,} examples that failed in {source}.")
    if undone := sum(each.total - each.done for each in sources):
        warnings.append(f"{source} has {counted(undone, 'item')} still to do, which were not taken as failed.")
    return kept, warnings
