import shutil
from pathlib import Path

import pytest

from archives.archive_files import DROP, archive_of, edit, ok, row_counts, rows
from evalfleet import evaluate, run_file
from evalfleet_shared.errors import Refused

GATED = {"evaluators": ["exact_match"], "gate": DROP}


def warnings_of(outcome):
    return " ".join([*outcome.json["gate"]["warnings"], *outcome.json["warnings"]])


def test_in_an_empty_folder_a_regression_exits_1_and_an_unchanged_run_exits_0(project, provider):
    provider.reply = lambda call: "no" if "Ramble" in call.text else call.text.split()[-1]
    path = archive_of(project, target={"model": "small"}, gate=DROP)
    for flags, code in [([], 0), (["--set", "target.system=Ramble."], 1)]:
        folder = project.folder / f"runner, ${{CI}} #{code}"
        folder.mkdir()
        for name in ("trial.yaml", "trial.jsonl", path.name):
            shutil.copy(project.folder / name, folder)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            outcome = project.cli("run", "trial.yaml", "--baseline", path.name, "--id", "main", "--json", *flags)
            assert outcome.code == code, outcome.stderr
            assert outcome.json["gate"]["baseline"].startswith("main@")
            assert outcome.json["gate"]["rules"][0]["observed"] == code
            assert warnings_of(outcome) == ""
            assert outcome.json["gate"]["baseline"] in ok(project.cli("report", "trial", "--format", "markdown")).stdout


def test_the_key_is_relative_to_the_file_and_a_bad_archive_costs_nothing(project, provider):
    path = archive_of(project, file="evals/main.evalfleet")
    project.experiment(rows(), target={"model": "small"}, baseline={"file": path.name}, **GATED)
    for name in ("trial.yaml", "trial.jsonl"):
        shutil.copy(name, "evals")
    missing = project.cli("run", "trial.yaml")
    assert (missing.code, "trial.yaml:5: baseline: cannot read main.evalfleet" in missing.stderr) == (2, True)
    for value, words in [("main.evalfleet", "write {file: main.evalfleet}"), ("{path: a}", "or an archive as")]:
        assert words in project.cli("run", "trial.yaml", "--set", f"baseline={value}").stderr
    assert "is empty" in project.cli("run", "trial.yaml", "--baseline", "").stderr
    assert "--baseline: there is no experiment 'x'" in project.cli("run", "trial.yaml", "--baseline", "x").stderr
    whole = path.read_bytes()
    edit(path, "scores", lambda records: records[-1].update(step="other"))
    assert [project.cli(command, "evals/trial.yaml").code for command in ("run", "check")] == [2, 2]
    assert provider.requests == []
    path.write_bytes(whole)
    ok(project.cli("check", "evals/trial.yaml"))
    assert row_counts(project) == {}
    assert project.cli("run", "evals/trial.yaml").code == 1


def test_a_stored_run_is_gated_and_reported_against_an_archive(project):
    path = archive_of(project)
    ok(project.run(rows(wrong=20), "--id", "main", **GATED))
    for choice in (path.name, f"{{file: {path.name}}}", shutil.copy(path, "renamed.bin")):
        assert project.cli("gate", "trial", "--baseline", choice).code == 1
    assert "-0.500" in ok(project.cli("report", "trial", "--format", "markdown", "--baseline", path)).stdout
    [compared] = ok(project.cli("compare", path, "trial", "--json")).json["comparisons"]
    assert compared["metrics"]["exact_match"]["delta"] == -0.5
    assert [each["imported"] for each in project.cli("list", "--json").json] == [True, False]
    assert row_counts(project)["experiments"] == 2
    ok(project.cli("export", "trial", "-o", path))
    assert "this very run" in project.cli("gate", "trial", "--baseline", path).stdout


def test_on_a_fleet(project, provider, redis_server):
    provider.reply = lambda call: "no"
    path = archive_of(project)
    project.workers(redis_server)
    outcome = project.run(rows(), "--baseline", path, "--redis", redis_server.url, target={"model": "small"}, **GATED)
    assert (outcome.code, outcome.json["gate"]["rules"][0]["observed"]) == (1, 1)
    assert outcome.json["gate"]["baseline"].startswith("main@")


def test_from_python(project):
    path = archive_of(project)
    project.experiment(rows(wrong=20), **GATED)
    for given in (path.name, Path(path.name), {"file": path.name}, {"file": path}):
        results = evaluate({"column": "said"}, "trial.jsonl", name="trial", baseline=given, **GATED)
        for each in (results, run_file("trial.yaml", baseline=given)):
            with pytest.raises(AssertionError, match=r"Worse by 0\.500"):
                each.raise_for_status()
    with pytest.raises(Refused, match="cannot read"):
        evaluate({"column": "said"}, "trial.jsonl", baseline="lost.evalfleet", **GATED)


def test_a_file_that_changes_while_the_run_waits_changes_nothing(project):
    worse = archive_of(project, rows(wrong=20), file="worse.evalfleet")
    path = archive_of(project)
    ok(project.run(rows(wrong=20), "--detach", baseline={"file": path.name}, **GATED))
    worse.replace(path)
    copy = project.stored("trial (archive)")
    assert "is the baseline of" in project.cli("delete", copy.id).stderr
    assert project.cli("resume", "trial").code == 1


@pytest.mark.parametrize(
    ("flags", "keys", "cause"),
    [
        (["--limit", "5"], {}, "only 5 examples to this run's 40"),
        (["--detach"], {}, "is paused, with 0/40 items done"),
        ([], {"evaluators": ["chrf"], "name": "other"}, "a run of other that has no metric named exact_match"),
        ([], {"target": {"function": "app:broken"}, "max_errors": 1}, "errored"),
        ([], {"matrix": {"target.column": ["said", "query"]}}, "and this experiment is not a matrix"),
    ],
)
def test_an_archive_that_could_hide_a_drop_never_passes(project, flags, keys, cause):
    project.write("app.py", "def broken(inputs):\n    raise ValueError(inputs)")
    path = archive_of(project, rows(), *flags, **keys)
    given = rows(wrong=40)[5:] + rows()[:5]
    refused = project.run(given, "--baseline", path, **GATED)
    assert (refused.code, cause in refused.stderr) == (2, True), refused.stderr
    assert row_counts(project) == {}
    ok(project.run(given, **GATED))
    assert project.cli("gate", "trial", "--baseline", path).code in (2, 3)


def test_a_doubtful_archive_is_warned_of(project):
    path = archive_of(project, rows(wrong=10), "--limit", 38, name="other", gate=[{"metric": "exact_match", "mean": 1}])
    edit(path, "experiment", lambda records: records[0].update(created_at=records[0]["created_at"] - 45 * 86400))
    said = warnings_of(ok(project.run(rows(wrong=10), "--baseline", path, **GATED)))
    doubts = ["a run of other, and this is one of trial", "45 days older", "failed its own gate", "cut by --limit"]
    assert [doubt for doubt in doubts if doubt not in said] == []
    ungated = ok(project.run(rows(wrong=30), "--baseline", path, evaluators=["exact_match"]))
    assert "cannot fail this run" in ungated.json["warnings"][0]


def test_each_variant_is_compared_with_its_namesake(project):
    def given(a, b):
        return [
            one | {"a": one["said"], "b": other["said"], "c": "no"} for one, other in zip(rows(a), rows(b), strict=True)
        ]

    def run(*columns):
        return project.run(given(20, 20), "--id", "new", "--baseline", path, matrix={"target.column": columns}, **GATED)

    path = archive_of(project, given(0, 20), matrix={"target.column": ["a", "b"]})
    assert "has none of these variants" in run("c", "said").stderr
    assert run("c", "b", "a").code == 1
    shown = {label: project.cli("show", f"new-{label}", "--json") for label in "abc"}
    verdicts = {label: each.json["gate"]["rules"][0]["verdict"] for label, each in shown.items()}
    assert verdicts == {"a": "fail", "b": "pass", "c": "skipped"}
    assert "has no variant like" in warnings_of(shown["c"])
    assert [project.cli("gate", f"new-{label}", "--baseline", path).code for label in "abc"] == [1, 0, 2]
    ok(project.cli("import", path))
    assert project.cli("gate", "trial").code == 1  # the name still stands for the matrix that ran here


def test_keep_deletes_a_copy_with_the_last_run_that_used_it(project):
    paths = [archive_of(project, file=f"{number}.evalfleet") for number in range(2)]
    counts = []
    for path in (paths[0], paths[1], paths[1]):
        ok(project.run(rows(), "--baseline", path, keep=2, **GATED))
        counts.append(row_counts(project)["experiments"])
    assert counts == [2, 4, 3]
