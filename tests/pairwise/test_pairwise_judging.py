"""`compare --judge`."""

import json
import re

import pytest

from evalfleet_collector.analysis import baselines
from support.provider import failure


def answers(project, name, said, **keys):
    rows = [{"id": f"q{n}", "query": f"question {n}", "reference": "the truth", "said": s} for n, s in enumerate(said)]
    return project.run(rows, "--id", name, name=name, **keys)


def shown(request):
    return [re.search(rf"<answer_{letter}-\w+>\n(.*)", request.text)[1] for letter in "AB"]


def fair(request):
    """Prefers "good"; else the first position where the answers say "lean", and the second where "last"."""
    a, b = shown(request)
    if "garble" in a:
        return "no verdict here"
    choice = "A" if "good" in a or "lean" in a else "B" if "good" in b or "last" in b else "tie"
    return json.dumps({"reasoning": f"{a} or {b}", "score": choice})


def judge(project, *flags):
    return project.cli("compare", "old", "new", "--judge", "grader", *flags)


def test_both_orders_decide_each_pair_and_errors_are_counted_apart(project, provider, any_store):
    pairs = [("poor", "good")] * 5 + [("good", "poor"), ("so", "so-so"), ("lean 1", "lean 2"), ("lean 3", "lean 4")]
    pairs += [("last 1", "last 2"), ("same", "same"), ("", "poor"), ("garble", "good"), (None, "good")]
    answers(project, "old", [old for old, _ in pairs])
    answers(project, "new", [*(new for _, new in pairs), "only here"])
    provider.reply = fair
    outcome = judge(project, "--json", "--criteria", "Prefer {brevity}.")
    found = outcome.json["comparisons"][0]["pairwise"]
    preference = found["preferences"]["preference"]
    assert (outcome.code, found["pairs"], found["left_out"]) == (3, 14, 1)
    assert [preference[name] for name in ("wins", "ties", "losses", "errored")] == [6, 5, 1, 2]
    assert [preference[name] for name in ("favoured_first", "favoured_second", "unasked")] == [2, 1, 2]
    assert (preference["win_rate"], preference["consistency"]) == pytest.approx((8.5 / 12, 0.7))
    assert preference["ci95"][0] < 0.5 < preference["ci95"][1]
    assert preference["preferred"] is None
    assert all("Prefer {brevity}." in request.text and "the truth" in request.text for request in provider.requests)
    assert sorted(shown(r) for r in provider.requests if "lean 1" in r.text) == [
        ["lean 1", "lean 2"],
        ["lean 2", "lean 1"],
    ]
    assert project.cli("show", found["id"], "--json").json["pairwise"] == found
    assert (project.cli("pin", found["id"]).code, project.stored(found["id"]).pinned) == (2, False)
    assert "pairwise judgements" in project.cli("report", "new", "--baseline", found["id"]).stderr
    assert "pairwise judgements" in answers(project, "third", ["good"], baseline=found["id"]).stderr
    rows = project.export(found["id"])
    assert (rows[7]["outputs"], rows[7]["metadata"]["id"]) == ({"base": "lean 1", "candidate": "lean 2"}, "q7")
    assert "_pair" not in rows[7]["metadata"]
    assert rows[7]["metrics"]["preference"]["metadata"].items() >= {"winner": "tie", "base_first": "base"}.items()
    assert "the target of old failed" in rows[13]["metrics"]["preference"]["reason"]


def test_it_resumes_on_a_fleet_and_is_never_a_baseline(project, provider, redis_server):
    answers(project, "old", ["poor"] * 12, repetitions=3)
    answers(project, "new", ["good"] * 12, repetitions=2)
    project.workers(redis_server)
    provider.reply = lambda _: failure(401, "Incorrect API key")
    stopped = judge(project, "--redis", redis_server.url)
    begun = project.stored("old vs new")
    assert (stopped.code, begun.status, begun.total) == (3, "paused", 24)
    assert f"evalfleet resume {begun.id}" in stopped.stderr
    provider.reply, provider.requests = fair, []
    resumed = project.cli("resume", begun.id, "--redis", redis_server.url)
    assert (resumed.code, len(provider.requests)) == (0, 48)
    assert "new is preferred." in resumed.stdout
    assert "75.8% to 100.0%" in resumed.stdout  # Wilson's for 12 examples, not for 24 pairs
    assert "| `preference` | 100.0% |" in project.cli("report", begun.id, "--format", "markdown").stdout
    with project.store() as db:
        assert baselines.resolve(db, "previous", begun.name) is None


def test_no_side_is_preferred_while_errored_pairs_could_turn_it(project, provider):
    answers(project, "old", ["poor"] * 8 + [None] * 8)
    answers(project, "new", ["good"] * 16)
    provider.reply = fair
    assert "No conclusion: the 8 pairs without a judgement could turn it." in judge(project).stdout


def test_a_repeated_comparison_pays_only_for_new_criteria(project, provider):
    answers(project, "old", ["poor", "good"])
    answers(project, "new", ["good", "poor"])
    provider.reply = fair
    first, second = (judge(project, "--json").json["comparisons"][0]["pairwise"]["preferences"] for _ in range(2))
    assert (first, len(provider.requests)) == (second, 4)
    judge(project, "--criteria", "Brevity.")
    assert len(provider.requests) == 8


def test_the_judge_can_be_calibrated_and_never_sees_the_labels(project, provider):
    rows = [("good", "poor", 1), ("poor", "good", 2), ("poor", "good", 1), ("lean 1", "lean 2", 2)]
    turns = [[{"role": "assistant", "content": "earlier"}, {"role": "user", "content": f"q{n}"}] for n in range(4)]
    rows = [{"query": turns[n], "one": one, "two": two, "label": label} for n, (one, two, label) in enumerate(rows)]
    project.run(rows, name="old", target={"column": "one"})
    project.run(rows, name="new", target={"column": "two"})
    provider.reply = fair
    assert judge(project).code == 0
    assert all("earlier" in request.text and "label" not in request.text for request in provider.requests)
    flags = ["--metric", "preference", "--labels", "label", "--positive", "2", "--json"]
    found = project.cli("calibrate", "old vs new", *flags).json
    widest = found["disagreements"][0]
    assert (widest["verdict"], widest["base_response"], widest["response"]) == ("candidate", "poor", "good")
    assert found["confusion"] == {
        "base": {"base": 1, "tie": 0, "candidate": 1},
        "candidate": {"base": 0, "tie": 1, "candidate": 1},
    }


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({"id": 1, "query": "a"}, {"id": 2, "query": "a"}, "no answered example in common"),
        ({"id": 1, "query": "a"}, {"id": 1, "query": "edited"}, "no answered example in common"),
        ({"id": 1, "text": "a", "label": 1}, {"id": 1, "text": "a", "label": 1}, "no query to show the judge"),
    ],
)
def test_answers_that_cannot_be_set_side_by_side_are_refused_unpaid(project, provider, old, new, words):
    project.run([{**old, "said": "x"}], name="old")
    project.run([{**new, "said": "y"}], name="new")
    outcome = judge(project)
    assert (outcome.code, provider.requests) == (2, [])
    assert words in outcome.stderr


def test_a_budget_is_not_spent_on_one_order_of_a_pair(project, provider):
    price = {"input": 0, "output": 1000}  # a call costs $0.005, and might cost $0.02
    models = {"grader": {"model": "grader", "price": price, "params": {"max_tokens": 20}}}
    answers(project, "old", ["so"] * 20)
    answers(project, "new", ["so-so"] * 20, models=models)
    provider.reply = fair
    stopped = judge(project, "--budget", 0.11)
    assert (stopped.code, "The budget of $0.11 is reached" in stopped.stderr) == (3, True), stopped.stderr
    assert 0 < len(provider.requests) == 2 * project.done("old vs new") <= 0.11 / 0.005
    assert "--budget" in stopped.stderr
    assert project.cli("resume", "old vs new", "--budget", 1).code == 0
    assert len(provider.requests) == 40


def test_the_judge_is_shown_a_recorded_conversation_s_question_and_not_a_column_beside_it(project, provider):
    for name, said in (("old", "poor"), ("new", "good")):
        conversation = [{"role": "user", "content": "A refund?"}, {"role": "assistant", "content": said}]
        project.run([{"id": "q", "topic": "billing", "said": conversation}], "--id", name, name=name)
    provider.reply = fair
    assert judge(project).code == 0
    assert [("A refund?" in each.text, "billing" in each.text) for each in provider.requests] == [(True, False)] * 2
