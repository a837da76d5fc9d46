"""Reads people's labels, and decides which of them are a random sample of an experiment.

The sample is the start of the experiment's random order: as far as every item has been drawn, and then back to the last
one that a person has seen. Where it ends depends on which items have labels, and never on what the labels say.
"""

from dataclasses import dataclass, field
from itertools import takewhile

from evalfleet_collector.analysis.labels.attrition import lost_failures
from evalfleet_collector.analysis.labels.questions import find_question
from evalfleet_collector.analysis.labels.subjects import random_order, stored_labels
from evalfleet_collector.store import experiments, labels
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.labels import Label
from evalfleet_shared.json_values import digest


@dataclass(frozen=True)
class Labels:
    """A metric's labels in one experiment. Each is under its item's number, and is True for a pass."""

    random: dict[int, bool] = field(default_factory=dict)  # the sample, in the order of the draw
    skipped: list[int] = field(default_factory=list)  # the rest of the sample: skipped, taken back or left blank
    chosen: dict[int, bool] = field(default_factory=dict)  # never drawn
    stranded: dict[int, bool] = field(default_factory=dict)  # drawn for other answers, ahead of this experiment's draw
    waiting: int = 0  # items after the sample that are drawn, and have no label yet
    population: int = 0  # the items that could be drawn; 0 if none has been
    revised: int = 0  # labels that were changed to agree with the judge; 0 unless that raised its agreement
    agreed: int = 0  # labels of the sample that the judge agrees with
    disagreed: int = 0
    outdated: int = 0  # labels that were given when the metric asked something else
    lost_failures: int = 0  # answers that people failed, which have left the sample more often than by chance

    @property
    def all(self) -> dict[int, bool]:
        return self.random | self.chosen | self.stranded


def is_labelled(label: Label | None) -> bool:
    return label is not None and label.choice in ("pass", "fail")


def labels_of(db: Database, experiment: Experiment, key: str) -> Labels:
    """Reads nothing of an experiment that has no labels. It need not be complete."""
    stored = stored_labels(db, experiment, key)
    if not stored or (question := find_question(db, experiment, key)) is None:
        return Labels()
    order = random_order(db, experiment, key)
    start: list[int] = order[: len(stored)].tolist()
    # Where every item has a label, nobody chose among them.
    is_whole = len(start) == len(order) and all(is_labelled(stored.get(item)) for item in start)
    drawn = list(takewhile(lambda item: is_whole or (item in stored and stored[item].drawn), start))
    size = max((count for count, item in enumerate(drawn, 1) if stored[item].choice), default=0)
    # Whoever takes back labels from the midst of a sample may be going by what they say, so the last are gaps too.
    if any(stored[item].chosen_at and not stored[item].choice for item in drawn[:size]):
        size = max(count for count, item in enumerate(drawn, 1) if stored[item].chosen_at)
    given = {item: label for item, label in stored.items() if is_labelled(label)}
    passes = {item: label.choice == "pass" for item, label in given.items()}
    random = {item: passes[item] for item in drawn[:size] if item in passes}
    others = [item for item in passes if item not in random]
    verdicts = labels.verdicts(db, experiment, key, list(given))
    agrees = {item: passes[item] == verdict for item, verdict in verdicts.items()}
    changes = [agrees[item] for item in agrees if given[item].first_label not in (None, given[item].choice)]
    return Labels(
        random=random,
        skipped=[item for item in drawn[:size] if item not in passes],
        chosen={item: passes[item] for item in others if not given[item].drawn},
        stranded={item: passes[item] for item in others if given[item].drawn},
        waiting=len(drawn) - size,
        population=len(order),
        revised=sum(changes) if 2 * sum(changes) > len(changes) else 0,
        agreed=sum(agrees.get(item) is True for item in random),
        disagreed=sum(agrees.get(item) is False for item in random),
        outdated=sum(label.question != question.digest for label in given.values()),
        lost_failures=0 if is_whole else lost_failures(db, experiment, [stored[item] for item in drawn[:size]]),
    )


def labelled_metrics(db: Database, experiment: Experiment) -> list[str]:
    """Returns the keys that may have labels, in one query whose time does not grow with the experiment."""
    return list(labels.versions(db, experiment))


def labels_only_in(db: Database, experiment: Experiment) -> int:
    """Counts the labels whose answers no other experiment has."""
    count = 0
    for key in labelled_metrics(db, experiment):
        own = {label.subject for label in stored_labels(db, experiment, key).values() if is_labelled(label)}
        for other in experiments.recent(db):
            if own and other.pk != experiment.pk:
                own -= {label.subject for label in stored_labels(db, other, key).values()}
        count += len(own)
    return count


def stamp(db: Database, experiment: Experiment) -> str:
    """Returns a text that changes whenever the experiment's labels do, and is empty if it has none."""
    versions = labels.versions(db, experiment)
    return digest(versions) if versions else ""
