"""The retrieval and agent examples run as they stand."""

import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("file", "failing"),
    [("retrieval/retrieval.yaml", ["late"]), ("agent/scripted.yaml", ["follow-up"]), ("agent/agent.yaml", None)],
)
def test_an_example_scores_every_item(project, provider, file, failing):
    shutil.copytree((EXAMPLES / file).parent, project.folder, dirs_exist_ok=True)
    outcome = project.cli("run", Path(file).name, "--json")
    assert (outcome.code, outcome.json["items"]["errored"]) == (0, 0)
    if failing:
        rows = project.export(outcome.json["id"])
        assert [row["example_id"] for row in rows if row["metrics"]["keywords"]["outcome"] == "failed"] == failing
