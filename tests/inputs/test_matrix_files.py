"""A matrix is validated whole, and its mistakes are named where they were written."""

from pathlib import Path

import pytest

from evalfleet import Refused
from evalfleet.plans import experiment_file
from support.matrices import KEYS, questions, variants

HEAD = "dataset: trial.jsonl\nmodels: {small: s, large: l}\ntarget: {model: small}\nevaluators: [exact_match]\n"


@pytest.fixture
def write(project):
    project.experiment(questions(3))
    return lambda matrix: project.write("trial.yaml", f"{HEAD}matrix:\n  {matrix}\n").name


def labels(path, *overrides):
    return [list(variant.labels.values()) for variant in experiment_file.load(Path(path), overrides).variants]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ("target.modle: [small, large]", "trial.yaml:6: matrix.target.modle.0: unknown key. Did you mean 'model'?"),
        ("target.model: [small, lrage]", "matrix.target.model.1: there is no model 'lrage'"),
        ("target.system: ['${FIRST}', '${SECOND}']", "matrix.target.system.1: SECOND is not set"),
        ("target.model: small", "should be a list of values"),
        ("target.model: []", "should be a list of values"),
        ("target.model: [small, small]", "has 'small' twice"),
        ("target: {model: [small, large]}", "Write `target.model: [...]` as one key."),
        ("target.prompt: {file: a.txt}", "names a file where its labels should be"),
        ("target.prompt: {a: '{{ query }}', b: {file: nowhere.txt}}", "matrix.target.prompt.b: cannot read"),
        ("target.prompt: {a: '{{ query }}', b: '{{ qeury }}'}", "qeury"),
        ("evaluators: [[bleu], [chrf]]", "cannot be its own label"),
        ("budget: [1, 2]", "all the variants share one `budget`"),
        ("dataset.path: [trial.jsonl, missing.jsonl]", "missing.jsonl"),
        (f"repetitions: {list(range(1, 66))}", "makes 65 combinations, and the limit is 64"),
        ("\n  ".join(f"metadata.k{n}: [0, 1]" for n in range(60)), "and the limit is 64"),
    ],
)
def test_a_mistake_in_any_variant_refuses_all_before_a_call(project, provider, write, matrix, message):
    outcome = project.cli("run", write(matrix))
    assert (outcome.code, provider.requests, project.cli("list", "--json").json) == (2, [], [])
    assert message in outcome.stderr


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
def test_a_secret_that_is_refused_is_not_shown_as_its_own_label(project, write, key):
    outcome = project.cli("run", write(f"models.small.{key}: [sk-{'x' * 24}]"))
    assert (outcome.code, "xxx" in outcome.stderr) == (2, False)


def test_variants_whose_rows_would_get_other_ids_are_refused_before_a_call(project, echo):
    keys = KEYS | {"target": {"model": "right"}, "matrix": {"query": ["english", "french"]}}
    rows = [{"english": f"say {n}", "french": f"dis {n}", "reference": str(n)} for n in range(9)]
    refused = project.run(rows, "--sample", 3, **keys)
    assert (refused.code, "an `id` column" in refused.stderr, echo.requests) == (2, True, [])
    board = project.run([row | {"id": row["reference"]} for row in rows], "--sample", 3, **keys).json
    assert (board["examples"], [entry["rank"] for entry in board["entries"]]) == (3, [1, 1])


def test_a_mistake_that_all_variants_have_is_named_once(project, provider):
    outcome = project.run(questions(3), **KEYS | {"evaluators": ["exact_mtch"]})
    assert (outcome.code, outcome.stderr.count("error:")) == (2, 1)


def test_values_label_themselves_as_they_were_written(project, write):
    project.write("prompts/short.txt", "{{ query }}")
    project.write("prompts/long.txt", "Think. {{ query }}")
    files = "target.prompt: [{file: prompts/short.txt}, {file: prompts/long.txt}]"
    assert labels(write(files)) == [["short"], ["long"]]
    assert labels(write("target.model: [4.10, 4.1, no]")) == [["4.10"], ["4.1"], ["no"]]
    assert labels(write("models.small.params.temperature: [0, 0.7, null]")) == [["0"], ["0.7"], ["none"]]


def test_set_picks_a_label_replaces_the_values_or_removes_the_matrix(project, write):
    path = write("target.model: [small, large]")
    assert labels(path, "target.model=large") == [["large"]]
    assert labels(path, "matrix.target.model=[a, b, c]") == [["a"], ["b"], ["c"]]
    assert labels(path, "matrix.repetitions=[2]") == [["small", "2"], ["large", "2"]]
    assert labels(path, "matrix=") == [[]]
    refused = project.cli("run", path, "--set", "target.model=other")
    assert (refused.code, "the matrix varies this key" in refused.stderr) == (2, True)
    assert labels(path, "target={system: Hi}") == [["small"], ["large"]]
    with pytest.raises(Refused, match=r"--set dataset: the matrix varies dataset\.path"):
        labels(write("dataset.path: [a.csv, b.csv]"), "dataset=c.csv")


def test_set_holds_inside_a_section_that_the_matrix_replaces(write):
    loaded = experiment_file.load(Path(write("target: {a: {model: small}, b: {model: large}}")), ["target.system=Hi"])
    assert [(each.spec.target.model, each.spec.target.system) for each in loaded.variants] == [
        ("small", "Hi"),
        ("large", "Hi"),
    ]


def test_a_key_that_changes_nothing_is_warned_of(project, echo, write):
    board = project.cli("run", write("models.large.params.temperature: [0, 1]"), "--json").json
    assert any("is the same experiment as" in warning for warning in board["warnings"])
    assert project.cli("run", write("models.small.params.temperature: [0, 1]"), "--json").json["warnings"] == []
    assert [request.body.get("temperature") for request in echo.requests].count(1) == 3


def test_long_labels_that_differ_at_the_end_keep_their_own_histories(project, echo, write):
    prompts = [f"{'Answer with care. ' * 10}{{{{ query }}}} {ending}" for ending in "ab"]
    assert project.cli("run", write(f"target.prompt: {prompts}"), "--id", "m").code == 0
    first, second = variants(project)
    assert (first.id, second.id, first.name == second.name) == ("m-1", "m-2", False)


def test_an_id_is_not_shared_with_a_matrix_or_a_variant(project, echo, write):
    assert project.cli("run", write("target.model: [small, large]"), "--id", "m").code == 0
    for flags in (["--id", "m"], ["--id", "m", "--set", "matrix="], ["--id", "m-small", "--set", "matrix="]):
        assert "is taken" in project.cli("run", "trial.yaml", *flags).stderr
