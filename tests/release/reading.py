"""Turns what commands print into documents that can be recorded."""

import csv
import io
import json
import re
from xml.etree import ElementTree

from release.matching import IN_ORDER, NUMBER, TEXT


def printed(project, *arguments):
    """The exit code, and the JSON document unless it printed none."""
    outcome = project.cli(*arguments, "--json")
    return {"exit": outcome.code, "json": json.loads(outcome.stdout) if outcome.stdout else None}


def succeeded(project, *arguments):
    outcome = project.cli(*arguments)
    assert outcome.code == 0, outcome.stderr
    return outcome.stdout


def without_random_ids(document):
    """An id that evalfleet makes ends in eight hexadecimal digits."""
    return json.loads(re.sub(r'-[0-9a-f]{8}(?=")', "-RANDOM", json.dumps(document)))


def spreadsheet(project, experiment):
    text = succeeded(project, "export", experiment, "--format", "csv")
    rows = csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline=""))
    return {
        "byte-order mark": text.startswith("\ufeff"),
        "columns": {IN_ORDER: rows.fieldnames},
        "rows": [{column: _cell(cell) for column, cell in row.items()} for row in rows],
    }


def _cell(cell):
    return float(cell) if re.fullmatch(r"-?\d+(\.\d+)?e-\d+|-?\d+\.\d+", cell) else cell


def junit(project, experiment):
    return _element(ElementTree.fromstring(succeeded(project, "report", experiment, "--format", "junit")))


def _element(element):
    """A rule's test case is named by its title, which is prose."""
    found = {"tag": element.tag, **element.attrib}
    if "time" in found:
        found["time"] = float(found["time"]) >= 0 and NUMBER
    if "timestamp" in found:
        found["timestamp"] = TEXT
    if found.get("classname", "").endswith(".gate") and found["name"] != "finished within max_errors":
        found["name"] = TEXT
    return found | {"children": [_element(child) for child in element]}


def reports(project, experiment):
    """The reports for people are prose, so it is only asked that they are made and name the experiment."""
    html, markdown = (succeeded(project, "report", experiment, "--format", kind) for kind in ("html", "markdown"))
    return {"html": "<html" in html and experiment in html, "markdown": experiment in markdown}
