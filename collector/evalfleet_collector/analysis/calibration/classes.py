"""Decides which verdict agrees with which label."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evalfleet_collector.analysis.calibration.sample import (
    MAX_CLASSES,
    Column,
    Integers,
    Mask,
    Sample,
    Word,
    in_order,
    word_for,
)
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN, WINNERS

_YES: set[Word] = {1.0, "true", "yes", "pass", "passed"}
_NO: set[Word] = {0.0, "false", "no", "fail", "failed"}


@dataclass
class Classes:
    """Labels and verdicts as places in `names`. Either is None where it cannot be put in classes."""

    names: list[str] = field(default_factory=list)
    labels: Integers | None = None
    verdicts: Integers | None = None
    positive: set[Word] = field(default_factory=set)  # empty where verdicts are compared as they stand
    good: Mask | None = None  # the items that people would pass


def classify(sample: Sample, positive: Sequence[str]) -> Classes:
    """Raises Refused where that needs the user's word."""
    labels, verdicts = sample.labels, sample.verdicts
    if positive:
        return _two_classes(sample, _chosen(labels, positive))
    shared = set(labels.words) & set(verdicts.words)
    two_valued = sample.passed is not None or verdicts.numbers is not None or set(verdicts.words) <= _YES | _NO
    if set(labels.words) <= _YES | _NO and two_valued and sample.info.higher_is_better:
        return _two_classes(sample, _YES)
    if labels.numbers is not None and verdicts.numbers is not None and sample.info.kind != "boolean":
        return _on_a_scale(sample)
    if shared and sample.info.kind == "label":
        return _as_they_stand(labels, verdicts)
    fix = "Name the label that should pass, with --positive."
    if sample.info.kind == "label" and sample.passed is None:
        fix = f"The verdicts are {_listed(verdicts.names)}: write the labels in the same words."
    elif isinstance(labels.words[0], float) and labels.numbers is None:
        fix += " Or, if the labels are a scale, leave blank those that are not numbers."
    raise Refused(Problem(f"It is unclear how {sample.info.key!r} maps to the labels {_listed(labels.names)}.", fix))


def classify_preferences(sample: Sample, positive: Sequence[str]) -> Classes:
    """For a pairwise metric, whose verdicts are base, tie and candidate."""
    labels, names = sample.labels, list(WINNERS.values())
    if not positive and not set(labels.words) <= set(names):
        fix = "Name the label that means the candidate is better, with --positive."
        raise Refused(Problem(f"The labels are {_listed(labels.names)}, not base, tie and candidate.", fix))
    wins = _chosen(labels, positive) if positive else {word_for("candidate")}
    places = np.where(labels.among(wins), 2, np.where(labels.among({"tie"}), 1, 0))
    verdicts = np.array([(LOSS, TIE, WIN).index(word) for word in sample.verdicts.words])[sample.verdicts.codes]
    return Classes(names, places, verdicts)


def _chosen(labels: Column, positive: Sequence[str]) -> set[Word]:
    for name in positive:
        if word_for(name) not in labels.words:
            raise Refused(Problem(f"No item that was scored has the label {name!r}.", suggest(name, labels.names)))
    return set(map(word_for, positive))


def _two_classes(sample: Sample, positive: set[Word]) -> Classes:
    labels, verdicts, good = sample.labels, sample.verdicts, sample.labels.among(positive)
    passed, in_the_labels_words = sample.passed, set(verdicts.words) <= set(labels.words)
    if passed is None and (in_the_labels_words or (verdicts.numbers is None and positive & set(verdicts.words))):
        passed = verdicts.among(positive)
    elif passed is None and set(verdicts.words) <= {0.0, 1.0}:
        passed = verdicts.among({float(sample.info.higher_is_better)})
    elif passed is None and verdicts.numbers is None:
        what = f"{sample.info.key!r} neither passes nor fails, and never gives that label."
        raise Refused(Problem(what, f"Its verdicts are {_listed(verdicts.names)}."))
    yes, no = labels.names_of(positive), labels.names_of(set(labels.words) - positive)
    names = [yes[0], no[0]] if len(yes) == len(no) == 1 else ["positive", "negative"]
    return Classes(names, (~good).astype(int), None if passed is None else (~passed).astype(int), positive, good)


def _on_a_scale(sample: Sample) -> Classes:
    """Exact agreement means something only where both use the same whole steps."""
    labels, verdicts, info = sample.labels, sample.verdicts, sample.info
    steps = np.array(sorted({*labels.words, *verdicts.words}))
    if (steps % 1).any() or len(steps) > MAX_CLASSES:
        return Classes()
    if info.low is not None and info.high is not None:
        same_scale = info.low <= steps[0] and steps[-1] <= info.high
    else:
        same_scale = set(labels.words) <= set(verdicts.words) or set(verdicts.words) <= set(labels.words)
    if not same_scale:
        return Classes()
    classes = _as_they_stand(labels, verdicts)
    if info.threshold is not None:
        classes.good = labels.among({word for word in labels.words if info.outcome(word) == "passed"})
    return classes


def _as_they_stand(labels: Column, verdicts: Column) -> Classes:
    names = dict(zip(verdicts.words + labels.words, verdicts.names + labels.names, strict=True))
    words = in_order(names)
    if len(words) > 2 * MAX_CLASSES:
        raise Refused(Problem("The labels and verdicts mix words with many numbers.", "Use one or the other."))
    of_labels, of_verdicts = (np.array([*map(words.index, side.words)])[side.codes] for side in (labels, verdicts))
    return Classes([names[word] for word in words], of_labels, of_verdicts)


def _listed(names: list[str]) -> str:
    return ", ".join(repr(shorten(name, 40)) for name in names[:10]) + ", …" * (len(names) > 10)
