"""The first five minutes: `init`, the schema for editors, and the demo."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from evalfleet.starter.schema import experiment_schema, schema_text
from evalfleet_shared.spec.experiment import (
    DatasetSpec,
    ExperimentSpec,
    GateRule,
    HttpSpec,
    ModelSpec,
    SourceSpec,
    TargetSpec,
)

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "demo"


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads((ROOT / "docs" / "experiment.schema.json").read_text(encoding="utf-8")))


def test_what_init_writes_runs_with_no_key_and_suits_its_schema(project):
    said = project.cli("init", "my evals").stdout
    assert "evalfleet run 'my evals/experiment.yaml'" in said
    outcome = project.cli("run", "my evals/experiment.yaml", "--json")
    assert (outcome.code, outcome.json["metrics"]["exact_match"]["mean"]) == (0, 0.75)
    assert project.cli(*re.search("evalfleet (rows .*)", said)[1].split()).code == 0
    text = Path("my evals/experiment.yaml").read_text()
    schema = json.loads(Path("my evals", re.search(r"\$schema=(.*)", text)[1]).read_text())
    Draft202012Validator(schema).validate(yaml.safe_load(text))


def test_the_starter_s_comments_make_a_judged_model_run(project, provider):
    project.cli("init")
    text = Path("experiment.yaml").read_text().replace("  function: starter_app:answer\n", "")
    project.write("experiment.yaml", re.sub(r"(?m)^#(?=  )|^# (?=judge)", "", text))
    assert project.cli("run", "experiment.yaml", "--json").json["metrics"]["completeness"]["scored"] == 8


def test_init_overwrites_nothing(project):
    project.write("cases.csv", "mine")
    outcome = project.cli("init")
    assert (outcome.code, "cases.csv" in outcome.stderr) == (2, True)
    assert {path.name: path.read_text() for path in project.folder.iterdir()} == {"cases.csv": "mine"}


def test_the_published_schema_is_current():
    published = (ROOT / "docs" / "experiment.schema.json").read_text(encoding="utf-8")
    is_current = published == schema_text()
    assert is_current, "Run: python -m evalfleet.starter.schema > docs/experiment.schema.json"


def test_the_schema_describes_every_key():
    schema = experiment_schema()
    sections = {"": schema, **schema["$defs"]}
    keys = [(name, *entry) for name, section in sections.items() for entry in section.get("properties", {}).items()]
    assert [f"{name}.{key}" for name, key, described in keys if not described.get("description")] == []


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ({"evaluators": ["chrf", {"bleu": {"tokenize": "zh"}}, {"function": "a:b"}], "budget": "${CAP}"}, True),
        ({"evaluators": [{"function": {"path": "a:b"}}], "models": {"a": "b"}, "query": "question"}, True),
        ({"evaluators": ["blue"]}, False),
        ({"evaluators": [{"bleu": {"tokenise": "zh"}}]}, False),
        ({"budget": "lots"}, False),
        ({"budgets": 1}, False),
    ],
)
def test_the_schema_tells_right_from_wrong(validator, keys, is_valid):
    assert validator.is_valid({"dataset": "a.csv", "target": {"column": "said"}, **keys}) == is_valid


def test_the_examples_suit_the_schema(validator):
    files = [file for file in (ROOT / "examples").glob("*/*.yaml") if "target:" in file.read_text(encoding="utf-8")]
    assert DEMO / "helpdesk.yaml" in files
    for file in files:
        validator.validate(yaml.safe_load(file.read_text(encoding="utf-8")))


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "experiment-file.md").read_text(encoding="utf-8")
    sections = (ExperimentSpec, DatasetSpec, ModelSpec, TargetSpec, SourceSpec, HttpSpec, GateRule)
    assert [key for section in sections for key in section.model_fields if f"`{key}`" not in manual] == []


@pytest.mark.chaos
def test_the_demo_ends_in_a_comparison_a_verdict_and_a_report(project, spawn):
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "MODEL": ""}
    demo = spawn(["sh", DEMO / "run.sh"], cwd=project.folder, env=env)
    assert demo.wait() == 0, demo.stderr
    ending = demo.stdout.partition("What changed")[2]
    assert re.search(r"exact_match +16 +4 ", ending)  # improved, and regressed
    assert "Gate: pass" in ending
    assert "Can I ride without a helmet?" in Path(ending.rpartition("report: ")[2].strip()).read_text(encoding="utf-8")


def test_the_demo_can_use_a_model_as_target_and_judge(project, provider):
    os.environ["MODEL"] = "small"
    outcome = project.cli("run", DEMO / "helpdesk-model.yaml", "--limit", 3, "--json")
    assert outcome.json["metrics"]["completeness"]["scored"] == 3
    assert len(provider.requests_to("small")) == 6
    assert "15 cents a minute" in provider.requests[0].text
