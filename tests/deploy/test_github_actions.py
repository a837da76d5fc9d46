"""Runs the workflow's scripts in bash, on fresh clones. Stand-ins take the place of `gh`, `pip` and the actions."""

import itertools
import os
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from support.processes import require

DEPLOY = Path(__file__).parents[2] / "deploy"
WORKFLOW = yaml.safe_load((DEPLOY / "github-actions.yml").read_text())
CAPITALS = dict(line.split(",") for line in (DEPLOY / "project" / "cases.csv").read_text().splitlines())
EXAMPLES = len(CAPITALS) - 1
# A run's id is its commit here, and its artifacts are in the folder of that name.
GH = """#!/bin/bash
value() { local flag=$1; shift; while [ "$1" != "$flag" ]; do shift || exit 1; done; echo "$2"; }
case "$1 $2" in
  "run list") commit=$(value --commit "$@"); if [ -d "$HUB/$commit" ]; then echo "$commit"; fi ;;
  "run download") cp "$HUB/$3/$(value --name "$@")"/* "$(value --dir "$@")" ;;
  "pr comment") cp "$(value --body-file "$@")" "$HUB/comment.md" ;;
  *) exit 1 ;;
esac
"""
# Asks the test to run the command in its own process, which spares the seconds that each start takes.
EVALFLEET = """#!/bin/bash
echo "evalfleet $(printf '%q ' "$@")"
read -r code
exit "$code"
"""


class Hub:
    """A repository, and what GitHub keeps for it."""

    def __init__(self, project):
        self._project, folder = project, project.folder
        self.folder, self.repository, self._numbers = folder, folder / "repository", itertools.count()
        (folder / "bin").mkdir()
        scripts = {"gh": GH, "pip": "#!/bin/sh\n", "evalfleet": EVALFLEET}
        for name, script in scripts.items():
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)
        self.repository.mkdir()
        self.git("init", "--initial-branch", "main")
        self.git("commit", "--allow-empty", "-m", "Start")

    def git(self, *arguments):
        command = [require("git", "apt install git"), "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=self.repository, check=True, capture_output=True, text=True).stdout.strip()

    def propose(self, old="", new=""):
        """Checks out the merge of main and a branch with this edit to the experiment."""
        self.git("checkout", "--detach", "main")
        shutil.copytree(DEPLOY / "project", self.repository / "evals", dirs_exist_ok=True)
        file = self.repository / WORKFLOW["env"]["EXPERIMENT"]
        file.write_text(file.read_text().replace("# notify", "require_baseline: true\nnotify").replace(old, new))
        self.git("add", ".")
        self.git("commit", "--allow-empty", "-m", "Change")
        change = self.git("rev-parse", "HEAD")
        self.git("checkout", "--detach", "main")
        self.git("merge", "--no-ff", "-m", "Merge", change)

    def run(self, job, is_fork=False):
        """Returns the exit code of the first step that fails, or 0."""
        (temp := self.folder / f"runner-{next(self._numbers)}").mkdir()
        (self.folder / "comment.md").unlink(missing_ok=True)
        self.git("clone", ".", temp / "work")
        commit, code = self.git("rev-parse", "HEAD"), 0
        self.summary = temp / "step-summary"
        env = os.environ | WORKFLOW["env"] | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "HUB": self.folder}
        env |= {"RUNNER_TEMP": temp, "GITHUB_SHA": commit, "GITHUB_STEP_SUMMARY": self.summary}
        for step in WORKFLOW["jobs"][job]["steps"]:
            conditions = {
                None: not code,
                "env.IS_FORK == 'true'": is_fork and not code,
                "${{ !cancelled() && env.IS_FORK != 'true' }}": not is_fork,
                "${{ !cancelled() }}": True,
            }
            if not conditions[step.get("if")]:
                continue
            if "run" in step:
                ending = self._run_script(step["run"], temp / "work", env)
                code = code or ending
            elif "upload-artifact" in step["uses"]:
                path = Path(step["with"]["path"].replace("${{ runner.temp }}", str(temp)))
                if path.exists():
                    (artifact := self.folder / commit / step["with"]["name"]).mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, artifact)
        return code

    def _run_script(self, script, folder, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with chdir(folder), subprocess.Popen(["bash", "-ec", script], env=env, **pipes) as shell:
            for line in shell.stdout:
                if line.startswith("evalfleet "):
                    outcome = self._project.cli(*shlex.split(line)[1:])
                    print(line, outcome.stderr)
                    print(outcome.code or 0, file=shell.stdin, flush=True)
        return shell.returncode

    @property
    def comment(self):
        posted = (self.folder / "comment.md").read_text()
        assert posted == self.summary.read_text()
        return posted


@pytest.fixture
def hub(project, provider):
    provider.reply = lambda call: "Long ago..." if "history" in call.text else CAPITALS[call.text.splitlines()[-1]]
    return Hub(project)


def test_a_pull_request_is_gated_against_the_archive_of_main(hub, provider):
    hub.propose()
    hub.git("checkout", "-B", "main")
    assert hub.run("baseline") == 0
    for edit, code, verdict in [((), 0, "Gate: pass"), (("name alone", "history"), 1, "Gate: fail")]:
        provider.requests.clear()
        hub.propose(*edit)
        assert hub.run("gate") == code
        assert verdict in hub.comment
        assert len(provider.requests) == EXAMPLES
    assert (hub.folder / hub.git("rev-parse", "HEAD") / "evalfleet-report" / "report.html").is_file()
    hub.propose("exact_match\n", "no_such_evaluator\n")
    assert hub.run("gate") == 2
    assert "No verdict" in hub.comment


def test_with_no_archive_the_base_is_run_if_it_has_the_experiment(hub, provider):
    hub.propose()
    assert hub.run("gate") == 0
    assert "nothing was checked" in hub.comment
    hub.git("checkout", "-B", "main")
    provider.requests.clear()
    hub.propose("name alone", "history")
    assert hub.run("gate") == 1
    assert "Gate: fail" in hub.comment
    assert len(provider.requests) == 2 * EXAMPLES


def test_a_fork_does_not_pass(hub, provider):
    hub.propose()
    assert hub.run("gate", is_fork=True) == 1
    assert provider.requests == []
