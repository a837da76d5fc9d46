"""Options that cannot work are refused before any call."""

from pathlib import Path

from evalfleet_worker.evaluators.registry import evaluator_types
from evalfleet_worker.evaluators.similarity import translation

ROOT = Path(__file__).parents[2]
ROWS = [{"query": "q", "said": "a", "reference": "a"}]
WRONG = [
    ("regex", {"pattern": "("}, "the pattern is malformed"),
    ("regex", {"pattern": "\bword"}, "single quotes"),
    ("f1", {"extract": {"reference": "["}}, "extract.reference: the pattern is malformed"),
    ("f1", {"contexts": {"refrence": "reference"}}, "no use for the context 'refrence'"),
    ("bleu", {"threshold": 30}, "from 0 to 1"),
    ("fluency", {"threshold": 0.8}, "from 1 to 5"),
    ("bleu", {"variant": "meai", "tokenize": "zh"}, "not both"),
    ("bleu", {"tokenize": "ja-mecab"}, "Install evalfleet[ja]"),
    ("json_schema", {"schema": {"type": "text"}}, "the schema is malformed at $.type"),
    ("json_schema", {"schema": {"items": {"$ref": "#/$defs/absent"}}}, "not a part of it"),
    ("json_schema", {"schema": {"$ref": "other.json"}}, "refers to other.json"),
    ("json_schema", {"schema": {"items": {"pattern": "("}}}, "the schema cannot be used"),
    ("rubric", {"criteria": "c", "scale": [5, 1]}, "lower number first"),
    ("rubric", {"criteria": "c", "levels": {7: "great"}}, "level 7"),
    ("rubric", {"criteria": "c", "labels": ["a", "A"]}, "all different"),
    ("rubric", {"criteria": "c", "labels": [True, False]}, "in quotes"),
    ("rubric", {"criteria": "c", "labels": ["a", "b"], "passing": ["c"]}, "not one of its labels"),
    ("rubric", {"criteria": "c", "labels": ["a", "b"], "threshold": 1}, "under `passing`"),
    ("rubric", {"criteria": "Is {{ response }} good?"}, "name the response"),
    ("embedding_distance", {}, "under `embedder`"),
]


def test_every_bad_option_is_named_at_once(project, provider, monkeypatch):
    monkeypatch.setattr(translation, "find_spec", lambda _: None)  # whether or not the extra is installed here
    outcome = project.run(ROWS, judge="grader", evaluators=[{name: options} for name, options, _ in WRONG])
    told = " ".join(outcome.stderr.split())
    assert (outcome.code, provider.requests) == (2, [])
    assert [message for _, _, message in WRONG if message not in told] == []


def test_a_schema_in_a_file_is_checked_and_used(project):
    evaluators = [{"json_schema": {"contexts": {"schema": {"file": "shape.json"}}}}]
    project.write("shape.json", '{"type": "array",}')
    refused = project.run([{"query": "q", "said": "1"}], evaluators=evaluators)
    assert (refused.code, "the schema cannot be used" in refused.stderr) == (2, True)
    project.write("shape.json", '{"type": "array"}')
    rows = [{"query": said, "said": said} for said in ("1", "[1]")]
    assert project.run(rows, evaluators=evaluators).json["metrics"]["json_schema"]["mean"] == 0.5


def test_the_manual_names_every_built_in_and_each_of_its_options():
    manual = (ROOT / "docs/evaluators.md").read_text(encoding="utf-8")
    kinds = [kind for kind in evaluator_types().values() if "BuiltIn" in [base.__name__ for base in kind.__mro__]]
    names = {kind.name for kind in kinds}
    names |= {field.alias or name for kind in kinds for name, field in kind.model_fields.items()}
    assert "groundedness" in names
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_translation_example_runs_with_no_key_and_tells_its_systems_apart(project, monkeypatch):
    file = ROOT / "examples/translation/translation.yaml"
    careful = project.cli("run", file, "--json")
    monkeypatch.setenv("SYSTEM", "literal")
    literal = project.cli("run", file, "--json")
    assert (careful.code, literal.code) == (0, 1)
    assert "tok:zh" in careful.json["metrics"]["bleu"]["corpus"]["signature"]
