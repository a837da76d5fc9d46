"""A program that was written against a release works with this version.

Each scenario is run again, and must give all that it gave with each release. Never edit a release's folder, or change
what a scenario does, to make a test pass.
"""

import json
import os
import signal
import sys

import pytest

from release import serving
from release.matching import IN_ORDER, assert_as_released, differences, releases_with
from release.scenarios import SCENARIOS
from support.provider import Http


def assert_as_in_every_release(document, name):
    releases = releases_with(f"{name}.json")
    assert releases
    for release in releases:
        assert_as_released(document, release / f"{name}.json")


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_gives_all_that_it_gave_with_each_release(project, endpoint, name):
    assert_as_in_every_release(SCENARIOS[name](project, endpoint), name)


def test_a_fleet_answers_as_it_did_with_each_release(project, endpoint, redis_server):
    assert_as_in_every_release(serving.fleet(project, endpoint, redis_server), "fleet")


def test_ctrl_c_exits_with_130_when_no_experiment_is_being_driven(project):
    os.mkfifo(pipe := project.folder / "slow.yaml")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit an ignored signal
    process = project.start("run", pipe.name)
    signal.signal(signal.SIGINT, before)
    with pipe.open("w"):  # it opens once the command is reading the file
        process.signal(signal.SIGINT)
        assert process.wait() == 130


def test_the_documented_health_probe_exits_with_0_or_1(spawn, endpoint):
    """Users' copies of the Compose file and of the Kubernetes manifests run this module by name."""
    for status, code in ((200, 0), (503, 1)):
        endpoint.reply = lambda _, status=status: Http(status)
        assert spawn([sys.executable, "-m", "evalfleet_worker.health", endpoint.server_port]).wait() == code


def test_the_documented_module_prints_the_schema(project, spawn):
    process = spawn([sys.executable, "-m", "evalfleet.starter.schema"])
    assert project.cli("init").code == process.wait() == 0
    assert process.json == json.loads((project.folder / "experiment.schema.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("then", "now", "is_allowed"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, True),
        ({"a": 0.3}, {"a": 0.1 + 0.2}, True),
        ({IN_ORDER: ["a", "b"]}, {IN_ORDER: ["a", "new", "b"]}, True),
        ({IN_ORDER: ["a", "b"]}, {IN_ORDER: ["b", "a"]}, False),
        ({"required": ["a"]}, {"required": []}, True),
        ({"required": ["a"]}, {"required": ["a", "b"]}, False),
        ({"required": [], "types": {"object": True}}, {"required": ["a"], "types": {"object": True}}, False),
        ({"required": [], "types": {}}, {"required": ["a"], "types": {"object": True}}, True),
        ({"run requires": ["--a", "0"]}, {"run requires": ["0"]}, True),
        ({"run requires": ["0"]}, {"run requires": ["--a", "0"]}, False),
        ({"a": None}, {}, False),
        ({"a": 1}, {"a": True}, False),
        ({"a": 1}, {"a": 1.0}, False),
        ({"a": 0.3}, {"a": 0.31}, False),
        ({"a": [1]}, {"a": [1, 2]}, False),
        ({"a": {}}, {"a": []}, False),
    ],
)
def test_only_additions_are_allowed(then, now, is_allowed):
    assert (list(differences(now, then)) == []) == is_allowed
