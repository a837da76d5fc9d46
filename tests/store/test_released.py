"""What users stored with a release opens, whole, in this one.

Each folder under `released` holds the SQL of a store that a release made, and what that release printed from it.
Never edit one: add a folder for each new schema.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from evalfleet_collector.store.database import REVISION

RELEASED = sorted(Path(__file__).with_name("released").iterdir())


def holds(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


def test_the_present_schema_has_its_folder():
    assert RELEASED[-1].name == REVISION


@pytest.mark.parametrize("release", RELEASED, ids=lambda folder: folder.name)
def test_a_released_store_is_shown_exported_and_resumed(project, release):
    (project.folder / ".evalfleet").mkdir()
    with closing(sqlite3.connect(project.folder / ".evalfleet/evalfleet.db")) as connection:
        connection.executescript((release / "store.sql").read_text(encoding="utf-8"))
    printed = json.loads((release / "printed.json").read_text(encoding="utf-8"))
    assert holds(project.cli("show", "complete", "--json").json, printed["summary"])
    assert holds(project.export("complete"), printed["rows"])
    assert project.cli("report", "complete", "--format", "html").code == 0
    resumed = project.cli("resume", "queued", "--json").json
    assert holds(resumed["metrics"]["chrf"], printed["summary"]["metrics"]["chrf"])
