"""Explaining stored experiments: each cause, and what could be mistaken for it."""

import subprocess
import sys

import pytest

from decisions.recorded import matches, run_matches
from evalfleet_collector.analysis.explanation.sampling import examples_to_rejudge
from evalfleet_collector.store import experiments
from explaining.judged import RUBRIC, Judge, answers, explained, rejudge, run_judged
from support.provider import completion

QUALITIES = [4, 4, 3, 3, 2] * 12  # of which 80% pass, and 40% once the bar is 4
WORSE = [1] * 15 + QUALITIES[15:]  # 60% pass


@pytest.fixture
def judge(provider):
    return Judge(provider)


def parts_of(metric):
    assert sum(metric.parts.values()) == pytest.approx(metric.delta, abs=1e-12)
    assert metric.delta == metric.candidate - metric.base
    return {part: round(value, 3) for part, value in metric.parts.items() if value}


def test_changed_answers_are_not_blamed_until_the_judge_is_checked(project, judge, any_store):
    topics = ["billing"] * 15 + ["login", "refunds", "other"] * 15
    run_judged(project, "old", answers(QUALITIES, topic=topics))
    run_judged(project, "new", answers(WORSE, "reworded", topic=topics))
    found = explained(project)
    assert (found.metrics["helpful"].cause, found.metrics["helpful"].judge.finding) == ("unclear", "unchecked")
    assert parts_of(found.metrics["helpful"]) == {"target_or_judge": -0.2}
    assert "--rejudge" in found.headline

    found = explained(project, rejudged=rejudge(project))
    assert parts_of(found.metrics["helpful"]) == {"target": -0.2}
    assert found.headline == (
        "The pass rate of helpful fell by 0.200, all in `topic = billing`. The cause is the target."
        " The judge scores old answers as before."
    )
    assert (found.rejudged.answers, found.rejudged.scored) == (60, 60)


def test_drift_shows_on_rejudged_answers_and_on_identical_ones(project, judge):
    run_judged(project, "old", answers(QUALITIES))
    judge.bar = 4
    run_judged(project, "same", answers(QUALITIES), "--no-reuse")
    run_judged(project, "new", answers(QUALITIES, "reworded"))
    for found in (explained(project, candidate="same"), explained(project, rejudged=rejudge(project))):
        metric = found.metrics["helpful"]
        assert (metric.cause, metric.judge.finding, parts_of(metric)) == ("judge", "drifted", {"judge": -0.4})


def test_reused_verdicts_show_nothing_and_drift_touches_only_the_others(project, judge):
    run_judged(project, "old", answers(QUALITIES))
    judge.bar = 4
    run_judged(project, "same", answers(QUALITIES))
    run_judged(project, "new", answers(QUALITIES[:30], "reworded") + answers(QUALITIES[30:], first=30))
    metric = explained(project).metrics["helpful"]
    assert (metric.cause, metric.judge.identical, metric.judge.reused) == ("unclear", 0, 30)

    metric = explained(project, rejudged=rejudge(project)).metrics["helpful"]
    assert (metric.cause, parts_of(metric)) == ("judge", {"judge": -0.2})
    assert explained(project, candidate="same", rejudged="again").headline == (
        "The pass rate of helpful did not change. The judge of helpful now scores old answers differently, by -0.400."
    )
    assert explained(project, "same", "old").metrics["helpful"].judge.finding == "unchecked"


def test_reused_verdicts_show_nothing_when_the_provider_has_moved_the_judges_model(project, provider, judge):
    run_judged(project, "old", answers([3] * 50))
    judge.bar, judging = 4, provider.reply
    provider.reply = lambda request: completion(judging(request)) | {"model": "successor"}
    run_judged(project, "new", answers([3] * 15, "reworded") + answers([3] * 35, first=15))
    found = explained(project)
    assert "helpful judged by" in [change.what for change in found.changes]
    assert (found.metrics["helpful"].cause, found.metrics["helpful"].judge.finding) == ("unclear", "unchecked")
    assert explained(project, rejudged=rejudge(project)).metrics["helpful"].cause == "judge"


def test_rejudging_by_a_model_that_the_run_never_met_names_no_cause(project, provider, judge):
    run_judged(project, "old", answers([3] * 20))
    run_judged(project, "new", answers([1] * 20))
    judge.bar, judging = 4, provider.reply
    provider.reply = lambda request: completion(judging(request)) | {"model": "successor"}
    found = explained(project, rejudged=rejudge(project))
    assert (found.metrics["helpful"].cause, found.metrics["helpful"].judge.rejudged) == ("unclear", 0)
    assert found.warnings == ["helpful was judged again by successor, which did not judge new, so that is left out."]


def test_a_fetched_context_that_changed_is_not_the_judges_drift(project, provider, monkeypatch):
    Judge(provider)
    code = """
        import os
        def fetch(inputs):
            return "quality-" + os.environ["FOUND"]
        def found(context):
            return "4" in context
    """
    project.write("search.py", code)
    evaluators = [{"rubric": RUBRIC | {"criteria": "It fits {{ grounding }}."}}, {"function": "search:found"}]
    rows = [{"id": f"e{n}", "query": f"q{n}", "said": "the same"} for n in range(20)]
    for name, quality in (("old", "4"), ("new", "1")):
        monkeypatch.setenv("FOUND", quality)
        run_judged(project, name, rows, evaluators=evaluators, contexts={"grounding": {"function": "search:fetch"}})
    metrics = explained(project, rejudged=rejudge(project)).metrics
    assert [(metric.cause, parts_of(metric)) for metric in metrics.values()] == [
        ("unclear", {"target_or_judge": -1})
    ] * 2


def test_a_rerun_that_reuses_a_drifted_judges_verdicts_does_not_blame_the_target(project, judge):
    run_judged(project, "old", answers(QUALITIES))
    judge.bar = 4
    for name in ("first", "new"):
        run_judged(project, name, answers(QUALITIES, "reworded"))
    assert explained(project).metrics["helpful"].cause == "unclear"
    assert explained(project, rejudged=rejudge(project)).metrics["helpful"].cause == "unclear"


def test_drift_on_added_examples_is_not_put_down_to_the_data(project, judge):
    run_judged(project, "old", answers(QUALITIES))
    judge.bar = 4
    run_judged(project, "new", answers(QUALITIES * 2))
    metric = explained(project, rejudged=rejudge(project)).metrics["helpful"]
    assert (metric.cause, parts_of(metric)) == ("judge", {"judge": -0.2})


def test_identical_answers_that_already_failed_do_not_clear_the_judge(project, judge):
    failing = answers([1] * 30, first=20)
    run_judged(project, "old", answers([3] * 20) + failing)
    judge.bar = 4
    run_judged(project, "new", answers([3] * 20, "reworded") + failing, "--no-reuse")
    metric = explained(project).metrics["helpful"]
    assert (metric.cause, metric.judge.finding, metric.judge.identical) == ("unclear", "unchecked", 30)


def test_a_lenient_judge_cannot_hide_a_worse_target(project, judge):
    run_judged(project, "old", answers([3] * 20 + [2] * 20))
    judge.bar = 2
    run_judged(project, "new", answers([1] * 20 + [2] * 20, "reworded"))
    assert explained(project, rejudged=rejudge(project)).headline == (
        "The pass rate of helpful did not change. Several things moved it: the judge (+0.500) and the target (-0.500)."
    )


def test_blank_answers_are_the_targets_since_no_judge_saw_them(project, judge):
    run_judged(project, "old", answers(QUALITIES))
    run_judged(project, "new", [row | {"said": " "} for row in answers(QUALITIES[:15])] + answers(QUALITIES)[15:])
    assert explained(project).metrics["helpful"].cause == "target"


def test_a_threshold_is_the_judges_part_even_where_every_answer_changed(project, judge):
    judge.on_a_scale = True
    run_judged(project, "old", answers(QUALITIES), rubric={"scale": [1, 5], "threshold": 3})
    run_judged(project, "new", answers(QUALITIES, "reworded"), rubric={"scale": [1, 5], "threshold": 4})
    metric = explained(project).metrics["helpful"]
    assert (metric.measure, metric.cause, parts_of(metric)) == ("pass_rate", "judge", {"judge": -0.4})


def test_a_mean_is_explained_unless_a_rule_on_the_pass_rate_failed(project, judge):
    judge.on_a_scale, rubric = True, {"scale": [1, 5], "threshold": 3}
    run_judged(project, "old", answers(QUALITIES), rubric=rubric)
    judge.harshness = 1
    run_judged(project, "new", answers(QUALITIES), "--no-reuse", rubric=rubric)
    run_judged(project, "gated", answers(QUALITIES), rubric=rubric, gate=[{"metric": "helpful", "pass_rate": 0.7}])
    mean, rate = (explained(project, candidate=name).metrics["helpful"] for name in ("new", "gated"))
    assert (mean.measure, mean.cause, parts_of(mean)) == ("mean", "judge", {"judge": -1})
    assert (rate.measure, rate.cause, parts_of(rate)) == ("pass_rate", "judge", {"judge": -0.4})


def test_labels_are_explained_by_whether_they_pass(project, provider):
    provider.reply = lambda request: (
        f'{{"reasoning": "", "score": "{"warm" if "quality-4" in request.text else "dry"}"}}'
    )
    rubric = {"scale": [1, 5], "labels": ["warm", "dry"]}
    run_judged(project, "old", answers(QUALITIES), rubric=rubric | {"passing": ["warm", "dry"]})
    run_judged(project, "new", answers(QUALITIES, "reworded"), rubric=rubric | {"passing": ["warm"]})
    run_judged(project, "none", answers(QUALITIES), rubric=rubric)
    assert parts_of(explained(project).metrics["helpful"]) == {"judge": -0.6}
    assert explained(project, candidate="none").unexplained == {"helpful": "its labels neither pass nor fail"}


def test_errors_lower_a_pass_rate(project):
    run_matches(project, "+" * 80 + "-" * 20, "--id", "old")
    project.run(
        [row | {"said": None} for row in matches("+" * 15)] + matches("+" * 80 + "-" * 20)[15:],
        "--id",
        "new",
        evaluators=["exact_match"],
    )
    found = explained(project)
    assert parts_of(found.metrics["exact_match"]) == {"errors": -0.15}
    assert "The cause is errors of the target: 15 items errored, against 0 before." in found.headline


def test_a_targets_failures_are_errors_even_where_a_function_scores_them(project):
    project.write(
        "app.py",
        """
        import os
        def answer(inputs):
            if os.environ["DOWN"] and inputs["query"] < "q2":
                raise RuntimeError("down")
            return "yes"
        def right(outputs):
            return bool(outputs) and "yes" in outputs.values()
    """,
    )
    for name, down in (("old", ""), ("new", "yes")):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOWN", down)
            project.run(
                matches("+" * 40),
                "--id",
                name,
                target={"function": "app:answer"},
                evaluators=[{"function": "app:right"}],
            )
    metric = explained(project).metrics["right"]
    assert (metric.cause, parts_of(metric), metric.errored) == (
        "errors",
        {"errors": -0.3},
        {"base": 0, "candidate": 12},
    )


def test_added_removed_and_edited_examples_are_told_apart(project):
    run_matches(project, "+" * 40 + "-" * 10, "--id", "old")
    rows = matches("+" * 40 + "-" * 40)[10:]
    rows[:5] = [row | {"reference": "another"} for row in rows[:5]]
    project.run(rows, "--id", "new", evaluators=["exact_match"], repetitions=2)
    found = explained(project)
    metric = found.metrics["exact_match"]
    assert parts_of(metric).keys() == {"data"}
    assert metric.data == pytest.approx({"removed": 0.75 - 0.8, "edited": -5 / 40, "added": 25 / 70 - 25 / 40})
    assert "The cause is the data: 30 examples were added, 10 removed, 5 edited." in found.headline


def test_edits_are_not_blamed_for_a_drop_that_the_other_examples_share(project):
    run_matches(project, "+" * 100, "--id", "old")
    rows = matches("+-" * 50)
    rows[10:] = [row | {"query": f"{row['query']}?"} for row in rows[10:]]
    project.run(rows, "--id", "new", evaluators=["exact_match"])
    assert explained(project).metrics["exact_match"].cause == "unclear"


def test_a_checks_options_are_the_judges_part_and_an_unchanged_check_has_none(project):
    rows = [row | {"said": "YES"} for row in matches("+++")] + matches("+" * 30)[3:]
    project.run(rows, "--id", "old", evaluators=[{"regex": {"pattern": "(?i)yes"}}])
    project.run(matches("-" * 10 + "+" * 20), "--id", "worse", evaluators=[{"regex": {"pattern": "(?i)yes"}}])
    project.cli("rescore", "old", project.experiment(rows, evaluators=[{"regex": {"pattern": "yes"}}]), "--id", "new")
    stricter, worse = (explained(project, candidate=name).metrics["regex"] for name in ("new", "worse"))
    assert (stricter.cause, parts_of(stricter)) == ("judge", {"judge": -0.1})
    assert (worse.cause, worse.judge.finding, parts_of(worse)) == ("target", "fixed", {"target": -0.333})


def test_a_function_whose_code_changed_is_not_taken_for_unchanged(project):
    def run(name, bar, qualities, wording):
        project.write("marks.py", f"def good(response):\n    return int(response[8]) >= {bar}\n")
        project.run(answers(qualities, wording), "--id", name, evaluators=[{"function": "marks:good"}])

    run("old", 3, QUALITIES, "")
    run("worse", 3, WORSE, "reworded")
    run("new", "2 + 2", QUALITIES, "reworded")
    assert [explained(project, candidate=name).metrics["good"].cause for name in ("worse", "new")] == [
        "target",
        "unclear",
    ]
    assert explained(project, rejudged=rejudge(project)).metrics["good"].cause == "judge"


def test_one_cluster_that_broke_is_chance_and_no_slice(project):
    columns = {"task": [n // 10 for n in range(80)]}
    for name, pattern in (("old", "+" * 80), ("new", "-" * 10 + "+" * 70)):
        project.run(matches(pattern, **columns), "--id", name, evaluators=["exact_match"], cluster="task")
        project.run(matches(pattern, **columns), "--id", f"{name}-alone", evaluators=["exact_match"])
    clustered, alone = (explained(project, f"old{end}", f"new{end}").metrics["exact_match"] for end in ("", "-alone"))
    assert (clustered.cause, clustered.slices) == ("noise", [])
    assert (alone.cause, [(each.column, each.value) for each in alone.slices]) == ("target", [("task", "0")])


def test_the_sample_has_changed_answers_first_and_a_larger_one_extends_it(project, judge):
    run_judged(project, "old", answers([None, *[3] * 21]), repetitions=2)
    rows = answers([3] * 8, "reworded") + answers([3] * 14, first=8)
    rows[1]["query"] = "edited"
    run_judged(project, "new", rows[:-1][::-1], repetitions=2)
    with project.store() as db:
        sides = [experiments.lookup(db, name) for name in ("old", "new")]
        one, some, every = (examples_to_rejudge(db, *sides, count) for count in (1, 13, 1000))
    assert (one, some) == (every[:1], every[:6])
    assert sorted(some) == [(n, 20 - n) for n in range(2, 8)] != some
    assert sorted(every) == [(n, 20 - n) for n in range(2, 21)]


@pytest.mark.parametrize(("searches", "bar", "cause"), [(3, 2, "target"), (1, 0.5, "judge")])
def test_a_function_that_reads_the_trace_is_not_blamed_for_it(project, searches, bar, cause):
    code = """
        from evalfleet import traceable
        @traceable(run_type="tool")
        def search(): pass
        def answer(inputs):
            for _ in range({}): search()
            return "yes"
        def frugal(run):
            return len(run.child_runs) < {}
    """
    keys = {"target": {"function": "app:answer"}, "evaluators": [{"function": "app:frugal"}]}
    for name, settings in (("old", (1, 2)), ("new", (searches, bar))):
        project.write("app.py", code.format(*settings))
        project.run(matches("+" * 20), "--id", name, **keys)
    assert explained(project).headline.endswith("the target or the evaluator; `--rejudge 100` would tell which.")
    assert explained(project, rejudged=rejudge(project)).metrics["frugal"].cause == cause
    assert explained(project, candidate="again").metrics["frugal"].cause == {"target": "noise"}.get(cause, cause)


def test_a_scripts_own_function_is_not_taken_for_unchanged_since_no_digest_covers_it(project):
    project.write(
        "app.py", "import uuid\ndef answer(inputs):\n    return {'n': inputs['n'], 'text': uuid.uuid4().hex}\n"
    )
    script = """
        from app import answer
        from evalfleet import evaluate
        def small(outputs):
            return outputs["n"] < {}
        data = [dict(inputs=dict(n=n)) for n in range(20)]
        summary = evaluate(answer, data, [small], name="trial", gate=[dict(metric="small", pass_rate=1)]).summary
        print(summary.explanation and summary.explanation.headline)
    """
    for bar in (20, 5):
        project.write("script.py", script.format(bar))
        ran = subprocess.run(
            [sys.executable, "script.py"], cwd=project.folder, capture_output=True, text=True, check=True
        )
    assert 'may be the target or the evaluator; `explain={"rejudge": 100}` would tell which.' in ran.stdout
