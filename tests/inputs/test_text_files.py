"""Prompts, system messages and criteria in files of their own."""

import pytest

from evalfleet import evaluate, evaluators
from support.matrices import questions

TEXT = "Réponds.\n\n{{ query }} ${HOME} # kept"
SENT = "Réponds.\n\nsay 0 ${HOME} # kept"


def run(project, prompt):
    return project.run(questions(1), target={"model": "m", "prompt": prompt})


@pytest.mark.parametrize(
    "content", [TEXT.encode(), f"{TEXT}\n".encode(), f"{TEXT}\n".replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_file_gives_the_same_request_however_it_was_saved(project, echo, content):
    project.write("p.txt", content)
    assert (run(project, {"file": "p.txt"}).code, echo.requests[0].text) == (0, SENT)


@pytest.mark.parametrize(
    ("content", "prompt", "message"),
    [
        (TEXT.encode("utf-16"), {"file": "p.txt"}, "is not UTF-8 text"),
        (b"{{ query }}".decode().encode("utf-16-le"), {"file": "p.txt"}, "is not UTF-8 text"),
        (TEXT.encode("cp1252"), {"file": "p.txt"}, "is not UTF-8 text"),
        (b"\n", {"file": "p.txt"}, "is empty"),
        (b"{{ query", {"file": "p.txt"}, "target.prompt"),
        (b"{{ query }}", {"file": "other.txt"}, "cannot read"),
        (b"{{ query }}", {"path": "p.txt"}, "should be a text, or {file: PATH}"),
        *((b"{{ query }}", name, "Write {file: p.txt}") for name in ("p.txt", "file://p.txt", "file: p.txt", "@p.txt")),
    ],
)
def test_a_mistake_is_refused_with_its_cause(project, echo, content, prompt, message):
    project.write("p.txt", content)
    outcome = run(project, prompt)
    assert (outcome.code, echo.requests, message in outcome.stderr) == (2, [], True)


def test_files_are_found_beside_the_experiment_and_an_edit_is_not_hidden_by_reuse(project, provider):
    project.write("evals/system.txt", "Be kind.")
    project.write("evals/criteria.md", "Is it kind?")
    project.write("evals/cases.jsonl", '{"query": "hello"}')
    keys = "target: {model: m, system: {file: system.txt}}\nevaluators: [{rubric: {criteria: {file: criteria.md}}}]"
    project.write("evals/e.yaml", f"dataset: cases.jsonl\njudge: j\n{keys}")
    assert project.cli("run", "evals/e.yaml").code == 0
    project.write("evals/criteria.md", "Is it brief?")
    assert project.cli("run", "evals/e.yaml", "--reuse-answers").code == 0
    assert [request.text for request in provider.requests_to("m")] == ["Be kind.\nhello"]
    assert ["Is it brief?" in request.text for request in provider.requests_to("j")] == [False, True]


def test_python_takes_them_too(project, provider):
    project.write("p.txt", TEXT)
    project.write("c.txt", "Is it kind?")
    rubric = evaluators.rubric(criteria={"file": project.folder / "c.txt"})
    evaluate({"model": "m", "prompt": {"file": "p.txt"}}, questions(1), [rubric], judge="j")
    assert (provider.requests[0].text, "Is it kind?" in provider.requests[1].text) == (SENT, True)
