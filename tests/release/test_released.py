"""What users stored with a release opens, whole, in this one.

Each folder under `released` holds the SQL of stores that a release made, and what that release printed from them.
Never edit one: `record.py` adds a folder for each new release.
"""

import json

import pytest

from release import serving, stores
from release.matching import PROSE, assert_as_released, differences, masked, releases_with


@pytest.fixture(params=releases_with("sqlite.sql"), ids=lambda folder: folder.name)
def recorded(request, project, any_store):
    """Loads a release's store, and gives the path of each document that was recorded with it."""
    stores.load(project, any_store, request.param)
    return lambda name: request.param / f"{stores.kind_of(any_store)}-{name}.json"


def test_every_experiment_is_listed_shown_exported_reported_compared_and_gated(project, endpoint, recorded):
    assert_as_released(stores.read(project, endpoint), recorded("read"))


def test_every_unfinished_experiment_is_resumed_with_no_call_repeated(project, endpoint, recorded):
    resumed, answered = stores.resume(project, endpoint), json.loads(recorded("answered").read_text(encoding="utf-8"))
    assert resumed.keys() == answered.keys()
    for experiment, outcome in resumed.items():
        requests = answered[experiment] + outcome["requests"]
        assert outcome["json"]["status"] == "completed", experiment
        assert len(set(requests)) == len(requests) == outcome["json"]["usage"]["calls"], experiment
    assert_as_released(resumed, recorded("resume"))


def test_new_experiments_find_their_baselines_and_reuse_all_that_is_stored(project, endpoint, recorded):
    found = stores.build_on(project, endpoint)
    assert endpoint.requests == []
    assert found["run bot.yaml --reuse-answers --id after-previous"]["json"]["gate"]["baseline"] == "v1"
    assert (
        found["run bot.yaml --reuse-answers --id after-pinned --set baseline=pinned"]["json"]["gate"]["baseline"]
        == "v0"
    )
    assert_as_released(found, recorded("build_on"))


def test_the_pages_the_api_and_the_metrics_show_it(project, recorded):
    assert_as_released(serving.routes(project), recorded("routes"))


@pytest.mark.parametrize("release", releases_with("store.sql"), ids=lambda folder: folder.name)
def test_the_first_store_of_a_schema_is_shown_exported_and_resumed(project, release):
    (project.folder / ".evalfleet").mkdir()
    url = f"sqlite:///{project.folder}/.evalfleet/evalfleet.db"
    stores.execute(url, (release / "store.sql").read_text(encoding="utf-8"))
    printed = json.loads((release / "printed.json").read_text(encoding="utf-8"))
    shown = project.cli("show", "complete", "--json").json
    assert list(differences(masked(shown, PROSE), masked(printed["summary"], PROSE))) == []
    assert list(differences(project.export("complete"), printed["rows"])) == []
    assert project.cli("report", "complete", "--format", "html").code == 0
    resumed = project.cli("resume", "queued", "--json").json
    assert list(differences(resumed["metrics"]["chrf"], printed["summary"]["metrics"]["chrf"])) == []
