"""Ranking experiments."""

import pytest

from decisions.recorded import matches, run_matches, run_scores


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
        ("renumbered", None, "It has only 0 of the 10 examples of one."),
    ]
    assert places(board(project, "other", "one")) == [("other", None, False), ("one", None, False)]
    found = board(project, "two", "cut")
    assert (found["examples"], places(found)) == (3, [("two", 1, True), ("cut", 1, True)])
