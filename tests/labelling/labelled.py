"""Runs with a known truth, and a stand-in for the person who labels them."""

import csv
import io
import sys
from contextlib import contextmanager
from unittest import mock

from evalfleet_collector.analysis.labels.questions import question_of
from evalfleet_collector.analysis.labels.samples import labels_of
from evalfleet_collector.analysis.labels.subjects import random_order
from evalfleet_collector.store import experiments

# The judge passes what is good, and also what only sounds good.
JUDGE = {"contains": {"key": "helpful", "text": "good"}}
KINDS = ("good", "good", "good", "sounds good", "bad")


def rows(count=40, changed=()):
    return [
        {"id": f"q{n}", "query": f"Question {n}", "said": f"{KINDS[n % 5]} {n}{'!' * (n in changed)}"}
        for n in range(count)
    ]


def truth(response):
    return "pass" if response.startswith("good") else "fail"


def ok(outcome):
    assert outcome.code == 0, outcome.stderr
    return outcome


def run(project, given=None, *flags, id="one", **keys):
    return ok(project.run(given or rows(), "--id", id, *flags, **{"evaluators": [JUDGE], **keys}))


def label(project, *flags, id="one", metric="helpful", typed=""):
    with mock.patch.object(sys, "stdin", io.StringIO(typed) if isinstance(typed, str) else typed):
        return project.cli("label", id, "--metric", metric, *flags)


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def write_csv(path, records, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, errors="replace", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, list(records[0]), **dialect)
        writer.writeheader()
        writer.writerows(records)


def drawn_sheet(project, count, **which):
    """Draws a sheet, and returns its rows with the true labels."""
    (project.folder / "blank.csv").unlink(missing_ok=True)
    ok(label(project, "--count", count, "--to", "blank.csv", **which))
    return [row | {"label": truth(row["response"])} for row in read_csv("blank.csv")]


def give(project, records, *flags, **which):
    write_csv("filled.csv", records)
    return label(project, "--from", "filled.csv", *flags, **which)


def label_sample(project, count, **which):
    ok(give(project, sheet := drawn_sheet(project, count, **which), **which))
    return sheet


@contextmanager
def opened(project, id="one", metric="helpful"):
    with project.store() as db:
        yield db, question_of(db, experiments.find(db, id), metric)


def stored(project, id="one", metric="helpful"):
    with project.store() as db:
        return labels_of(db, experiments.find(db, id), metric)


def order(project, id="one"):
    with opened(project, id) as (db, question):
        return random_order(db, question.experiment, question.key).tolist()


def by_item(sheet):
    """For a run of `rows` without repetitions."""
    return {int(row["example_id"][1:]): row["label"] == "pass" for row in sheet}
