"""Where a verdict is read, it says what it covers, and a run in which everything errored does not look fine."""

import html

from evalfleet import evaluate

ROWS = [{"id": f"q{n}", "query": f"question {n}", "said": "yes", "reference": "yes"} for n in range(6)]
GATED = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "pass_rate": 1}]}


def report(project, experiment, name):
    assert project.cli("report", experiment, "-o", name).code == 0
    return html.unescape((project.folder / name).read_text())


def test_a_pass_on_a_sample_says_so(project):
    whole = project.cli("run", project.experiment(ROWS, **GATED), "--sample", 100)
    assert whole.stdout.splitlines()[-1] == "Gate: pass"
    run = project.cli("run", "trial.yaml", "--sample", 2, "--id", "some")
    summary = project.cli("show", "some", "--json").json
    assert (run.code, summary["partial"], summary["selection"].startswith("--sample 2")) == (0, True, True)
    for shown in (run, project.cli("gate", "some")):
        assert shown.stdout.splitlines()[-2:] == [
            "Gate: pass, on part of the dataset",
            f"It covers only 2 examples of the dataset, chosen by {summary['selection']}.",
        ]
    assert report(project, "some", "a.md").startswith("## ⚠️ Gate: pass, on part of the dataset")
    assert "It covers only 2 examples" in report(project, "some", "a.html")
    assert "on part of the dataset" in project.cli("rescore", "some", "trial.yaml").stdout


def test_python_says_that_it_ran_a_sample(project, capsys):
    evaluate(lambda inputs: "yes", data=ROWS, sample=2, **GATED)
    assert "It covers only 2 examples of the dataset" in capsys.readouterr().err


def test_a_variant_is_named_beside_its_verdict(project):
    rows = [row | {"other": "no"} for row in ROWS]
    _, worse = project.run(rows, matrix={"target.column": ["said", "other"]}, **GATED).json["entries"]
    assert project.cli("show", worse["id"], "--json").json["variant"] == {"target.column": "other"}
    for command in ("show", "gate"):
        ending = project.cli(command, worse["id"]).stdout.splitlines()[-2:]
        assert ending == ["Gate: fail", "This is the variant target.column=other."]


def test_a_run_in_which_every_item_errored_does_not_look_fine(project):
    project.write("app.py", "def answer(inputs):\n    raise ValueError('no')\n")
    file = project.experiment(ROWS, target={"function": "app:answer"}, evaluators=["exact_match"], max_errors=1)
    shown = project.cli("run", file).stdout.splitlines()
    assert shown[0].endswith("every item errored")
    assert "Completed, but every item errored" in shown
    assert report(project, "trial", "a.md").startswith("## ❌ Completed, but every item errored")
    assert 'class="card verdict bad"' in report(project, "trial", "a.html")
