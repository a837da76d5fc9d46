import shlex
import shutil
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_workflows_commands_fail_a_pull_request_that_is_worse(project, provider):
    job = yaml.safe_load((DEPLOY / "github-actions.yml").read_text())["jobs"]["gate"]
    for checkout in ("base", "change"):
        shutil.copytree(DEPLOY / "project", project.folder / checkout / "evals")
    file = project.folder / "change" / job["env"]["EXPERIMENT"]
    file.write_text(file.read_text().replace("name alone", "history").replace("# notify", "notify"))
    capitals = dict(line.split(",") for line in (DEPLOY / "project" / "cases.csv").read_text().splitlines())
    provider.reply = lambda call: "Long ago..." if "history" in call.text else capitals[call.text.splitlines()[-1]]
    script = "\n".join(step.get("run", "") for step in job["steps"]).replace("$EXPERIMENT", job["env"]["EXPERIMENT"])
    commands = [shlex.split(line.partition(">>")[0]) for line in script.splitlines() if line.startswith("evalfleet")]
    outcomes = [project.cli(*command[1:]) for command in commands]
    assert [outcome.code for outcome in outcomes] == [0, 1, 0, 0]
    assert "exact_match" in outcomes[2].stdout
    assert (project.folder / job["steps"][-1]["with"]["path"]).is_file()
