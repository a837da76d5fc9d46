"""Reads a metric's verdicts beside people's labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.analysis.calibration.models import ItemTally
from evalfleet_collector.analysis.summary.slices import no_such_column
from evalfleet_collector.analysis.summary.values import ERRORED, FAILED, PASSED, metrics_of, values_of
from evalfleet_collector.stats.intervals import Floats
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import NO_CELL, cells_of
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.metrics import MetricInfo

MAX_CLASSES = 100

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Word = str | float


def word_for(text: str) -> Word:
    """The same for all the ways in which people write one label: 1, "1.0"; true, "TRUE"; "Yes ", "yes"."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if math.isfinite(number) else text.strip().casefold()


@dataclass
class Column:
    """Labels or verdicts, one for each item that is compared."""

    words: list[Word]  # the distinct ones: numbers in order, then the others
    names: list[str]  # as they are first written
    codes: Integers  # places in `words`

    @classmethod
    def of(cls, written: Sequence[str], places: Integers, whose: str) -> Self:
        """`places` index `written`."""
        used, codes = np.unique(places, return_inverse=True)
        names: dict[Word, str] = {}
        for place in used:
            names.setdefault(word_for(written[place]), written[place].strip())
        words = in_order(names)
        if len(texts := [word for word in words if isinstance(word, str)]) > MAX_CLASSES:
            raise _too_varied(whose, texts[0])
        order = {word: place for place, word in enumerate(words)}
        merged = np.array([order[word_for(written[place])] for place in used])
        return cls(words, [names[word] for word in words], merged[codes])

    @classmethod
    def of_numbers(cls, numbers: Floats) -> Self:
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(distinct.tolist(), [f"{number:.15g}" for number in distinct], codes)

    @property
    def numbers(self) -> Floats | None:
        """None unless every one is a number."""
        return np.array(self.words, float)[self.codes] if isinstance(self.words[-1], float) else None

    def names_of(self, words: set[Word]) -> list[str]:
        return [name for word, name in zip(self.words, self.names, strict=True) if word in words]

    def among(self, words: set[Word]) -> Mask:
        return np.array([word in words for word in self.words])[self.codes]


@dataclass
class Sample:
    info: MetricInfo
    tally: ItemTally
    items: Integers  # those that are compared
    examples: int  # how many they are of
    labels: Column
    verdicts: Column
    passed: Mask | None  # None unless every verdict passes or fails


def in_order(words: Iterable[Word]) -> list[Word]:
    return sorted(words, key=lambda word: (isinstance(word, str), word))


def read_sample(db: Database, experiment: Experiment, metric: str, column: str) -> Sample:
    """Raises Refused if there is nothing to compare."""
    metrics = metrics_of(db, experiment)
    if metric not in metrics:
        raise Refused(Problem(f"{experiment.id} has no metric {metric!r}.", suggest(metric, metrics)))
    found = values_of(db, experiment, metrics[metric])
    written, by_example = _labels(db, experiment, column)
    labels, outcomes = by_example.repeat(experiment.repetitions), found.outcomes.ravel()
    labelled, in_words = labels >= 0, found.kind == "label"
    items = np.flatnonzero(labelled & (found.labels >= 0 if in_words else found.measured).ravel())
    errored, unlabelled = int((labelled & (outcomes == ERRORED)).sum()), int((~labelled).sum())
    if not len(items):
        fix = f"It errored on {errored:,}: see `evalfleet show {experiment.id}`." if errored else ""
        raise Refused(Problem(f"{metric!r} has no value for any labelled item of {experiment.id}.", fix))
    total, compared = experiment.total, len(items)
    unscored = total - compared - errored - unlabelled
    return Sample(
        found.info,
        ItemTally(total=total, compared=compared, errored=errored, unlabelled=unlabelled, unscored=unscored),
        items,
        len(np.unique(items // experiment.repetitions)),
        Column.of(written, labels[items], f"The column {column!r}"),
        Column.of(found.label_names, found.labels.ravel()[items].astype(int), f"The metric {metric!r}")
        if in_words
        else Column.of_numbers(found.values.ravel()[items]),
        outcomes[items] == PASSED if (outcomes[items] >= FAILED).all() else None,
    )


def _labels(db: Database, experiment: Experiment, column: str) -> tuple[list[str], Integers]:
    """The labels as they are written, and each example's place among them, or -1."""
    places, by_example = dict[str, int](), np.full(experiment.example_count, -1)
    exists, texts = False, 0
    for position, cell in enumerate(cells_of(db, experiment, column)):
        exists = exists or cell is not NO_CELL
        if cell is not NO_CELL and (label := as_text(cell).strip()):
            texts += label not in places and isinstance(word_for(label), str)
            by_example[position] = places.setdefault(label, len(places))
            if texts > 10 * MAX_CLASSES:  # far more than spellings could account for
                raise _too_varied(f"The column {column!r}", label)
    if not exists:
        raise no_such_column(db, experiment, column)
    if not places:
        raise Refused(Problem(f"No row of {experiment.id} has a label in {column!r}.", "It is blank throughout."))
    return list(places), by_example


def _too_varied(whose: str, instance: str) -> Refused:
    what = f"{whose} has more than {MAX_CLASSES} different values, such as {shorten(instance, 40)!r}."
    return Refused(Problem(what, "Calibration needs a few classes, or numbers."))
