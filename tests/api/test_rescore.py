"""`rescore`, and what is reused."""

import json

import pytest
import yaml

from support.provider import failure, simulated

TONE = {"rubric": {"key": "tone", "criteria": "Polite."}}
JUDGED = {"judge": "grader", "evaluators": ["completeness", "review", TONE]}


def questions(count):
    return [{"query": f"question {n}", "reference": f"answer {n}", "note": f"note {n}"} for n in range(count)]


@pytest.fixture
def rescore(project, provider):
    """Returns the outcome. The provider then holds only the requests that it made."""

    def run(*flags, parent="trial", **keys):
        provider.requests = []
        return project.cli("rescore", parent, project.write("again.yaml", yaml.safe_dump(keys)), "--json", *flags)

    return run


def values(project, experiment):
    return [{key: metric["value"] for key, metric in row["metrics"].items()} for row in project.export(experiment)]


def test_editing_one_rubric_pays_for_that_rubric_alone(project, provider, rescore, any_store, monkeypatch):
    monkeypatch.setenv("WRITER_KEY", "a-key-for-the-writer")
    models = {"writer": {"model": "writer", "api_key_env": "WRITER_KEY"}}
    assert project.run(questions(4), target={"model": "writer"}, models=models, repetitions=2, **JUDGED).code == 0
    monkeypatch.delenv("WRITER_KEY")
    (project.folder / "trial.jsonl").unlink()

    assert rescore(**JUDGED).json["usage"]["calls"] == len(provider.requests) == 0
    assert values(project, "again") == values(project, "trial")
    identities = [[(row["example_id"], row["response"]) for row in project.export(name)] for name in ("trial", "again")]
    assert identities[0] == identities[1]
    assert project.stored("again").dataset_digest == project.stored("trial").dataset_digest

    edited = [
        {"completeness": {"key": "whole", "threshold": 1}},
        "review",
        {"rubric": {"key": "tone", "criteria": "Brief."}},
    ]
    outcome = rescore(judge="grader", evaluators=edited, target={"model": "absent"}, dataset="absent.csv")
    assert ["Brief." in request.text for request in provider.requests] == [True] * 8
    assert outcome.json["metrics"]["whole"]["pass_rate"] == 1
    rescore("--no-reuse", **JUDGED)
    assert len(provider.requests) == len(provider.requests_to("grader")) == 3 * 8


def test_another_judge_or_context_is_asked_afresh(project, provider, rescore):
    project.run(questions(2), target={"model": "writer"}, judge="grader", evaluators=["completeness"])
    rescore(judge="other", evaluators=["completeness"])
    assert len(provider.requests_to("other")) == 2
    rescore(judge="grader", evaluators=["completeness"], contexts={"reference": "note"})
    assert ["note " in request.text for request in provider.requests] == [True] * 2


def test_the_target_is_never_called_even_to_retry_errors(project, provider, rescore):
    provider.reply = lambda request: failure(400, "no") if "question 0" in request.text else simulated(request)
    project.run(questions(3), target={"model": "writer"})
    assert rescore(evaluators=["exact_match"]).json["items"] == {"total": 3, "done": 3, "errored": 1}
    provider.reply = simulated
    assert project.cli("resume", "again", "--retry-errors", "--json").json["items"]["errored"] == 1
    assert project.cli("delete", project.stored().id).code == 0
    orphaned = project.cli("resume", "again", "--retry-errors", "--json").json
    assert "has been deleted" in orphaned["errors"][0]["cause"]
    assert not provider.requests


def test_what_the_parent_never_answered_is_errored_and_not_scored_as_a_failure(project, provider, rescore):
    provider.reply = lambda request: failure(401, "no") if "question 1" in request.text else simulated(request)
    project.run(questions(2), target={"model": "writer"}, concurrency=1)
    project.write("checks.py", "def answered(run): return run.error is None")
    outcome = rescore(evaluators=[{"function": "checks:answered"}])
    metric = outcome.json["metrics"]["answered"]
    assert (outcome.code, metric["mean"], metric["scored"], metric["errored"], provider.requests) == (3, 1, 1, 1, [])


def test_a_rescore_needs_neither_the_targets_code_nor_a_reference_bound_again(project, rescore):
    project.write("app.py", "def answer(inputs): return 'Paris'")
    project.write("capitals.csv", "question,truth,words\nFrance?,Paris,Par;is\nPeru?,Lima,Lima\n")
    keys = {"dataset": "capitals.csv", "query": "question", "contexts": {"reference": "truth"}}
    assert project.run([], target={"function": "app:answer"}, **keys).code == 0
    (project.folder / "app.py").unlink()
    outcome = rescore(
        evaluators=["exact_match", "keywords"], contexts={"keywords": "words"}, dataset={"lists": {"words": ";"}}
    )
    assert outcome.code == 0, outcome.stderr
    assert values(project, "again") == [{"exact_match": True, "keywords": 1}, {"exact_match": False, "keywords": 0}]
    refused = rescore(evaluators=["groundedness"], judge="grader")
    assert (refused.code, "needs the context 'grounding'" in refused.stderr) == (2, True)


def test_judgements_of_recorded_answers_are_reused_but_errors_never(project, provider):
    rows = [row | {"said": f"reply {n}"} for n, row in enumerate(questions(3))]
    provider.reply = lambda request: failure(400, "no") if "reply 0" in request.text else simulated(request)
    project.run(rows, judge="grader", evaluators=["completeness"])
    provider.reply, provider.requests = simulated, []
    rows[1]["said"] = "changed"
    assert project.run(rows[::-1], judge="grader", evaluators=["completeness"]).json["items"]["errored"] == 0
    assert sorted("reply 0" in json.dumps(request.body) for request in provider.requests) == [False, True]
    assert project.run(rows, "--no-reuse", judge="grader", evaluators=["completeness"]).json["usage"]["calls"] == 3


def test_answers_are_fresh_unless_reuse_is_asked_for(project, provider):
    keys = {"target": {"model": "writer"}, "judge": "grader", "evaluators": ["completeness"]}
    calls = [
        project.run(questions(2), **keys).json["usage"]["calls"],
        project.run(questions(2), **keys).json["usage"]["calls"],
        project.run(questions(3), "--reuse-answers", **keys).json["usage"]["calls"],
        project.run(questions(3), "--reuse-answers", **keys | {"target": {"model": "writer", "system": "Hi."}}).json[
            "usage"
        ]["calls"],
    ]
    assert calls == [4, 4, 2, 6]


def test_tools_among_the_parameters_of_the_parents_model_are_a_context(project, provider, rescore):
    tools = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
    models = {"agent": {"model": "writer", "params": {"tools": tools}}}
    assert project.run(questions(1), models=models, target={"model": "agent"}, evaluators=["non_empty"]).code == 0
    outcome = rescore(evaluators=["tool_call_accuracy"], judge="grader")
    assert (outcome.code, outcome.json["metrics"]["tool_call_accuracy"]["scored"]) == (0, 1)
