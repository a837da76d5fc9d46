"""Every archive that a release wrote opens in this one. Never edit a folder under `archives`: add one instead."""

import json
from pathlib import Path

import pytest

from evalfleet_collector.analysis.archives.format import VERSION
from release import stores
from release.matching import PROSE, differences, masked, releases_with

SAMPLES = sorted((Path(__file__).parent / "archives").iterdir())


def test_the_current_version_has_a_sample():
    assert f"v{VERSION}" in [folder.name for folder in SAMPLES]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda folder: folder.name)
def test_a_sample_is_imported_shown_exported_and_gated_against(project, any_store, sample):
    printed = json.loads((sample / "printed.json").read_text(encoding="utf-8"))
    for name in ("single", "matrix"):
        assert project.cli("import", sample / f"{name}.evalfleet").code == 0
    for id, expected in printed.items():
        shown = project.cli("show", id, "--json").json
        assert list(differences(masked(shown, PROSE), masked(expected["summary"], PROSE))) == []
        assert list(differences(project.export(id), expected["rows"])) == []
        assert project.cli("report", id).code == 0
    rows = [{"id": f"q{n}", "query": f"Say {n}", "reference": f"It is {n}", "said": "No"} for n in range(8)]
    keys = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "max_drop": 0}]}
    assert project.run(rows, "--baseline", sample / "single.evalfleet", **keys).code == 1


@pytest.mark.parametrize("release", releases_with("sqlite.sql"), ids=lambda folder: folder.name)
def test_every_experiment_of_a_released_store_travels(project, monkeypatch, release):
    monkeypatch.setenv("EVALFLEET_DB", url := f"sqlite:///{project.folder}/released.db")
    stores.load(project, url, release)
    listed, other = project.cli("list", "--json").json, ("--db", "sqlite:///other.db")
    assert {"completed", "paused", "cancelled"} <= {each["status"] for each in listed}
    for id in (each["id"] for each in listed):
        for command in (("export", id, "-o", "one.evalfleet"), ("import", "one.evalfleet", *other)):
            outcome = project.cli(*command)
            assert outcome.code == 0, outcome.stderr
        assert project.cli("export", id, *other).stdout == project.cli("export", id).stdout
