"""The retrieval and agent examples run as they stand."""

import shutil
import sys
from pathlib import Path

import pytest

from support.processes import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("file", "failing"),
    [
        ("retrieval/retrieval.yaml", ["late", "child"]),
        ("agent/scripted.yaml", ["follow-up"]),
        ("agent/agent.yaml", None),
    ],
)
def test_an_example_scores_every_item(project, provider, file, failing):
    shutil.copytree((EXAMPLES / file).parent, project.folder, dirs_exist_ok=True)
    outcome = project.cli("run", Path(file).name, "--json")
    assert (outcome.code, outcome.json["items"]["errored"]) == (0, 0)
    if failing:
        rows = project.export(outcome.json["id"])
        assert [row["example_id"] for row in rows if row["metrics"]["keywords"]["outcome"] == "failed"] == failing


def test_the_retrieval_service_is_scored_with_no_key(project, spawn, monkeypatch):
    service = spawn([sys.executable, "-B", str(EXAMPLES / "retrieval/service.py"), "0"])
    wait_until(lambda: service.stdout.endswith("\n"))
    monkeypatch.setenv("LIBRARY_URL", service.stdout.split()[-1])
    outcome = project.cli("run", EXAMPLES / "retrieval/service.yaml", "--json")
    assert (outcome.code, outcome.json["items"]["errored"], outcome.json["warnings"]) == (0, 0, [])
    ranks = {row["example_id"]: row["metrics"]["ranking_mrr"]["value"] for row in project.export(outcome.json["id"])}
    assert (ranks["limit"], ranks["late"]) == (1, 1 / 3)


def test_the_simulated_customer_finds_the_agents_flaw_with_no_key(project):
    outcome = project.cli("run", EXAMPLES / "agent/conversations.yaml", "--json")
    assert (outcome.code, outcome.json["items"]["errored"], outcome.json["warnings"]) == (0, 0, [])
    rows = project.export(outcome.json["id"])
    assert [row["example_id"] for row in rows if not row["metrics"]["trajectory"]["value"]] == ["backs-out"]
    assert [row["target"]["simulation"]["turns"] for row in rows] == [2, 3, 3, 2, 3]
