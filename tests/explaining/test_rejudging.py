"""Judging a baseline's answers again: by `explain --rejudge`, and by the `explain` key when a gate does not pass."""

import json
import os
import re
import signal
import threading

import pytest
from sqlalchemy import func, select

from evalfleet import GateNotPassed, evaluate
from evalfleet.runs.rejudging import Rejudging
from evalfleet_collector.store import experiments, rejudgings, tables
from evalfleet_shared.errors import Refused
from support.pictures import png
from support.processes import wait_until
from support.provider import Provider, failure

COUNT = 60
CALL = 20e-6  # the cost of one
KEYS = {
    "models": {"referee": {"model": "referee", "price": {"input": 1, "output": 2}, "params": {"max_tokens": 5}}},
    "judge": "referee",
    "evaluators": [{"rubric": {"key": "helpful", "criteria": "It helps.", "scale": "boolean"}}, "exact_match"],
    "gate": [{"metric": "helpful", "pass_rate": 0.8}],
}


class Judge:
    """Fails an answer that is marked as bad and, once it is strict, every second one."""

    def __init__(self, provider):
        self.provider, self.is_strict, self.before = provider, False, lambda night: None
        provider.reply = self.reply

    def reply(self, request):
        night, number, quality = re.search(r"ANSWER (\w+) (\d+) (good|bad)", request.text).groups()
        passes = quality == "good" and not (self.is_strict and int(number) % 2)
        return self.before(night) or json.dumps({"reason": "So it is.", "score": passes})

    def saw(self, night):
        found = (re.search(rf"ANSWER {night} (\d+)", request.text) for request in self.provider.requests)
        return [int(match[1]) for match in found if match]


def rows(night, bad=lambda n: False):
    return [
        {
            "id": f"q{n}",
            "query": f"QUERY {n}.",
            "reference": "a",
            "said": f"ANSWER {night} {n} {'bad' if bad(n) else 'good'}",
        }
        for n in range(COUNT)
    ]


@pytest.fixture
def judge(project, provider):
    """Has passed every answer of `monday`, and forgotten those calls."""
    judge = Judge(provider)
    assert project.run(rows("monday"), "--id", "monday", **KEYS).code == 0
    provider.requests.clear()
    return judge


def drifted(project, judge, *flags, **keys):
    judge.is_strict = True
    return project.run(rows("tuesday")[::-1], "--id", "tuesday", *flags, **(KEYS | keys))


def cause(explanation):
    return explanation["metrics"]["helpful"]["cause"]


def test_rejudging_tells_a_stricter_judge_from_a_worse_target(project, judge):
    worse = project.run(rows("worse", bad=lambda n: n % 2), "--id", "worse", **KEYS).json
    assert (cause(worse["explanation"]), judge.saw("monday")) == ("unclear", [])
    assert cause(project.cli("explain", "worse", "--rejudge", 40, "--json").json) == "target"
    assert drifted(project, judge).code == 1
    outcome = project.cli("explain", "tuesday", "--rejudge", 40, "--json")
    assert (outcome.code, cause(outcome.json)) == (0, "judge")
    assert outcome.json["metrics"]["helpful"]["delta"] == pytest.approx(-0.5)
    assert "Judging 40 of the answers of monday again, for about $0.0008." in outcome.stderr
    assert project.cli("show", "tuesday", "--json").json["explanation"] == outcome.json


def test_each_old_answer_is_judged_with_its_own_query_and_repetition(project, provider):
    judge = Judge(provider)
    project.run(rows("monday"), "--id", "monday", repetitions=2, **KEYS)
    drifted(project, judge)
    provider.requests.clear()
    assert project.cli("explain", "tuesday", "--rejudge", 40).code == 0
    pairs = [re.search(r"QUERY (\d+).*ANSWER monday (\d+)", each.text, re.S).groups() for each in provider.requests]
    assert (len(pairs), len(set(pairs))) == (40, 20)
    assert all(query == answer for query, answer in pairs)


def test_no_answer_is_paid_for_twice_and_a_larger_count_adds_to_a_smaller(any_store, project, judge):
    drifted(project, judge)
    for count, total in ((20, 20), (20, 20), (10, 20), (50, 50), (1000, COUNT)):
        assert project.cli("explain", "tuesday", "--rejudge", count).code == 0
        assert len(judge.saw("monday")) == len(set(judge.saw("monday"))) == total
    assert cause(project.cli("explain", "tuesday", "--json").json) == "judge"
    assert len(judge.saw("monday")) == COUNT


def test_rejudged_answers_are_in_no_history_reach_no_later_run_and_go_with_their_experiment(any_store, project, judge):
    assert cause(drifted(project, judge, explain={"rejudge": 40}, keep=2).json["explanation"]) == "judge"
    assert [entry["id"] for entry in project.cli("list", "--json").json] == ["tuesday", "monday"]
    assert project.cli("show", "trial", "--json").json["id"] == "tuesday"
    assert project.cli("show", "tuesday", "--json").json["usage"]["calls"] == COUNT
    again = project.run(rows("monday"), "--id", "again", **KEYS).json
    assert (again["metrics"]["helpful"]["pass_rate"], again["judges"]["helpful"]["reused"]) == (1, COUNT)
    assert project.cli("delete", "tuesday").code == 0
    with project.store() as db:
        assert db.fetch_column(select(func.count()).select_from(tables.experiments)) == [2]
        assert db.fetch_column(select(func.count(tables.scores.c.experiment.distinct()))) == [2]


def test_a_gate_that_passes_judges_nothing_again(project, judge):
    outcome = project.run(rows("tuesday"), explain={"rejudge": 40}, **KEYS)
    assert (outcome.code, outcome.json["explanation"], judge.saw("monday")) == (0, None, [])


def test_the_verdict_the_reports_and_the_webhook_lead_with_the_sentence(project, judge):
    with Provider() as hook:
        hook.reply = lambda _: {}
        os.environ["HOOK"] = hook.url
        headline = drifted(project, judge, explain={"rejudge": 40}, notify={"url_env": "HOOK"}).json["explanation"][
            "headline"
        ]
        hook.shutdown()
    assert "judge" in headline
    assert hook.requests[0].body["text"].splitlines()[:2] == ["trial: Gate: fail", headline]
    start = " ".join(headline.split()[:4])
    for command in ("show", "gate"):
        assert f"Gate: fail\n{start}" in project.cli(command, "tuesday").stdout
    shown = " ".join(project.cli("show", "tuesday").stdout.split())
    assert "against monday. 40 of its answers were judged again, at a further cost of $0.0008." in shown
    markdown = project.cli("report", "tuesday", "--format", "markdown").stdout
    assert markdown.replace("\\", "").split("\n\n")[1].startswith(start)
    html = project.cli("report", "tuesday", "--format", "html").stdout
    assert re.search(rf"Gate: fail</h2>\s*<p[^>]*>{start}", html)
    assert start in project.cli("report", "tuesday", "--format", "junit").stdout


def test_an_archive_keeps_the_explanation(project, judge):
    explanation = drifted(project, judge, explain={"rejudge": 40}).json["explanation"]
    for night in ("monday", "tuesday"):
        assert project.cli("export", night, "--format", "archive", "--output", f"{night}.evalfleet").code == 0
    os.environ["EVALFLEET_DB"] = "sqlite:///other.db"
    assert [project.cli("import", f"{night}.evalfleet").code for night in ("monday", "tuesday")] == [0, 0]
    assert project.cli("show", "tuesday", "--json").json["explanation"] == explanation
    assert project.cli("explain", "tuesday", "--baseline", "monday", "--json").json == explanation
    refused = project.cli("explain", "tuesday", "--baseline", "monday", "--rejudge", 10)
    assert (refused.code, "came from an archive" in refused.stderr) == (2, True)


def test_a_baseline_from_an_archive_is_judged_again(project, judge):
    project.cli("export", "monday", "--format", "archive", "--output", "main.evalfleet")
    os.environ["EVALFLEET_DB"] = "sqlite:///other.db"
    outcome = drifted(project, judge, baseline={"file": "main.evalfleet"}, explain={"rejudge": 40})
    assert (cause(outcome.json["explanation"]), len(judge.saw("monday"))) == ("judge", 40)


def test_rejudging_stays_within_the_budget_and_never_hides_the_verdict(project, judge):
    budget = (COUNT + 80) * CALL
    outcome = drifted(project, judge, explain={"rejudge": COUNT}, budget=budget)
    assert (outcome.code, outcome.json["status"]) == (1, "completed")
    assert 0 < len(judge.saw("monday")) < COUNT
    stop = f"Re-judging stopped after {len(judge.saw('monday'))} of {COUNT} answers."
    assert outcome.json["explanation"]["headline"].endswith(stop)
    assert "budget" in project.cli("explain", "tuesday").stdout
    assert project.cli("explain", "tuesday", "--rejudge", COUNT).code == 3
    assert len(judge.provider.requests) * CALL <= budget
    assert project.cli("explain", "tuesday", "--rejudge", COUNT, "--budget", 1).code == 0
    assert sorted(judge.saw("monday")) == list(range(COUNT))
    refused = project.cli("explain", "tuesday", "--baseline", "monday", "--budget", 1)
    assert (refused.code, "needs --rejudge" in refused.stderr) == (2, True)


def test_the_variants_of_a_matrix_share_one_budget_with_their_rejudging(project, provider):
    judge, matrix = Judge(provider), {"matrix": {"description": ["a", "b"]}}
    assert project.run(rows("monday"), "--no-reuse", **KEYS, **matrix).code == 0
    provider.requests.clear()
    budget = (2 * COUNT + 130) * CALL
    drifted(project, judge, "--no-reuse", explain={"rejudge": COUNT}, budget=budget, concurrency=8, **matrix)
    assert judge.saw("monday")
    assert len(provider.requests) * CALL <= budget


def test_a_judge_that_refuses_the_old_answers_leaves_the_verdict_and_says_so(project, judge):
    judge.before = lambda night: failure(401, "Bad key.") if night == "monday" else None
    outcome = drifted(project, judge, explain={"rejudge": 40})
    assert (outcome.code, cause(outcome.json["explanation"])) == (1, "unclear")
    assert "Bad key." in json.dumps(outcome.json["explanation"])
    judge.before = lambda night: None
    assert cause(project.cli("explain", "tuesday", "--rejudge", 40, "--json").json) == "judge"


def test_checks_that_cannot_drift_are_not_run_again(project):
    keys = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "pass_rate": 0.8}]}
    project.run([row | {"said": "a"} for row in rows("")], **keys)
    project.run(rows("tuesday"), **keys)
    outcome = project.cli("explain", "trial", "--rejudge", 50, "--json")
    assert (outcome.json["metrics"]["exact_match"]["cause"], "call no model" in outcome.stderr) == ("target", True)


def test_old_answers_are_judged_with_their_images(project, provider):
    judge = Judge(provider)
    provider.reply = lambda request: (
        judge.reply(request) if request.body["model"] == "referee" else f"ANSWER {night} 1 good"
    )
    project.write("photo.png", png(1))
    examples = [{"query": f"q{n}", "reference": "a", "photo": "photo.png"} for n in range(6)]
    for night in ("monday", "tuesday"):
        judge.is_strict = night == "tuesday"
        project.run(examples, "--id", night, target={"model": "writer", "images": "photo"}, **KEYS)
    provider.requests.clear()
    assert [project.cli("explain", "tuesday", "--rejudge", count).code for count in (2, 6)] == [0, 0]
    assert ["data:image/png" in request.text for request in provider.requests] == [True] * 6


def test_python_rejudges_with_a_function_that_is_in_no_file(project):
    def helpful(inputs, outputs):
        return not (is_strict and inputs["n"] % 2)

    options = {"name": "trial", "gate": [{"metric": "helpful", "pass_rate": 0.8}], "explain": {"rejudge": 40}}
    for is_strict in (False, True):
        data = [{"inputs": {"n": n}} for n in range(COUNT)]
        results = evaluate(lambda inputs, night=is_strict: {"answer": f"{night}"}, data, [helpful], **options)
    assert results.summary.explanation.metrics["helpful"].cause == "judge"
    with pytest.raises(GateNotPassed, match=re.escape(results.summary.explanation.headline)):
        results.raise_for_status()


def test_the_key_without_a_gate_warns(project):
    outcome = project.run(rows("monday"), evaluators=["exact_match"], explain={"rejudge": 5})
    assert any("no gate" in warning for warning in outcome.json["warnings"])


def held_at(judge, count):
    """Answers about the first `count` old answers, and the rest once the event that it returns is set."""
    released = threading.Event()
    judge.before = lambda night: (
        None if night != "monday" or len(judge.saw("monday")) <= count else released.wait(90) and None
    )
    judge.is_strict = True
    return released


def rejudged(project):
    with project.store() as db:
        owner = project.stored("tuesday")
        return sum(each.done for each in rejudgings.owned_by(db, owner)) if owner else 0


def test_a_driver_that_is_killed_while_rejudging_is_resumed_where_it_was(project, judge):
    released = held_at(judge, 30)
    file = project.experiment(rows("tuesday"), explain={"rejudge": 40}, concurrency=1, **KEYS)
    driver = project.start("run", file, "--id", "tuesday")
    wait_until(lambda: rejudged(project) == 30)
    driver.kill()
    released.set()
    outcome = project.cli("resume", "tuesday", "--json")
    assert (outcome.code, cause(outcome.json["explanation"])) == (1, "judge")
    assert (len(judge.saw("tuesday")), len(set(judge.saw("monday")))) == (COUNT, 40)
    assert len(judge.saw("monday")) <= 41


def test_a_signal_while_rejudging_still_gives_the_verdict(project, judge):
    released = held_at(judge, 5)
    file = project.experiment(rows("tuesday"), explain={"rejudge": COUNT}, concurrency=1, **KEYS)
    driver = project.start("run", file, "--id", "tuesday", "--json")
    wait_until(lambda: rejudged(project) == 5)
    driver.signal(signal.SIGTERM)
    wait_until(lambda: "Stopping" in (project.stored("tuesday").note or ""))
    released.set()
    assert (driver.wait(), driver.json["status"]) == (1, "completed")
    assert len(judge.saw("monday")) < 10


def test_a_scheduled_run_is_explained_by_a_fleet_before_its_message_is_sent(project, judge, redis_server):
    judge.is_strict = True
    project.workers(redis_server)
    with Provider() as hook:
        hook.reply = lambda _: {}
        os.environ["HOOK"] = hook.url
        project.run(rows("tuesday"), "--detach", explain={"rejudge": 40}, notify={"url_env": "HOOK"}, **KEYS)
        project.start("serve", "--port", 0, "--redis", redis_server.url)
        wait_until(lambda: hook.requests)
        hook.shutdown()
    explanation = project.cli("show", "trial", "--json").json["explanation"]
    assert (cause(explanation), len(judge.saw("monday"))) == ("judge", 40)
    assert hook.requests[0].body["text"].splitlines()[1] == explanation["headline"]
    assert project.cli("status", "--json").json["experiments"] == []


def test_a_function_that_may_have_been_edited_since_the_run_is_not_asked_about_it(project, provider):
    def write(rule):
        project.write("marks.py", f"def good(response):\n    return {rule}\n")

    Judge(provider)
    strict, function = "int(response.split()[2]) % 2 == 0", {"function": "marks:good"}
    for night, rule in (("monday", "True"), ("tuesday", strict)):
        write(rule)
        project.run(rows(night), "--id", night, evaluators=[function])
        project.run(rows(night), "--id", f"{night}-judged", **KEYS | {"evaluators": [*KEYS["evaluators"], function]})
    write("bool(response)")  # the mistake has been mended
    refused = project.cli("explain", "tuesday", "--baseline", "monday", "--rejudge", 40)
    assert (refused.code, "code has changed since tuesday ran" in refused.stderr) == (2, True)
    found = project.cli("explain", "tuesday-judged", "--baseline", "monday-judged", "--rejudge", 40, "--json").json
    assert (found["metrics"]["good"]["cause"], found["metrics"]["helpful"]["judge"]["rejudged"]) == ("unclear", 40)
    assert found["warnings"] == ["good was not run again, since your code had changed after tuesday-judged ran."]
    write(strict)
    found = project.cli("explain", "tuesday", "--baseline", "monday", "--rejudge", 40, "--json").json
    assert found["metrics"]["good"]["cause"] == "judge"
    write("True")
    assert project.cli("explain", "tuesday", "--baseline", "monday", "--rejudge", COUNT).code == 2


def test_of_two_rejudgings_that_start_together_one_is_refused(any_store, project, judge):
    drifted(project, judge)
    with project.store() as db:
        candidate = project.stored("tuesday")
        rejudging = Rejudging(db, project.stored("monday"), candidate, 10)

        def overtaken(_):
            rejudging.start(lambda _: [], has_other_code=False)
            return []

        with pytest.raises(Refused, match="already being judged again"):
            rejudging.start(overtaken, has_other_code=False)
        assert [each.total for each in rejudgings.owned_by(db, candidate)] == [10]


def test_a_judge_that_is_cleared_only_after_the_run_may_have_recovered(project, judge):
    drifted(project, judge)
    judge.is_strict = False
    found = project.cli("explain", "tuesday", "--rejudge", 40, "--json").json
    assert (cause(found), "recovered" in found["headline"]) == ("target", False)
    assert "`evalfleet rescore tuesday FILE --no-reuse`" in found["warnings"][0]
    assert project.cli("rescore", "tuesday", "trial.yaml", "--no-reuse").code == 0
    with project.store() as db:
        night = project.stored("tuesday")
        experiments.change(db, night, finished_at=night.finished_at - 9 * 3600)
    headline = project.cli("explain", "tuesday", "--json").json["headline"]
    assert headline.endswith("But the judge was checked 9 hours after the run, and may have recovered since.")

    worse = project.run(rows("worse", bad=lambda n: n % 2), baseline="monday", explain={"rejudge": 40}, **KEYS).json
    for found in (worse["explanation"], project.cli("explain", worse["id"], "--json").json):
        assert (cause(found), found["warnings"]) == ("target", [])


def test_an_answer_that_the_run_itself_judged_afresh_is_not_paid_for_again(project, judge):
    judge.is_strict = True
    for name, answers in (("same", rows("monday")), ("mixed", rows("tuesday")[:10] + rows("monday")[10:])):
        project.run(answers, "--id", name, "--no-reuse", **KEYS)
    judge.provider.requests.clear()
    same = project.cli("explain", "same", "--baseline", "monday", "--rejudge", 100, "--json")
    assert (cause(same.json), judge.saw("monday"), "judged afresh" in same.stderr) == ("judge", [], True)
    mixed = project.cli("explain", "mixed", "--baseline", "monday", "--rejudge", 100, "--json")
    assert (cause(mixed.json), sorted(judge.saw("monday"))) == ("judge", list(range(10)))


def test_an_explanation_that_fails_costs_neither_the_verdict_nor_the_report(project, judge, monkeypatch):
    monkeypatch.setattr("evalfleet_collector.analysis.explanation.stored.explain", lambda *_: 1 / 0)
    outcome = drifted(project, judge)
    assert (outcome.code, outcome.json["explanation"]) == (1, None)
    assert project.cli("gate", "tuesday").code == 1
    assert "Compared with" in project.cli("report", "tuesday", "--format", "markdown").stdout
