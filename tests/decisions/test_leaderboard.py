"""Ranking experiments."""

import json

import pytest

from decisions.ranking_simulation import bleu, false_alarms, power
from decisions.recorded import matches, run_matches, run_scores
from evalfleet_collector.analysis.comparison.compare import BothSides, Comparison
from evalfleet_collector.present.documents.comparison import comparison_sections
from evalfleet_shared.corpus import score_corpus
from evalfleet_shared.records.metrics import CorpusSpec


def board(project, *arguments):
    outcome = project.cli("leaderboard", *arguments, "--json")
    assert outcome.code == 0, outcome.stderr
    return outcome.json


def places(found):
    return [(entry["id"], entry["rank"], entry["tied_with_best"]) for entry in found["entries"]]


def shown(project, *arguments):
    outcome = project.cli("leaderboard", *arguments)
    assert outcome.code == 0, outcome.stderr
    return " ".join(outcome.stdout.split())


def test_the_best_comes_first_and_equal_scores_share_a_rank(project, any_store):
    patterns = {"poor": "+" * 4 + "-" * 26, "near": "+" * 27 + "---", "one": "+" * 28 + "--", "two": "--" + "+" * 28}
    summaries = {id: run_matches(project, pattern, "--id", id).json for id, pattern in patterns.items()}
    found = board(project, *patterns, "one")
    assert (found["id"], found["metric"], found["examples"], found["warnings"]) == (None, "exact_match", 30, [])
    assert places(found) == [("one", 1, True), ("two", 1, True), ("near", 3, True), ("poor", 4, False)]
    for entry in found["entries"]:
        own = summaries[entry["id"]]["metrics"]
        assert (entry["metrics"], entry["variant"], entry["cost"]) == (own, {}, 0)
        assert (entry["score"], entry["ci95"]) == (own["exact_match"]["mean"], own["exact_match"]["ci95"])
        assert (entry["cost_per_answer"], entry["pareto"]) == (None, None)
    alone = project.cli("compare", "one", "poor", "--json").json["comparisons"][0]["metrics"]["exact_match"]
    assert found["entries"][-1]["p_value"] == pytest.approx(6 * alone["p_value"], rel=1e-9, abs=0)
    assert "No clear winner First: one; two. Of the 4 ranked entries, 3 could be" in shown(project, *patterns)
    assert "A clear winner one is significantly better" in shown(project, "poor", "one")


def test_the_lowest_wins_where_lower_is_better_and_labels_that_cannot_pass_are_passed_over(project):
    for id, more in (("slow", 9), ("quick", 0)):
        scores = [{"aim": "warm", "delay": n + more} for n in range(12)]
        run_scores(project, scores, "--id", id, options={"higher_is_better": False})
    found = board(project, "slow", "quick")
    assert (found["metric"], places(found)) == ("delay", [("quick", 1, True), ("slow", 2, False)])
    labels = board(project, "slow", "quick", "--metric", "aim")
    assert {(entry["rank"], entry["note"]) for entry in labels["entries"]} == {
        (None, "Its labels neither pass nor fail.")
    }
    refused = project.cli("leaderboard", "slow", "quick", "--metric", "dellay")
    assert (refused.code, "Did you mean 'delay'?" in refused.stderr) == (2, True)


def test_the_corpus_score_ranks_where_the_mean_of_sentences_would_not(project):
    short, long = "thank you very much", " ".join(f"w{n}" for n in range(60))
    references = [short] * 6 + [long] * 2
    for id, right in (("shorts", short), ("longs", long)):
        said = [text if text == right else "no " * len(text.split()) for text in references]
        rows = [{"id": n, "query": "q", "reference": references[n], "said": said[n]} for n in range(8)]
        project.run(rows, "--id", id, evaluators=["bleu"])
    found = board(project, "shorts", "longs")
    first, second = found["entries"]
    assert (found["measure"], first["id"], first["score"]) == (
        "corpus",
        "longs",
        first["metrics"]["bleu"]["corpus"]["score"],
    )
    assert first["metrics"]["bleu"]["mean"] < second["metrics"]["bleu"]["mean"]
    assert first["ci95"][0] < first["score"] < first["ci95"][1] <= 100


def test_an_entry_that_errored_on_the_hard_examples_does_not_win(project):
    run_scores(project, [{"right": n < 16} for n in range(20)], "--id", "steady")
    run_scores(project, [{"right": n < 12} for n in range(20)], "--id", "weak")
    dodging = [{"right": True} if n < 14 else "error" for n in range(20)]
    run_scores(project, dodging, "--id", "dodger")
    run_scores(project, ["error"] * 20, "--id", "broken")
    found = board(project, "broken", "dodger", "steady", "weak")
    assert (found["metric"], found["examples"]) == ("right", 20)
    assert places(found) == [("steady", 1, True), ("weak", 2, True), ("broken", None, False), ("dodger", None, False)]
    assert "dodger: It errored on 6/20 items, which is above max_errors" in shown(project, "dodger", "steady")

    run_scores(project, dodging, "--id", "allowed", max_errors=0.5)
    found = board(project, "allowed", "steady")
    assert places(found) == [("steady", 1, True), ("allowed", 1, True)]
    assert "over the 14 examples that every ranked entry scored, of 20" in found["warnings"][0]


def test_examples_that_no_entry_could_score_count_against_none(project):
    run_matches(project, "++++++++??", "--id", "one")
    run_matches(project, "++++----??", "--id", "two")
    assert [entry["score"] for entry in board(project, "one", "two")["entries"]] == [1, 0.5]


def test_an_entry_that_ran_other_examples_is_not_ranked(project):
    run_matches(project, "+++-------", "--id", "one")
    project.run(matches("+++++-----")[::-1], "--id", "two", evaluators=["exact_match"])
    run_matches(project, "+++-------", "--id", "cut", "--limit", 3)
    others = [row | {"id": f"x{n}"} for n, row in enumerate(matches("+" * 10))]
    project.run(others, "--id", "other", evaluators=["exact_match"])
    renumbered = [row | {"query": f"q{(n + 1) % 10}"} for n, row in enumerate(matches("+" * 10))]
    project.run(renumbered, "--id", "renumbered", evaluators=["exact_match"])
    found = board(project, "other", "cut", "renumbered", "one", "two")
    assert [(entry["id"], entry["rank"], entry["note"]) for entry in found["entries"]] == [
        ("two", 1, None),
        ("one", 2, None),
        ("other", None, "It has only 0 of the 10 examples of one."),
        ("cut", None, "It has only 3 of the 10 examples of one."),
        ("renumbered", None, "It has only 0 of the 10 examples of one. It has other queries under 10 ids."),
    ]
    assert places(board(project, "other", "one")) == [("other", None, False), ("one", None, False)]
    found = board(project, "two", "cut")
    assert (found["examples"], places(found)) == (3, [("two", 1, True), ("cut", 1, True)])


def answering(provider, right):
    """Each model gets the first so many of twenty questions right."""
    provider.reply = lambda request: "yes" if int(request.text[1:]) < right[request.body["model"]] else "no"
    return [{"id": n, "query": f"q{n}", "reference": "yes"} for n in range(20)]


def priced(**prices):
    return {
        name: {"model": name} | ({"price": {"input": price, "output": price}} if price else {})
        for name, price in prices.items()
    }


def test_cost_is_that_of_the_answers_whether_or_not_they_were_reused_and_unknown_cost_beats_nothing(project, provider):
    rows = answering(provider, {"large": 19, "secret": 18, "small": 17, "dear": 16, "tiny": 2})
    models = priced(large=100, secret=None, small=10, dear=50, tiny=1)
    keys = {"models": models, "target": {"model": "large"}, "evaluators": ["exact_match"]}
    first = project.run(rows, "--id", "m", matrix={"target.model": list(models)}, **keys).json
    assert first == board(project, "m") == project.cli("show", "trial", "--json").json
    entries = first["entries"]
    assert [(entry["variant"]["target.model"], entry["cost_per_answer"], entry["pareto"]) for entry in entries] == [
        ("large", 0.0015, True),
        ("secret", None, None),
        ("small", 0.00015, True),
        ("dear", 0.00075, False),
        ("tiny", 0.000015, True),
    ]
    assert [entry["cost"] for entry in entries[:2]] == [pytest.approx(0.03), None]
    assert all(entry["latency_p50"] > 0 for entry in entries)
    assert "cheapest" not in shown(project, "m")
    assert "The cheapest of those is small." in shown(project, "m-large", "m-small", "m-dear")

    again = project.run(rows, "--id", "again", "--reuse-answers", name="again", **keys).json
    assert (again["reused_answers"], again["usage"]["cost"]) == (20, 0)
    found = board(project, "again", "m-large", "m-small")
    assert [(entry["cost_per_answer"], entry["pareto"]) for entry in found["entries"]] == [
        (0.0015, True),
        (0.0015, True),
        (0.00015, True),
    ]
    assert sum(warning.startswith("again: Answers were reused,") for warning in found["warnings"]) == 1
    [compared] = project.cli("compare", "m-small", "again", "--json").json["comparisons"]
    assert compared["cost"] == {"base": pytest.approx(0.003), "candidate": 0}
    assert compared["cost_per_answer"] == {"base": 0.00015, "candidate": 0.0015}
    assert compared["latency_p50"]["base"] == entries[2]["latency_p50"]
    said = " ".join(project.cli("compare", "m-small", "again", "m-secret").stdout.split())
    assert "cost per 1,000 answers $0.15 $1.50 +900% median latency" in said
    assert "cost per 1,000 answers $0.15 unknown - median latency" in said


def test_a_lenient_judge_does_not_make_a_winner(project, provider):
    provider.reply = lambda request: json.dumps({"reason": "So.", "score": 5 if request.body["model"] == "kind" else 2})
    keys = {"models": priced(kind=1, harsh=1), "judge": "kind", "evaluators": ["fluency"]}
    found = project.run(matches("+" * 12), "--id", "m", matrix={"judge": ["harsh", "kind"]}, **keys).json
    assert "What differs: fluency.judge.model" in found["entries"][0]["note"]
    assert "not all scored alike on fluency" in found["warnings"][0]
    said = shown(project, "m")
    assert ("No winner" in said, said.count("not comparable"), "worse" in said) == (True, 2, False)


APP = """
def yes(query): return "yes"
def no(query): return "no"
def all_yes(query): return {"reference": "yes"}
def all_no(query): return {"reference": "no"}
def read(inputs): return inputs["query"]
def same(outputs, contexts): return outputs["output"] in contexts["reference"]
"""


@pytest.mark.parametrize(
    ("name", "sources", "evaluator"),
    [
        ("reference", [{"value": "yes"}, {"value": "no"}], "exact_match"),
        ("reference", [{"function": "app:yes"}, {"function": "app:no"}], {"function": "app:same"}),
        ("*", [{"function": "app:all_yes"}, {"function": "app:all_no"}], "exact_match"),
    ],
)
def test_another_source_of_references_does_not_make_a_winner(project, name, sources, evaluator):
    project.write("app.py", APP)
    rows = [{"id": n, "query": f"q{n}", "said": "yes"} for n in range(12)]
    for id, source in zip(("kind", "harsh"), sources, strict=True):
        outcome = project.run(rows, "--id", id, contexts={name: source}, evaluators=[evaluator])
        assert outcome.code == 0, outcome.stderr
    found = board(project, "kind", "harsh")
    assert [entry["score"] for entry in found["entries"]] == [1, 0]
    assert f"What differs: contexts.{name}." in found["entries"][1]["note"]
    gated = project.cli("gate", "kind", "--baseline", "harsh", "--rule", f"metric: {found['metric']}, max_drop: 0.1")
    assert "was scored in another way in harsh" in gated.stdout


def test_retrievers_can_be_ranked(project):
    project.write("app.py", APP)
    rows = [{"id": n, "query": "yes", "reference": "yes", "sparse": ["a"], "dense": ["b"]} for n in range(3)]
    keys = {"target": {"function": "app:read"}, "evaluators": ["exact_match"]}
    found = project.run(rows, matrix={"contexts.chunks": ["sparse", "dense"]}, **keys).json
    assert [(entry["rank"], entry["note"]) for entry in found["entries"]] == [(1, None), (1, None)]
    assert "different chunks" in " ".join(found["warnings"])


@pytest.mark.parametrize("target", [{"function": "app:read"}, {"column": "said"}])
@pytest.mark.parametrize("part", ["inputs", "outputs"])
@pytest.mark.parametrize("source", ["docs", {"template": "{{ docs[0] }}"}])
def test_other_chunks_do_not_hide_another_answer_key(project, target, part, source):
    project.write("app.py", f"{APP}def right(reference_outputs): return reference_outputs['label'] == 'yes'\n")
    for id, label in (("first", "yes"), ("same", "yes"), ("harsh", "no")):
        row = {"inputs": {"query": "q", "said": "yes"}, "outputs": {"label": label, "note": "n"}}
        rows = [row | {"id": n, part: row[part] | {"docs": [id]}} for n in range(12)]
        keys = {"target": target, "contexts": {"chunks": source}, "evaluators": [{"function": "app:right"}]}
        assert project.run(rows, "--id", id, **keys).code == 0
    assert [entry["note"] for entry in board(project, "first", "same")["entries"]] == [None, None]
    assert "such as in 'label'" in board(project, "first", "harsh")["entries"][1]["note"]


@pytest.mark.parametrize("column", ["answer", "inputs.answer"])
def test_an_answer_key_may_have_the_name_of_the_recorded_answer(project, column):
    project.write("app.py", "def right(reference_outputs): return reference_outputs['answer'] == 'yes'")
    for key in ("yes", "no"):
        rows = [{"id": 1, "inputs": {"query": "q", "answer": "yes"}, "outputs": {"answer": key, "note": "n"}}]
        assert (
            project.run(rows, "--id", key, target={"column": column}, evaluators=[{"function": "app:right"}]).code == 0
        )
    assert "such as in 'answer'" in board(project, "yes", "no")["entries"][1]["note"]


def test_only_the_chunks_and_the_recorded_answer_may_differ_inside_an_output(project):
    for id, label in (("first", "yes"), ("same", "yes"), ("harsh", "no")):
        outputs = {"run": {"said": id, "docs": [id], "label": label}, "reference": "first"}
        rows = [{"id": n, "inputs": {"query": "q"}, "outputs": outputs} for n in range(12)]
        keys = {"target": {"column": "outputs.run.said"}, "contexts": {"chunks": "run.docs"}}
        assert project.run(rows, "--id", id, evaluators=["exact_match"], **keys).code == 0
    assert [entry["note"] for entry in board(project, "first", "same")["entries"]] == [None, None]
    assert "such as in 'run'" in board(project, "first", "harsh")["entries"][1]["note"]


def test_the_order_of_two_equal_leaders_does_not_decide_who_is_worse(project):
    patterns = {"like": "+" * 20 + "-" * 10, "unlike": "-" * 10 + "+" * 20, "weak": "+" * 10 + "-" * 20}
    for id, pattern in patterns.items():
        run_matches(project, pattern, "--id", id)
    for leaders in (("like", "unlike"), ("unlike", "like")):
        assert places(board(project, *leaders, "weak"))[-1] == ("weak", 3, False)


@pytest.mark.parametrize(
    ("base", "candidate", "change"),
    [(0.0001, 0.0004, ""), (0.0001, 0.003, ""), (0.0016, 0.0024, ""), (0.01, 0.015, "+50%"), (None, 0.01, "-")],
)
def test_no_change_is_given_between_figures_that_read_the_same_or_as_zero(base, candidate, change):
    latency = BothSides(base=base, candidate=candidate)
    table = comparison_sections(Comparison(base="a", candidate="b", latency_p50=latency))[-1].blocks[0]
    assert table.rows[-1]["change"].text == change


def test_an_unfinished_entry_is_not_ranked_beside_complete_ones_and_wins_nothing_among_its_like(project, provider):
    rows = answering(provider, {"good": 20, "poor": 0})
    keys = {"models": priced(good=100, poor=100), "evaluators": ["exact_match"], "concurrency": 1}
    for id, model in (("whole", "poor"), ("whole2", "good")):
        project.run(rows, "--id", id, target={"model": model}, **keys)
    for id, model in (("half", "good"), ("half2", "poor")):
        cap = f"models.{model}.params.max_tokens=5"
        project.run(rows, "--id", id, "--set", cap, target={"model": model}, budget=0.022, **keys)
        assert 6 < project.done(id) < 20
    project.run(rows, "--id", "waiting", "--detach", target={"model": "good"}, **keys)
    found = board(project, "half", "waiting", "whole", "whole2")
    assert (found["examples"], [entry["rank"] for entry in found["entries"]]) == (20, [1, 2, None, None])
    assert [entry["note"][:12] for entry in found["entries"][2:]] == ["It is paused", "It is queued"]
    assert "No winner yet Ahead so far: half." in shown(project, "half2", "half")


def test_a_second_try_at_the_failures_alone_is_not_taken_for_a_gain(project):
    run_matches(project, "++--------", "--id", "first")
    run_matches(project, "--++++++++", "--id", "retried", "--only-failed", "first")
    for command in ("leaderboard", "compare"):
        said = " ".join(project.cli(command, "first", "retried").stdout.split())
        assert "(--only-failed first)" in said
        assert "Some examples pass by chance" in said


@pytest.mark.parametrize(("kind", "examples"), [("pass or fail", 200), ("continuous", 50)])
def test_of_six_equal_variants_one_is_called_worse_in_at_most_5_percent_of_trials(kind, examples):
    assert 0.01 < false_alarms(kind, examples, 0.5, 1, trials=2000) <= 0.05
    assert power(kind, examples, 0.8, 1, trials=100, loss=0.2) > 0.9


def test_the_same_holds_for_a_corpus_score():
    sample = [90, 100, 70, 50, 30, 20, 90, 85, 80, 75, 5]
    assert bleu(sample) == pytest.approx(score_corpus(CorpusSpec(metric="bleu"), sample))
    assert 0.01 < false_alarms("corpus BLEU", 100, 0.8, 1, trials=500) <= 0.05
    assert power("corpus BLEU", 100, 0.8, 1, trials=20, loss=0.1) > 0.9
