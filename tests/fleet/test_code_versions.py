"""An experiment names the code that gave its scores, and never mixes versions in silence."""

import os
import subprocess
from unittest.mock import patch

import pytest

from evalfleet import evaluate
from evalfleet_worker.user_code import UserCode
from support.processes import require, wait_until

ROWS = [{"query": f"q{n}", "reference": "a", "said": "b"} for n in range(4)]
APP = "def answer(inputs):\n    import helpers\n    return helpers.say(inputs['query'])"
OWN = {"target": {"function": "app:answer"}, "evaluators": ["exact_match"]}
NOTHING = {"commit": None, "dirty": None, "code_digest": None}


def write(project, says="'a'", folder="."):
    project.write(f"{folder}/app.py", APP)
    project.write(f"{folder}/helpers.py", f"def say(query):\n    return {says}")


@pytest.fixture
def git(project):
    program = require("git", "apt install git")
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(*arguments):
        command = [program, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=project.folder, check=True, capture_output=True, text=True).stdout.strip()

    run("init")
    return run


def commit(git, *files):
    git("add", *files)
    git("commit", "-m", "Change")
    return git("rev-parse", "HEAD")


REACHED = {
    "app.py": """
        import importlib, os, sys, json
        from pathlib import Path
        from typing import TYPE_CHECKING
        ROOT = Path(__file__).resolve().parents[0]
        sys.path.insert(0, str(ROOT / "src"))
        sys.path.append(os.path.abspath(os.path.join(os.path.dirname(__file__), "deep", "..", "lib")))
        sys.path.append(str(ROOT / ".venv/lib/site-packages"))
        import agent, appended, installed, vendored, broken
        from kit.front import name
        from space.inner import leaf
        from starred import *
        if TYPE_CHECKING:
            import declared
        def answer(inputs):
            import lazy
            importlib.import_module("literal")
            importlib.import_module(f"plugins.{inputs}")
            importlib.import_module(".far", package="kit")
            importlib.import_module(inputs)
        if __name__ == "__main__":
            import script_only
        """,
    "kit/__init__.py": "from .sub import deep",
    "kit/front.py": "from . import back\nfrom ... import too_high",
    "kit/sub/deep.py": "from ..side import name\nimport app",
    "lazy.py": "import second_hand",
    "broken.py": "def (",
    **dict.fromkeys(["kit/back.py", "kit/side.py", "kit/far.py", "space/inner/leaf.py", "second_hand.py"], ""),
    **dict.fromkeys(["starred/__init__.py", "starred/part.py", "literal.py", "plugins/one.py", "declared.py"], ""),
    **dict.fromkeys(["src/agent.py", "lib/appended.py"], ""),
}
UNRELATED = [
    "other.py",
    "kit/unused.py",
    "kit.py",
    "script_only.py",
    ".venv/lib/site-packages/installed.py",
    "vendored.py",
]


def test_the_digest_covers_what_is_reached_and_nothing_else(project):
    def digest():
        return UserCode(project.folder, None, ["app:answer"]).snapshot.digest

    project.write("vendored-1.dist-info/RECORD", "vendored.py,,")
    files = [project.write(name, source) for name, source in (dict.fromkeys(UNRELATED, "") | REACHED).items()]
    original, noticed = digest(), set()
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content + b"\n# edited")
        if digest() != original:
            noticed.add(file.relative_to(project.folder).as_posix())
        file.write_bytes(content.replace(b"\n", b"\r\n"))
    assert noticed == REACHED.keys()
    assert digest() == original


def test_the_summary_names_the_commit_and_the_code(project, git):
    write(project)
    git("remote", "add", "origin", "https://user:hunter2@example.com/repository")
    first = project.run(ROWS, **OWN).json["provenance"]
    assert first == NOTHING | {"code_digest": first["code_digest"] or "a digest"}
    head = commit(git, "app.py")
    assert project.run(ROWS, **OWN).json["provenance"] == first | {"commit": head, "dirty": True}
    head = commit(git, "helpers.py")
    assert project.run(ROWS, **OWN).json["provenance"] == first | {"commit": head, "dirty": False}
    assert project.run(ROWS).json["provenance"] == {"commit": head, "dirty": False, "code_digest": None}
    write(project, "'b'")
    edited = project.run(ROWS, **OWN).json["provenance"]
    assert (edited["commit"], edited["dirty"], edited["code_digest"] == first["code_digest"]) == (head, True, False)
    line = f"commit {head[:12]} with uncommitted changes, digest {edited['code_digest']}"
    for command in (["show"], ["report", "--format", "markdown"], ["report", "--format", "html"]):
        assert line in " ".join(project.cli(*command, "trial").stdout.split())
    assert "hunter2" not in project.stored().plan_json


def test_a_test_that_mocks_subprocess_does_not_see_git(project, git):
    write(project)
    head = commit(git, "app.py")
    with patch("subprocess.run") as run, patch("subprocess.Popen") as popen:
        summary = evaluate({"function": "app:answer"}, ROWS).summary
    assert (summary.provenance.commit, run.called, popen.called) == (head, False, False)


@pytest.mark.parametrize("script", [None, "exit 128", "exec /bin/sleep 60", "echo /home/someone"])
def test_a_git_that_is_missing_refuses_hangs_or_babbles_gives_no_commit(project, monkeypatch, script):
    (project.folder / ".git").mkdir()
    if script:
        project.write("bin/git", f"#!/bin/sh\n{script}").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    monkeypatch.setattr("evalfleet.plans.provenance.GIT_SECONDS", 0.2)
    assert project.run(ROWS).json["provenance"] == NOTHING


def test_retrying_errors_after_a_fix_works_and_warns_of_the_mix(project):
    write(project, "'a' if query == 'q0' else 1 / 0")
    first = project.run(ROWS, **OWN).json
    assert project.cli("resume", "trial", "--retry-errors", "--json").json["warnings"] == []
    write(project)
    fixed = project.cli("resume", "trial", "--retry-errors", "--json")
    assert (fixed.code, fixed.json["items"]["errored"], fixed.json["provenance"]) == (0, 0, first["provenance"])
    new_digest = project.run(ROWS, name="fresh", **OWN).json["provenance"]["code_digest"]
    [warning] = fixed.json["warnings"]
    assert f"2 versions of your code ({first['provenance']['code_digest']}, {new_digest})" in warning
    [inherited] = evaluate("trial", evaluators=["f1"]).summary.warnings
    assert "2 versions" in inherited


@pytest.mark.parametrize(("flags", "says"), [(["--detach"], "'b'"), ([], "1 / 0")], ids=["queued", "all errored"])
def test_code_that_left_no_result_is_not_named(project, git, flags, says):
    write(project, says)
    commit(git, "app.py", "helpers.py")
    project.run(ROWS, *flags, **OWN)
    write(project)
    commit(git, "helpers.py")
    resumed = project.cli("resume", "trial", "--retry-errors", "--json").json
    assert (resumed["warnings"], resumed["metrics"]["exact_match"]["mean"]) == ([], 1)
    assert resumed["provenance"] == project.run(ROWS, **OWN).json["provenance"]


def test_an_evaluator_that_only_errored_before_its_fix_is_no_mix(project, git):
    keys = OWN | {"evaluators": [{"function": "checks:short"}], "target": {"column": "said"}}
    project.write("checks.py", "def short(response):\n    return size(response) < 9")
    assert project.run(ROWS, **keys).json["items"]["errored"] == 4
    project.write("checks.py", "def short(response):\n    return len(response) < 9")
    commit(git, "checks.py")
    resumed = project.cli("resume", "trial", "--retry-errors", "--json").json
    assert (resumed["warnings"], resumed["items"]["errored"]) == ([], 0)
    assert resumed["provenance"] == project.run(ROWS, **keys).json["provenance"]


def test_an_edit_to_code_that_has_no_more_to_do_is_no_mix(project, provider):
    write(project)
    provider.reply = lambda _: "not a verdict"
    assert project.run(ROWS, **OWN | {"evaluators": ["coherence"], "judge": "grader"}).json["items"]["errored"] == 4
    write(project, "'b'")
    project.cli("resume", "trial", "--retry-errors")
    assert len(project.stored().plan.code_versions) == 1


def test_a_worker_declines_until_its_files_are_the_driver_s_and_then_runs_those(project, redis_server):
    write(project, "'old'")
    write(project, "'old'", "deployed")
    [worker] = project.workers(redis_server, "--code", "deployed", env={"PYTHONSAFEPATH": "1"})  # as the command is
    assert project.run(ROWS, "--redis", redis_server.url, **OWN).code == 0
    write(project, "'new'")
    run = project.start("run", "trial.yaml", "--json", "--redis", redis_server.url)
    wait_until(lambda: "helpers differs" in worker.stderr or not run.alive)
    assert project.done() == 0
    (project.folder / "deployed/helpers.py").unlink()
    worker.wait_for_text("helpers is missing")
    write(project, "'new'", "deployed")
    assert (run.wait(), run.json["warnings"]) == (0, [])
    assert {row["response"] for row in project.export()} == {"new"}


def test_a_driver_with_no_code_learns_the_versions_from_the_workers(project, redis_server):
    write(project, "'a' if query == 'q0' else 1 / 0", "deployed")
    project.workers(redis_server, "--code", "deployed")
    first = project.run(ROWS, "--redis", redis_server.url, **OWN).json
    write(project, "'a'", "deployed")
    fixed = project.cli("resume", "trial", "--retry-errors", "--json", "--redis", redis_server.url).json
    assert (first["items"]["errored"], fixed["items"]["errored"]) == (3, 0)
    assert f"2 versions of your code ({first['provenance']['code_digest']}, " in fixed["warnings"][0]


def test_a_file_that_is_read_at_import_is_read_again_after_an_edit_and_only_then(project, mode):
    project.write("prompts/reply.txt", "a")
    project.write("app.py", APP)
    project.write(
        "helpers.py",
        """
        from pathlib import Path
        with open("imports.log", "a") as log:
            log.write("+")
        REPLY = Path("prompts/reply.txt").read_text()
        def say(query):
            return REPLY
        """,
    )

    def score():
        return project.run(ROWS, *mode, **OWN).json["metrics"]["exact_match"]["mean"]

    assert [score(), score()] == [1, 1]
    project.write("prompts/reply.txt", "b")
    assert (score(), (project.folder / "imports.log").read_text()) == (0, "++")
