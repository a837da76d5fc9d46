"""Reads a metric's verdicts beside people's labels, and puts both in classes that can be compared."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from evalfleet_collector.analysis.summary.clusters import clustering_of
from evalfleet_collector.analysis.summary.slices import cells_of
from evalfleet_collector.analysis.summary.values import ERRORED, FAILED, PASSED, metrics_of, values_of
from evalfleet_collector.stats.intervals import Floats, Integers
from evalfleet_collector.stats.units import Units
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.conditions import NO_CELL
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN, WINNERS

MAX_CLASSES = 100

Mask = NDArray[np.bool_]
Label = str | float

_YES: set[Label] = {1.0, "true", "yes", "pass", "passed"}
_NO: set[Label] = {0.0, "false", "no", "fail", "failed"}


class ItemTally(BaseModel):
    """Each item is in exactly one of the last four."""

    total: int
    compared: int
    errored: int
    unlabelled: int
    unscored: int


def normalize(text: str) -> Label:
    """Returns one value for all the ways to write a label: 1, "1.0"; true, "TRUE"; "Yes ", "yes"."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if math.isfinite(number) else text.strip().casefold()


@dataclass
class Column:
    """Labels or verdicts, one for each item that is compared."""

    distinct: list[Label]  # numbers in order, then the others
    names: list[str]  # as they are first written
    codes: Integers  # indexes into `distinct`

    @classmethod
    def of(cls, written: Sequence[str], indexes: Integers, source: str) -> Self:
        """`indexes` point into `written`. `source` names the column or the metric, for a message."""
        used, codes = np.unique(indexes, return_inverse=True)
        names: dict[Label, str] = {}
        for index in used:
            names.setdefault(normalize(written[index]), written[index].strip())
        distinct = _sorted_labels(names)
        if len(texts := [label for label in distinct if isinstance(label, str)]) > MAX_CLASSES:
            raise _too_varied(source, texts[0])
        order = {label: index for index, label in enumerate(distinct)}
        merged = np.array([order[normalize(written[index])] for index in used])
        return cls(distinct, [names[label] for label in distinct], merged[codes])

    @classmethod
    def of_numbers(cls, numbers: Floats) -> Self:
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(distinct.tolist(), [f"{number:.15g}" for number in distinct], codes)

    @property
    def numbers(self) -> Floats | None:
        """The values as numbers, or None unless every one is a number."""
        return np.array(self.distinct, float)[self.codes] if isinstance(self.distinct[-1], float) else None

    def names_of(self, wanted: set[Label]) -> list[str]:
        return [name for label, name in zip(self.distinct, self.names, strict=True) if label in wanted]

    def among(self, wanted: set[Label]) -> Mask:
        return np.array([label in wanted for label in self.distinct])[self.codes]


@dataclass
class Sample:
    info: MetricInfo
    tally: ItemTally
    items: Integers  # those that are compared
    examples: int  # the number of examples that those items belong to
    clusters: Units | None  # of those items; None where no two of the examples share one
    labels: Column
    verdicts: Column
    passed: Mask | None  # None unless every verdict passes or fails


def _sorted_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def read_sample(db: Database, experiment: Experiment, metric: str, source: str | Mapping[int, bool]) -> Sample:
    """`source` is the column of labels, or whether people passed each item. Raises Refused if none can be compared."""
    metrics = metrics_of(db, experiment)
    if metric not in metrics:
        raise Refused(Problem(f"{experiment.id} has no metric {metric!r}.", suggest(metric, metrics)))
    scores = values_of(db, experiment, metrics[metric])
    if isinstance(source, str):
        written, by_example = _labels(db, experiment, source)
        labels, origin = by_example.repeat(experiment.repetitions), f"The column {source!r}"
    else:
        written, labels, origin = ["fail", "pass"], np.full(experiment.total, -1), "The labels"
        labels[list(source)] = list(source.values())
    outcomes = scores.outcomes.ravel()
    labelled, gives_labels = labels >= 0, scores.kind == "label"
    items = np.flatnonzero(labelled & (scores.labels >= 0 if gives_labels else scores.measured).ravel())
    errored, unlabelled = int((labelled & (outcomes == ERRORED)).sum()), int((~labelled).sum())
    if not len(items):
        fix = f"It errored on {errored:,}: see `evalfleet show {experiment.id}`." if errored else ""
        raise Refused(Problem(f"{metric!r} has no value for any labelled item of {experiment.id}.", fix))
    total, compared = experiment.total, len(items)
    unscored = total - compared - errored - unlabelled
    positions, units = np.unique(owners := items // experiment.repetitions), clustering_of(db, experiment).units
    return Sample(
        scores.info,
        ItemTally(total=total, compared=compared, errored=errored, unlabelled=unlabelled, unscored=unscored),
        items,
        len(positions),
        units.take(owners) if units.take(positions).clusters else None,
        Column.of(written, labels[items], origin),
        Column.of(scores.label_names, scores.labels.ravel()[items].astype(int), f"The metric {metric!r}")
        if gives_labels
        else Column.of_numbers(scores.values.ravel()[items]),
        outcomes[items] == PASSED if (outcomes[items] >= FAILED).all() else None,
    )


def _labels(db: Database, experiment: Experiment, column: str) -> tuple[list[str], Integers]:
    """Returns the labels as they are written, and each example's index among them, or -1."""
    indexes, by_example = dict[str, int](), np.full(experiment.example_count, -1)
    texts = 0
    for position, cell in enumerate(cells_of(db, experiment, column)):
        if cell is not NO_CELL and (label := as_text(cell).strip()):
            texts += label not in indexes and isinstance(normalize(label), str)
            by_example[position] = indexes.setdefault(label, len(indexes))
            if texts > 10 * MAX_CLASSES:  # far more than spellings could account for
                raise _too_varied(f"The column {column!r}", label)
    if not indexes:
        raise Refused(Problem(f"No row of {experiment.id} has a label in {column!r}.", "It is blank throughout."))
    return list(indexes), by_example


def _too_varied(source: str, example: str) -> Refused:
    what = f"{source} has more than {MAX_CLASSES} different values, such as {shorten(example, 40)!r}."
    return Refused(Problem(what, "Calibration needs a few classes, or numbers."))


@dataclass
class Classes:
    """Labels and verdicts as indexes into `names`. Either is None where it cannot be put in classes."""

    names: list[str] = field(default_factory=list)
    labels: Integers | None = None
    verdicts: Integers | None = None
    positive: set[Label] = field(default_factory=set)  # empty where verdicts are compared with labels directly
    good: Mask | None = None  # the items that people would pass


def classify(sample: Sample, positive: Sequence[str]) -> Classes:
    """Raises Refused where only the user can say which labels should pass."""
    labels, verdicts = sample.labels, sample.verdicts
    if positive:
        return _two_classes(sample, _positive_values(labels, positive))
    shared = set(labels.distinct) & set(verdicts.distinct)
    two_valued = sample.passed is not None or verdicts.numbers is not None or set(verdicts.distinct) <= _YES | _NO
    if set(labels.distinct) <= _YES | _NO and two_valued and sample.info.higher_is_better:
        return _two_classes(sample, _YES)
    if labels.numbers is not None and verdicts.numbers is not None and sample.info.kind != "boolean":
        return _on_a_scale(sample)
    if shared and sample.info.kind == "label":
        return _class_per_value(labels, verdicts)
    fix = "Name the label that should pass, with --positive."
    if sample.info.kind == "label" and sample.passed is None:
        fix = f"The verdicts are {_listed(verdicts.names)}: write the labels in the same words."
    elif isinstance(labels.distinct[0], float) and labels.numbers is None:
        fix += " Or, if the labels are a scale, leave blank those that are not numbers."
    raise Refused(Problem(f"It is unclear how {sample.info.key!r} maps to the labels {_listed(labels.names)}.", fix))


def classify_passes(sample: Sample) -> Classes:
    """Classifies stored labels, in which a pass is the good outcome whichever way the metric points."""
    return replace(_two_classes(sample, {"pass"}), names=["pass", "fail"])


def classify_preferences(sample: Sample, positive: Sequence[str]) -> Classes:
    """Classifies a pairwise metric, whose verdicts are base, tie and candidate."""
    labels, names = sample.labels, list(WINNERS.values())
    if not positive and not set(labels.distinct) <= set(names):
        fix = "Name the label that means the candidate is better, with --positive."
        raise Refused(Problem(f"The labels are {_listed(labels.names)}, not base, tie and candidate.", fix))
    wins = _positive_values(labels, positive) if positive else {normalize("candidate")}
    codes = np.where(labels.among(wins), 2, np.where(labels.among({"tie"}), 1, 0))
    verdicts = np.array([(LOSS, TIE, WIN).index(label) for label in sample.verdicts.distinct])[sample.verdicts.codes]
    return Classes(names, codes, verdicts)


def _positive_values(labels: Column, positive: Sequence[str]) -> set[Label]:
    for name in positive:
        if normalize(name) not in labels.distinct:
            raise Refused(Problem(f"No item that was scored has the label {name!r}.", suggest(name, labels.names)))
    return set(map(normalize, positive))


def _two_classes(sample: Sample, positive: set[Label]) -> Classes:
    labels, verdicts, good = sample.labels, sample.verdicts, sample.labels.among(positive)
    passed, verdicts_are_labels = sample.passed, set(verdicts.distinct) <= set(labels.distinct)
    if passed is None and (verdicts_are_labels or (verdicts.numbers is None and positive & set(verdicts.distinct))):
        passed = verdicts.among(positive)
    elif passed is None and set(verdicts.distinct) <= {0.0, 1.0}:
        passed = verdicts.among({float(sample.info.higher_is_better)})
    elif passed is None and verdicts.numbers is None:
        what = f"{sample.info.key!r} neither passes nor fails, and never gives that label."
        raise Refused(Problem(what, f"Its verdicts are {_listed(verdicts.names)}."))
    yes, no = labels.names_of(positive), labels.names_of(set(labels.distinct) - positive)
    names = [yes[0], no[0]] if len(yes) == len(no) == 1 else ["positive", "negative"]
    return Classes(names, (~good).astype(int), None if passed is None else (~passed).astype(int), positive, good)


def _on_a_scale(sample: Sample) -> Classes:
    """Exact agreement means something only where both use the same whole steps."""
    labels, verdicts, info = sample.labels, sample.verdicts, sample.info
    steps = np.array(sorted({*labels.distinct, *verdicts.distinct}))
    if (steps % 1).any() or len(steps) > MAX_CLASSES:
        return Classes()
    if info.low is not None and info.high is not None:
        same_scale = info.low <= steps[0] and steps[-1] <= info.high
    else:
        same_scale = set(labels.distinct) <= set(verdicts.distinct) or set(verdicts.distinct) <= set(labels.distinct)
    if not same_scale:
        return Classes()
    classes = _class_per_value(labels, verdicts)
    if info.threshold is not None:
        classes.good = labels.among({label for label in labels.distinct if info.outcome(label) == "passed"})
    return classes


def _class_per_value(labels: Column, verdicts: Column) -> Classes:
    names = dict(zip(verdicts.distinct + labels.distinct, verdicts.names + labels.names, strict=True))
    distinct = _sorted_labels(names)
    if len(distinct) > 2 * MAX_CLASSES:
        raise Refused(Problem("The labels and verdicts mix words with many numbers.", "Use one or the other."))
    codes = [np.array([*map(distinct.index, side.distinct)])[side.codes] for side in (labels, verdicts)]
    return Classes([names[label] for label in distinct], labels=codes[0], verdicts=codes[1])


def _listed(names: list[str]) -> str:
    return ", ".join(repr(shorten(name, 40)) for name in names[:10]) + (", …" if len(names) > 10 else "")
