"""Variables, overrides, and one clear message for each mistake."""

import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.experiment_file import load
from evalfleet_shared.errors import Refused

START = "dataset: cases.csv\ntarget: {column: said}\n"
KEY = "sk-proj-Zq81hTTa09bbXk27LmNo44pQ"


@pytest.fixture
def loaded(project):
    def spec(text, *overrides):
        project.write("trial.yaml", text.encode())
        file = load(Path("trial.yaml"), overrides)
        with file.locating():
            if problems := PlanBuilder(file.spec, file.folder).problems:
                raise Refused(*problems)
        return file.spec

    return spec


@pytest.fixture
def problems(loaded):
    def said(text, *overrides):
        with pytest.raises(Refused) as caught:
            loaded(text, *overrides)
        return [str(problem) for problem in caught.value.problems]

    return said


def test_variables_fill_values_of_every_type(loaded):
    os.environ.update(RPM="60", HEAT="0.5", EMPTY="", NOTE="a: [b] ${RPM}")
    spec = loaded(
        START + "description: ${NOTE} costs $${RPM} or ${{ price }}\nbudget: ${EMPTY:-}\n"
        "models:\n  m:\n    model: ${EMPTY:-small}\n    rpm: ${RPM}\n    params:\n      temperature: ${HEAT}\n"
    )
    model = spec.models["m"]
    assert (model.model, model.rpm, model.params, spec.budget) == ("small", 60, {"temperature": 0.5}, None)
    assert spec.description == "a: [b] ${RPM} costs ${RPM} or ${{ price }}"


def test_every_unset_variable_and_bad_key_is_named_at_once_and_once(problems):
    said = problems("dataset: ${NO_DATA}\ntarget:\n  model: ${NO_MODEL}\nbudget: ${NO_CAP}\nrepetition: 2\n")
    assert [line.split(". ")[0] for line in said] == [
        "trial.yaml:1: dataset: NO_DATA is not set",
        "trial.yaml:3: target.model: NO_MODEL is not set",
        "trial.yaml:4: budget: NO_CAP is not set",
        "trial.yaml:5: repetition: unknown key",
    ]


def test_a_missing_key_is_named_with_the_unset_variables(problems):
    os.environ.pop("OPENAI_API_KEY", None)
    said = problems(
        "dataset: ${NO_DATA}\ntarget: {model: m}\n"
        "models:\n  m:\n    model: ${NO_MODEL}\n    base_url: ${NO_URL}\n"
        "  j: {model: j, api_key_env: NO_KEY}\njudge: j\nevaluators: [fluency]\n"
    )
    assert [line.partition(" is not set")[0].split()[-1] for line in said] == [
        "NO_DATA",
        "NO_MODEL",
        "NO_URL",
        "NO_KEY",
    ]


def test_a_bare_value_is_told_the_keys_that_belong_there(problems):
    assert problems(START + 'schedule: "0 2 * * *"')[0].endswith("Its keys are: cron, timezone.")


def test_set_overrides_any_key(loaded):
    text = START + "budget: ${UNSET}\nmodels: {gpt-5.4: gpt-5.4}\nevaluators: [exact_match, chrf, bleu]\n"
    overrides = ["budget=", "models.gpt-5.4.rpm=9", "dataset.id=n", "evaluators.1.chrf.threshold=0.2", "name=a=b"]
    spec = loaded(text, *overrides, "evaluators.bleu.key=b", "gate=[{metric: b, mean: 0.1}]")
    assert (spec.budget, spec.models["gpt-5.4"].rpm, spec.name, spec.gate[0].mean) == (None, 9, "a=b", 0.1)
    assert (spec.dataset.path, spec.dataset.id) == ("cases.csv", "n")
    assert spec.evaluators == ["exact_match", {"chrf": {"threshold": 0.2}}, {"bleu": {"key": "b"}}]


def test_set_leaves_an_alias_alone(loaded):
    spec = loaded(START + "models: {a: &m {model: x}, b: *m, c: {<<: *m, rpm: 2}}\n", "models.a.rpm=1")
    assert [model.rpm for model in spec.models.values()] == [1, None, 2]


def test_a_bad_override_is_not_blamed_on_the_file(problems):
    assert problems(START + "budget: 3\n", "budget=lots")[0].startswith("--set: budget: should be a number")


def test_a_bare_target_and_a_url_for_a_dataset_are_explained(problems):
    dataset, target = problems("dataset: https://example.com/a.csv\ntarget: gpt-5.4\n")
    assert "should be a file, not a URL" in dataset
    assert "{model: NAME}" in target


def test_a_file_as_windows_saves_it_is_the_same(loaded):
    text = START + "contexts:\nmetadata: {country: no, at: 1:30, code: 007}\n"
    assert loaded("\ufeff" + text.replace("\n", "\r\n")) == loaded(text)
    assert loaded(text).metadata == {"country": "no", "at": "1:30", "code": "007"}
    assert loaded(text).name == "trial"


MISTAKES = {
    "evaluaters: []": "3: evaluaters: unknown key. Did you mean 'evaluators'?",
    "models:\n  m:\n    modle: x": "5: models.m.modle: unknown key. Did you mean 'model'?",
    "models: {m: {model: x, rpm:5}}": "3: models.m.rpm: unknown key. Write a colon and a space",
    "evaluators:\n  - chrf\n  - exact_mach\ngate: [{metric: exact_match, mean: 1}]": "5: evaluators.1: there is no",
    "evaluators:\n  - bleu:\n      treshold: 1": "5: evaluators.0.bleu.treshold: unknown key. Did you mean",
    "evaluators:\n  - bleu:\n    threshold: 1": "4: evaluators.0: should be a name, or one name with its options",
    "evaluators: [checks:tone]": """write `- function: "checks:tone"`""",
    "evaluators: chrf": "3: evaluators: should be a list",
    "evaluators: [chrf, chrf]": "3: evaluators.1.chrf: two evaluators give 'chrf'",
    "evaluators: [fluency, coherence]": "3: evaluators.0.fluency: needs a judge",
    "models: {grader: x}\njudge: gradr\nevaluators: [fluency]": "4: judge: there is no model 'gradr'. Did you mean",
    "evaluators: [chrf]\ngate:\n  - {metric: bleu, mean: 1}": "5: gate.0",
    "schedule:\n  cron: nightly": "4: schedule.cron",
    "split: last": "3: split: there is no splitter",
    "keep: true": "3: keep: should be a number",
    "evaluators: [{chrf: {threshold: true}}]": "3: evaluators.0.chrf.threshold: should be a number",
    "budget: $5": "3: budget: should be a number",
    "budget: 1\nbudget: 2": "4: the name 'budget' is repeated",
    "budget: ${CAP-1}": "3: budget: this form of variable is not read",
    "query:\n  template: {{ question }}": "4: this is not valid YAML. Put a value that starts with {{ in quotes",
    "query: {template: '{{ question'}": "3: query.template: the template is malformed",
    "query: {column: a, value: b}": "3: query: needs exactly one of",
    "query: {function: app.py:ask}": "3: query.function: should name a module, without .py",
    "contexts:\n  grounding: {file: policy.md}": "4: contexts.grounding: cannot read policy.md",
    "description: 'open\nbudget: 1": "3: this is not valid YAML",
    "---\nname: second": "4: a second YAML document",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_gets_one_message_with_its_line(problems, text):
    [said] = problems(f"{START}{text}\n")
    assert said.startswith("trial.yaml:")
    assert MISTAKES[text] in said


@pytest.mark.parametrize(
    "text",
    [
        "models: {m: {model: x, api_key_env: %s}}",
        "models: {m: {model: x, api_key_env:%s}}",
        "models: {m: {model: x, api_key: %s}}",
        "models: {m: {model: x, base_url: 'https://me:%s@example.com'}}",
        "models: {m: {model: x, base_url: 'https://example.com/?api-key=%s'}}",
        "models: {m: {model: x, params: {extra_headers: {x-api-key: %s}}}}",
        "query: {http: {url: 'http://example.com', headers: {Authorization: Bearer %s}}}",
        "query: {http: {url: 'http://example.com', bearer_env: %s}}",
        "query: {http: {url: 'http://example.com', body: {api_key: %s}}}",
        "notify: {url_env: 'https://example.com/%s'}",
        "models: {m: {model: x, api_key_env: '%s}}",
    ],
)
@pytest.mark.parametrize("secret", [KEY, "gsk_Zq81hTTa09bbXk27LmNo44pQ", "e3b0c44298fc1c149afbf4c8996fb924"])
def test_a_secret_in_the_file_is_refused_and_never_repeated(problems, text, secret):
    [said] = problems(START + text % secret)
    assert said.startswith("trial.yaml:3")
    assert secret[-12:] not in said


def test_a_secret_does_not_get_in_through_a_variable(problems):
    os.environ.update(OPENAI_API_KEY="letmein-letmein", PLAIN=KEY)
    said = problems(START + "description: ${OPENAI_API_KEY}\njudge: ${PLAIN}\n")
    assert [line.split(": ")[1] for line in said] == ["description", "judge"]
    assert "letmein" not in str(said)
    assert KEY not in str(said)


def test_ordinary_names_and_params_are_not_taken_for_secrets(loaded):
    model = "{model: x, api_key_env: AZURE_OPENAI_GPT4O_EASTUS2_KEY, params: {max_tokens: 9, eos_token: x}}"
    http = "{url: 'http://example.com/?key={{ id }}', headers: {Idempotency-Key: '{{ id }}'}}"
    assert loaded(f"{START}models: {{m: {model}}}\nquery: {{http: {http}}}").models["m"].params["eos_token"] == "x"


@given(st.lists(st.sampled_from([*"{}[],:-&*!'\n ", "query", "models", "evaluators", "gate", "${A}", "<<", "1", ": "])))
def test_any_text_is_loaded_or_refused(loaded, pieces):
    for text, overrides in [(START + "".join(pieces), []), (START, ["evaluators=" + "".join(pieces)])]:
        with suppress(Refused):
            assert loaded(text, *overrides).dataset.path == "cases.csv"


def test_the_command_names_every_problem_and_calls_nothing(project, provider):
    project.write("evals/cases.csv", "question,answer\nq,a\n")
    project.write(
        "evals/trial.yaml",
        """\
        dataset: cases.csv
        query: questoin
        models:
          writer: {model: a, api_key_env: WRITER_KEY}
          grader: {model: b, api_key_env: GRADER_KEY}
        target: {model: writer}
        judge: grader
        evaluators: [fluency, blue]
        """,
    )
    outcome = project.cli("run", "evals/trial.yaml", "--json")
    assert (outcome.code, outcome.stdout, provider.requests) == (2, "", [])
    expected = ["trial.yaml:8: evaluators.1", "WRITER_KEY", "GRADER_KEY", "trial.yaml:2: query: the dataset has no"]
    assert [part for part in expected if part not in outcome.stderr] == []
    assert len(outcome.stderr.splitlines()) == 4


def test_any_text_in_a_row_is_sent_stored_and_exported_as_it_is(project, provider, any_store):
    texts = ["{{ 7 * 7 }} {% raw %}", "${HOME}", "nul \0 \u2028 \x1b[31m 😀", "'); DROP TABLE items; --"]
    provider.reply = lambda request: request.body["messages"][-1]["content"]
    rows = [{"id": text, "query": text, "reference": text} for text in texts]
    outcome = project.run(rows, target={"model": "echo", "prompt": "{{ query }}"}, evaluators=["exact_match"])
    assert outcome.json["metrics"]["exact_match"]["mean"] == 1
    assert [(row["example_id"], row["response"]) for row in project.export()] == [(text, text) for text in texts]
