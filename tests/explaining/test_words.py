"""What an explanation says, and what it leaves out."""

import re
import subprocess
from dataclasses import replace

import pytest

from decisions.recorded import matches, run_matches, run_scores
from evalfleet_collector.analysis.explanation.explain import explain
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.present.documents.explanation import explanation_document, lead_of
from evalfleet_collector.present.terminal import print_document
from evalfleet_collector.present.text import Quoted
from evalfleet_collector.store import experiments
from evalfleet_shared.errors import Refused
from evalfleet_shared.secrets import register_secret
from explaining.judged import Judge, answers, explained, rejudge, run_judged
from support.provider import completion, failure


def shown(explanation, capsys):
    """It is shown from its JSON, as a stored one is."""
    print_document(explanation_document(Explanation.model_validate_json(explanation.model_dump_json())))
    return " ".join(capsys.readouterr().out.split())


def numbers(project, name, lines, *flags, **keys):
    """Runs a function that reads each metric from the answer. A line of None errors."""
    project.write(
        "read.py",
        """
        import json
        def read(response):
            return [{"key": key, "score": score} for key, score in json.loads(response).items()]
        """,
    )
    rows = [{"id": f"e{n}", "query": f"q{n}", "said": line} for n, line in enumerate(lines)]
    function = {"path": "read:read", **keys.pop("options", {})}
    assert project.run(rows, "--id", name, *flags, evaluators=[{"function": function}], **keys).stdout


def test_nothing_moved(project):
    for name, pattern in (("old", "++++-" * 4), ("same", "++++-" * 4), ("new", "-+++-" + "++++-" * 3)):
        run_matches(project, pattern, "--id", name, evaluators=["exact_match", "chrf"])
    assert explained(project, candidate="same").headline == "No metric changed."
    found = explained(project)
    assert found.headline == "No metric moved by more than chance would explain."
    assert [warning.split(" went")[0] for warning in found.warnings] == ["The corpus score of chrf"]


def test_a_rule_that_failed_comes_first_and_then_the_clearest_worsening(project):
    lower = {"options": {"higher_is_better": False}}
    numbers(project, "old", [f'{{"gain": {n + 50}, "cost": {n}, "same": {n}}}' for n in range(20)], **lower)
    lines = [f'{{"gain": {n}, "cost": {n + 2 + n % 2}, "same": {n}}}' for n in range(20)]
    numbers(project, "new", lines, **lower)
    numbers(project, "gated", lines, gate=[{"metric": "same", "mean": 1}], **lower)
    found = explained(project)
    assert (list(found.metrics), found.headline) == (
        ["cost", "gain", "same"],
        "cost rose by 2.500 (worse). The cause is the target.",
    )
    assert explained(project, candidate="gated").headline == "same is still over its bar of 1. It did not change."


def test_errors_that_a_mean_leaves_out_are_still_told(project):
    lines = [f'{{"size": {n % 5 + 2}}}' for n in range(20)]
    declared = {"metrics": {"size": None}}
    numbers(project, "old", lines, options=declared)
    numbers(project, "new", ["broken"] * 5 + lines[5:], options=declared)
    numbers(project, "none", ["broken"] * 20, options=declared)
    assert explained(project).headline == "5 of the 20 items errored, against 0 before. size did not change."
    found = explained(project, candidate="none")
    assert (found.headline, found.metrics["size"].cause) == ("No item of this run has a score for size.", "errors")


def test_runs_with_no_example_in_common(project, capsys):
    run_matches(project, "+" * 20, "--id", "old")
    project.run(matches("-" * 40)[20:], "--id", "new", evaluators=["exact_match"])
    found = explained(project)
    assert (found.metrics["exact_match"].cause, found.metrics["exact_match"].parts["data"]) == (
        "unclear",
        pytest.approx(-1),
    )
    assert found.headline.endswith("The cause is unclear, since the two runs have no example in common.")
    assert "0 examples in both · 20 added · 20 removed" in shown(found, capsys)


def test_a_partial_run_says_that_it_is_one(project):
    run_matches(project, "-" * 20 + "+" * 40, "--id", "old")
    run_matches(project, "-" * 20 + "+" * 40, "--id", "new", "--limit", 20)
    found = explained(project)
    assert found.metrics["exact_match"].cause == "data"
    assert found.warnings[0].startswith("new ran only some of its dataset (--limit")


def test_metrics_that_cannot_be_explained_are_named(project, capsys):
    run_scores(project, [{"gone": 1}] * 3, "--id", "old")
    run_scores(project, [{"new": 0}] * 3, "--id", "new", gate=[{"metric": "new", "mean": 1}])
    found = explained(project)
    assert found.headline == "The change in new cannot be explained: the baseline does not have this metric."
    assert "gone is left out: only the baseline has this metric." in shown(found, capsys)


def test_a_slices_value_stays_text(project):
    topics = ["`<b>@all\n</b>"] * 20 + ["a", "b"] * 20
    for name, pattern in (("old", "+" * 60), ("new", "-" * 20 + "+" * 40)):
        project.run(matches(pattern, topic=topics), "--id", name, evaluators=["exact_match"])
    assert [span for span in lead_of(explained(project)) if "@" in str(span)] == [Quoted("topic = '<b>@all </b>")]


def test_it_lists_the_commit_the_prompts_diff_and_the_models_but_no_secret(project, provider, capsys):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=project.folder, check=True, capture_output=True)

    secret, opening = register_secret("sk-explained-1234"), "Be helpful. " * 300
    provider.reply = lambda request: completion("yes") | {"model": f"{request.body['model']}-2026"}
    git("init")
    for name, ending in (("old", "Be brief."), ("new", f"Use {secret}.")):
        project.write("notes.txt", name)
        git("add", "notes.txt")
        git("commit", "-m", name)
        project.write("notes.txt", "old")
        target = {"model": f"{name}-writer", "system": f"You answer.\n{opening}{ending}\nThank you."}
        run_matches(project, "+", "--id", name, target=target)
    found = explained(project)
    changes = {change.what: change for change in found.changes}
    assert {"commit", "working tree", "target.system", "target.model", "answered by"} <= changes.keys()
    assert (changes["working tree"].base, changes["working tree"].candidate) == ("clean", "uncommitted changes")
    assert [(line[:2], line[-18:]) for line in changes["target.system"].diff] == [
        ("-…", "helpful. Be brief."),
        ("+…", " helpful. Use ***."),
    ]
    assert secret not in found.model_dump_json()
    assert "Be brief. added …" in shown(found, capsys)


def test_only_what_rejudging_scored_is_used(project, provider, capsys):
    Judge(provider)
    run_judged(project, "old", answers([3] * 20))
    run_judged(project, "new", answers([1] * 20, "reworded"))
    judging = provider.reply
    provider.reply = lambda request: judging(request) if "q7" in request.text else failure(400, "too long")
    found = explained(project, rejudged=rejudge(project))
    metric = found.metrics["helpful"]
    assert (metric.cause, metric.judge.finding, metric.judge.rejudged) == ("unclear", "uncertain", 1)
    assert found.headline.endswith("The cause may be the target or the judge.")
    assert "Re-judging errored on 19 of its 20 answers" in shown(found, capsys)


def test_rejudging_that_is_late_or_unfinished_says_so(project, provider):
    Judge(provider)
    for name in ("old", "new"):
        run_judged(project, name, answers([3], name))
    with project.store() as db:
        old, new, again = (experiments.lookup(db, name) for name in ("old", "new", rejudge(project)))
        late = replace(again, status="paused", reason="The budget is reached.", finished_at=new.finished_at + 3 * 86401)
        paused, delayed = explain(db, old, new, late).warnings
    assert paused == "Re-judging is paused, with 1/1 answers done. The budget is reached."
    assert delayed.startswith("The answers were judged again 3 days after new ran.")


def test_a_slice_that_fell_is_told_where_the_whole_did_not_move(project):
    topics = ["billing"] * 12 + ["login", "refunds", "other", "sales"] * 25
    for name, pattern in (("old", "+" * 12 + "-" * 12 + "+" * 88), ("new", "-" * 12 + "+" * 100)):
        project.run(matches(pattern, topic=topics), "--id", name, evaluators=["exact_match"])
    assert explained(project).headline == (
        "The pass rate of exact_match did not change overall, but fell by 1.000 in `topic = billing`."
        " The cause is the target."
    )


def test_what_cannot_be_explained_is_refused(project):
    for name in ("old", "new"):
        run_matches(project, "+", "--id", name)
    with project.store() as db:
        old, new = (experiments.lookup(db, name) for name in ("old", "new"))
        for base, words in (
            (replace(old, status="paused"), "old is paused"),
            (replace(old, kind="pairwise"), "old is a comparison"),
            (new, "its own baseline"),
        ):
            with pytest.raises(Refused, match=words):
                explain(db, base, new)


def test_a_worst_value_or_a_corpus_score_that_failed_is_not_put_down_to_chance(project):
    numbers(project, "old", ['{"safety": 5}'] * 50)
    numbers(project, "new", ['{"safety": 5}'] * 49 + ['{"safety": 1}'], gate=[{"metric": "safety", "min": 4}])
    assert explained(project).headline == "The worst value of safety went from 5.000 to 1.000."

    gate = [{"metric": "classification", "mean": 0.8, "corpus": True}]
    for name, rare in (("both", "no"), ("one", "yes")):
        rows = [row | {"reference": "no", "said": rare} for row in matches("++")] + matches("+" * 50)[2:]
        project.run(rows, "--id", name, evaluators=["classification"], gate=gate)
    assert explained(project, "both", "one").headline == "The corpus score of classification went from 1.000 to 0.490."


def test_a_metric_that_cannot_be_explained_is_not_said_to_be_unchanged(project):
    for name, tone in (("old", "warm"), ("new", "dry")):
        run_scores(project, [{"a": 1, "b": 1, "tone": tone}] * 3, "--id", name)
    assert explained(project).headline == "No metric that can be explained changed."


def test_a_result_that_a_function_did_not_give_is_no_error(project):
    for name, calls in (("old", 30), ("new", 15)):
        numbers(project, name, ['{"any": true, "arguments": true}'] * calls + ['{"any": true}'] * (40 - calls))
    found = explained(project)
    assert (found.metrics["arguments"].cause, found.metrics["arguments"].errored["candidate"]) == ("unclear", 0)
    assert found.headline.endswith("the evaluator gave no result for 25 items, against 10 before.")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("+" * 40 + "-" * 20, "-" * 40 + "+" * 20, "by 1.000 in `topic = billing` and by 1.000 in `topic = login`."),
        ("+" * 60, "-" * 34 + "+" * 26, "by 1.000 in `topic = billing` and by 0.700 in `topic = login`."),
        ("+" * 20 + "-" * 40, "-" * 14 + "+" * 46, "rose by 0.108 overall, but fell by 0.700 in `topic = billing`."),
    ],
    ids=["two fell and one rose", "two fell", "others rose"],
)
def test_a_gain_elsewhere_neither_hides_a_slice_nor_makes_it_the_whole_change(project, old, new, words):
    topics = ["billing"] * 20 + ["login"] * 20 + list("abcdefghij") * 20
    for name, pattern in (("old", old), ("new", new)):
        project.run(matches(pattern + "+" * 180, topic=topics), "--id", name, evaluators=["exact_match"])
    assert words in explained(project).headline


def test_a_drift_that_is_chance_is_not_given_as_the_effect_of_a_threshold(project, provider):
    Judge(provider).on_a_scale = True
    judging = provider.reply
    qualities, rubric = [5] * 57 + [3] * 3, {"scale": [1, 5], "threshold": 3}
    run_judged(project, "old", answers(qualities), rubric=rubric)
    worse, gate = answers([1] * 30 + qualities[30:], "reworded"), [{"metric": "helpful", "pass_rate": 0.9}]
    run_judged(project, "new", worse, rubric=rubric | {"threshold": 4}, gate=gate)
    provider.reply = lambda request: '{"reasoning": "", "score": 4}' if "q59" in request.text else judging(request)
    found = explained(project, rejudged=rejudge(project))
    assert found.metrics["helpful"].parts["judge"] < 0 < found.metrics["helpful"].judge.drift
    assert found.headline.endswith("The cause is the target. For helpful, the `threshold` went from 3 to 4.")


def test_runs_with_no_example_in_common_are_not_said_to_be_alike(project):
    for name, rows in (("old", matches("+-" * 20)[:20]), ("new", matches("+-" * 20)[20:])):
        project.run(rows, "--id", name, evaluators=["exact_match", "chrf"])
    assert explained(project).headline == "The two runs have no example in common, so no change can be explained."


def test_where_every_example_was_edited_nothing_useless_is_shown(project, provider, capsys):
    Judge(provider)
    run_judged(project, "old", answers([3] * 20))
    run_judged(project, "new", [row | {"query": "another"} for row in answers([1] * 20)])
    text = shown(explained(project), capsys)
    assert "Edited: the query or contexts of 20 examples" in text
    assert "--rejudge" not in text


def test_a_mark_is_explained_only_where_there_is_one(project, capsys):
    for name, pattern in (("old", "+" * 20), ("same", "-" + "+" * 19), ("new", "-" * 20)):
        run_matches(project, pattern, "--id", name)
    assert ["*" in shown(explained(project, candidate=name), capsys) for name in ("same", "new")] == [False, True]


def test_an_evaluators_errors_are_named_as_its_own_with_their_message(project, provider, capsys):
    Judge(provider)
    run_judged(project, "old", answers([None] * 21 + [3] * 19))
    provider.reply = lambda request: failure(400, "too long")
    run_judged(project, "new", answers([None] * 21 + [3] * 15, "long") + answers([3] * 4, first=36))
    found = explained(project)
    assert "The cause is errors of the evaluator: 36 items errored, against 21 before." in found.headline
    assert re.search("The commonest error of the evaluator: .*too long", shown(found, capsys))


def test_a_gain_is_not_given_as_the_reason_for_a_bar_that_was_missed(project):
    run_matches(project, "+" * 20 + "-" * 40, "--id", "old")
    rule = {"metric": "exact_match", "pass_rate": 0.9}
    for name, keys in (("new", {}), ("labelled", {"corrected": True})):
        run_matches(project, "+" * 50 + "-" * 10, "--id", name, gate=[rule | keys])
    assert explained(project).headline == (
        "The pass rate of exact_match is still short of its bar of 90%. It rose by 0.500."
        " The cause of that change is the target."
    )
    assert explained(project, candidate="labelled").headline.startswith(
        "The bar of 90% is for the pass rate of exact_match as corrected by labels."
        " The judge's pass rate rose by 0.500."
    )


def test_chance_is_no_excuse_for_a_bar_that_was_missed(project):
    run_matches(project, "+" * 18 + "--", "--id", "old")
    run_matches(project, "+" * 17 + "---", "--id", "new", gate=[{"metric": "exact_match", "pass_rate": 0.9}])
    assert explained(project).headline == (
        "The pass rate of exact_match is short of its bar of 90%. It fell by 0.050, which is within chance."
    )


def test_a_known_change_to_the_judge_is_named(project, provider):
    Judge(provider)
    run_judged(project, "old", answers([3] * 20))
    run_judged(project, "criteria", answers([1] * 20), rubric={"criteria": "It helps a lot."})
    run_judged(project, "model", answers([1] * 20), judge="another")
    for setting in ("criteria", "model"):
        assert f"the target or the judge, whose `{setting}` changed;" in explained(project, candidate=setting).headline


def test_a_threshold_is_named_with_the_default_that_it_replaced(project, provider):
    Judge(provider).on_a_scale = True
    for name, keys in (("old", {}), ("same", {"threshold": 4}), ("new", {"threshold": 5})):
        run_judged(project, name, answers([4] * 20), rubric={"scale": [1, 5], **keys})
    found = explained(project)
    assert found.headline.endswith("The cause is the judge, whose `threshold` went from 4 to 5.")
    assert [(each.base, each.candidate) for each in found.changes] == [("4", "5")]
    assert explained(project, candidate="same").changes == []


def test_values_too_small_to_square_do_not_break_a_report(project):
    for name, value in (("old", lambda n: 1e-200), ("new", lambda n: 1.0 if n % 2 else 2e-200)):
        project.write("read.py", "def read(response):\n    return float(response)\n")
        rows = [{"id": f"e{n}", "query": "q", "said": repr(value(n)), "topic": "ab"[n % 2]} for n in range(24)]
        if name == "old":
            rows = [row | {"said": "2"} if row["topic"] == "b" else row for row in rows]
        project.run(rows, "--id", name, evaluators=[{"function": {"path": "read:read"}}])
    outcome = project.cli("report", "new", "--baseline", "old", "--format", "markdown")
    assert (outcome.code, "all in `topic = b`" in explained(project).headline) == (0, True)


def test_results_for_as_many_other_items_are_not_called_errors(project):
    lines = [f'{{"size": {1 + 8 * (n % 3)}, "always": 1}}' for n in range(60)]
    for name, without in (("old", 0), ("new", 2)):
        numbers(project, name, ['{"always": 1}' if n % 3 == without else line for n, line in enumerate(lines)])
    assert explained(project).headline == (
        "size fell by 8.000. The cause is unclear: the evaluator scored other items than before."
    )


def test_a_worst_value_that_the_baseline_lacks_is_given_alone(project):
    declared = {"metrics": {"safety": None}}
    numbers(project, "old", ["broken"] * 4, options=declared)
    numbers(project, "new", ['{"safety": 1}'] * 4, options=declared, gate=[{"metric": "safety", "min": 4}])
    assert explained(project).headline.startswith("The worst value of safety is 1.000. No item of the baseline")
