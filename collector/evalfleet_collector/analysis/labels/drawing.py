"""Draws items for people to label, and records what they choose."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace

from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.analysis.labels.samples import is_labelled
from evalfleet_collector.analysis.labels.subjects import random_order, stored_labels, subjects_of
from evalfleet_collector.store import labels
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.labels import Choice, Label
from evalfleet_shared.errors import Problem, Refused


def _walk(db: Database, question: Question, count: int, with_skipped: bool) -> tuple[list[int], list[int]]:
    """Returns the next items to label, and all that a draw of them would newly bring into the sample."""
    stored = stored_labels(db, question.experiment, question.key)
    wanted, undrawn = list[int](), list[int]()
    for item in random_order(db, question.experiment, question.key)[: len(stored) + count].tolist():
        label = stored.get(item)
        if not (is_labelled(label) or (label and label.choice == "skip" and not with_skipped)):
            if len(wanted) == count:
                break
            wanted.append(item)
        elif len(wanted) == count and not (label and label.drawn):
            break
        # A label that was not drawn joins the sample when the draw comes to it: to leave it out would be a choice too.
        if not (label and label.drawn):
            undrawn.append(item)
    return wanted, undrawn


def upcoming(db: Database, question: Question, count: int, with_skipped: bool = False) -> list[int]:
    """Returns what `draw` would, and writes nothing."""
    return _walk(db, question, count, with_skipped)[0]


def draw(db: Database, question: Question, count: int, with_skipped: bool = False) -> list[int]:
    """Returns the first items of the random order that have no label, and records that they were drawn.

    Drawing again before they are labelled gives the same items.
    """
    wanted, undrawn = _walk(db, question, count, with_skipped)
    subjects = subjects_of(db, question.experiment, undrawn).values()
    key = question.experiment.key
    labels.save(db, [Label(**asdict(each), metric=question.key, drawn=True, drawn_for=key) for each in subjects])
    return wanted


def choice_of(db: Database, question: Question, item: int) -> Choice | None:
    subjects = [each.subject for each in subjects_of(db, question.experiment, [item]).values()]
    return next((label.choice for label in labels.of_subjects(db, question.key, subjects).values()), None)


def record(db: Database, question: Question, choices: Mapping[int, Choice | None]) -> dict[int, Choice | None]:
    """Stores all of the choices, by item, or none. Returns what each that changed was before.

    None takes a choice back. A skip leaves a label as it is, since that may be another person's.
    """
    experiment = question.experiment
    subjects = subjects_of(db, experiment, (item for item in choices if 0 <= item < experiment.total))
    if missing := [item for item in choices if item not in subjects]:
        raise Refused(Problem(f"Item {missing[0]} of {experiment.id} has no answer to label."))
    stored = labels.of_subjects(db, question.key, [each.subject for each in subjects.values()])
    changed, before, asked = [], {}, question.digest
    for item, choice in choices.items():
        old = stored.get(subjects[item].subject) or Label(**asdict(subjects[item]), metric=question.key)
        if choice == "skip" and is_labelled(old):
            continue
        if choice != old.choice:
            before[item] = old.choice
        elif choice is None or old.question == asked:
            continue
        first = old.first_label or (None if choice == "skip" else choice)
        # Another machine's clock may be ahead, and the later choice must win.
        now = max(time.time(), math.nextafter(old.chosen_at or 0, math.inf))
        changed.append(replace(old, choice=choice, first_label=first, question=asked, chosen_at=now))
    labels.save(db, changed)
    return before
