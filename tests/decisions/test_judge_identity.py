"""Summaries and comparisons name the judge that really answered, and count what was reused."""

import pytest

from decisions.recorded import matches
from support.provider import completion, simulated

KEYS = {"evaluators": ["relevance"], "judge": "grader"}


def answer_as(provider, model):
    provider.reply = lambda _: completion('{"reasoning": "So.", "score": 5}') | {"model": model}


@pytest.fixture
def spring(project, provider):
    """An experiment judged by one model, whose name the provider then moves to another."""
    answer_as(provider, "grader-spring")
    project.run(matches("+++"), "--id", "spring", **KEYS)
    answer_as(provider, "grader-autumn")


def test_a_comparison_and_a_gate_say_that_another_model_judged(project, any_store, spring):
    gate = [{"metric": "relevance", "max_drop": 0}]
    autumn = project.run(matches("+++"), "--id", "autumn", "--no-reuse", gate=gate, **KEYS).json
    [comparison] = project.cli("compare", "spring", "autumn", "--json").json["comparisons"]
    assert comparison["differences"] == [
        {"part": "judge", "what": "relevance judged by", "base": "grader-spring", "candidate": "grader-autumn"}
    ]
    assert autumn["judges"] == {"relevance": {"models": {"grader-autumn": 3}, "reused": 0}}
    assert "the model that judged (grader-spring there, grader-autumn here)." in autumn["gate"]["warnings"][0]


def test_a_rescore_says_whose_verdicts_it_reused(project, spring):
    shown = project.cli("rescore", "spring", "trial.yaml").stdout
    assert "judged by  grader-spring (3)" in shown
    assert "3 results of relevance" in shown


def test_a_run_that_mixes_reused_and_new_verdicts_of_two_models_warns(project, spring):
    summary = project.run(matches("+++++"), **KEYS).json
    assert summary["judges"]["relevance"] == {"models": {"grader-spring": 3, "grader-autumn": 2}, "reused": 3}
    [warning] = summary["warnings"]
    assert "relevance mixes the scores of several models" in warning
    assert "--no-reuse" in warning


def test_reused_answers_are_counted(project, provider):
    keys = {"target": {"model": "writer"}, "evaluators": ["exact_match"]}
    assert project.run(matches("++"), "--reuse-answers", **keys).json["reused_answers"] == 0
    assert project.run(matches("+++"), "--reuse-answers", **keys).json["reused_answers"] == 2
    assert "2 answers" in project.cli("show", "trial").stdout


def test_an_embedder_and_a_pairwise_judge_are_named_too(project, provider):
    provider.reply = lambda request: simulated(request) | {"model": "autumn"}
    keys = {"evaluators": ["embedding_similarity"], "embedder": "vectors"}
    summary = project.run(matches("++"), "--id", "one", **keys).json
    assert summary["judges"]["embedding_similarity"]["models"] == {"autumn": 2}
    project.run(matches("--"), "--id", "two", **keys)
    [comparison] = project.cli("compare", "one", "two", "--judge", "grader", "--json").json["comparisons"]
    judged = project.cli("show", comparison["pairwise"]["id"], "--json").json
    assert judged["judges"]["preference"]["models"] == {"autumn": 2}


def test_a_comparison_lists_a_change_of_code(project):
    for answer in ("yes", "no"):
        project.write("app.py", f"def answer(inputs):\n    return {answer!r}\n")
        project.run(matches("+"), "--id", answer, target={"function": "app:answer"}, evaluators=["exact_match"])
    [comparison] = project.cli("compare", "yes", "no", "--json").json["comparisons"]
    assert [(change["part"], change["what"]) for change in comparison["differences"]] == [("code", "code")]
