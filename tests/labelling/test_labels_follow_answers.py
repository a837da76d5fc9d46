"""A label belongs to an answer: in a rescore, in a later run, in an archive and in `calibrate`."""

import json
import os

import pytest

from archives.archive_files import edit, fresh_store, members, row_counts
from evalfleet_collector.analysis.labels.samples import labels_only_in
from labelling.labelled import JUDGE, by_item, drawn_sheet, give, label, label_sample, ok, rows, run, stored
from support.provider import failure


def test_a_rescore_and_a_run_that_reuses_answers_have_the_labels(project, provider):
    provider.reply = lambda call: "good" if call.text.endswith(("1", "2", "3")) else "bad"
    keys = {"target": {"model": "m"}, "repetitions": 2}
    given = [row | {"policy": "Be kind."} for row in rows(10)]
    run(project, given, **keys)
    label_sample(project, 8)
    stricter = {"contains": {"key": "helpful", "text": "good!"}}
    file = project.experiment(given, evaluators=[stricter, "exact_match"], contexts={"reference": "policy"}, **keys)
    ok(project.cli("rescore", "one", file, "--id", "rescored"))
    provider.reply = lambda _: "another answer"
    run(project, given, "--reuse-answers", id="reused", **keys)
    run(project, given, id="fresh", **keys)
    assert len(stored(project).random) == 8
    assert stored(project, "rescored").random == stored(project, "reused").random == stored(project).random
    assert stored(project, "fresh").all == stored(project, "rescored", "exact_match").all == {}


def test_a_functions_labels_follow_each_turn_of_a_conversation_into_a_rescore(project):
    project.write(
        "checks.py", "def verdicts(outputs):\n    return [{'key': 'helpful', 'score': 'good' in str(outputs)}]"
    )
    turns = [("user", "First?"), ("assistant", "good"), ("user", "Second?"), ("assistant", "bad")]
    given = [{"said": [{"role": role, "content": text} for role, text in turns], "reference": ["a", "b"]}]
    keys = {"split": "per_turn", "evaluators": [{"function": "checks:verdicts"}]}
    run(project, given, **keys)
    label_sample(project, 2)
    keys["evaluators"].append("exact_match")
    ok(project.cli("rescore", "one", project.experiment(given, **keys), "--id", "two"))
    assert stored(project, "two").random == {0: True, 1: False}


def test_a_label_follows_a_moved_row_and_leaves_an_edited_one_or_another_repetition(project, any_store):
    given = [row | {"id": f"{row['id']}\x00", "reference": "x"} for row in rows(5)]
    run(project, given)
    label_sample(project, 5)
    given[0]["query"], given[1]["reference"], given[2]["said"] = "Edited", "y", "good again"
    run(project, given[::-1], id="two", repetitions=2)
    assert stored(project, "two").all == {0: False, 2: False}  # the first repetitions of q4 and q3


def test_labels_under_other_criteria_are_pointed_out(project, provider):
    provider.reply = lambda _: json.dumps({"reasoning": "Fine.", "score": True})
    for id, criteria in (("one", "Is it helpful?"), ("two", "Is it French?")):
        rubric = {"key": "helpful", "criteria": criteria, "scale": "boolean"}
        run(project, rows(5), id=id, judge="m", evaluators=[{"rubric": rubric}])
    label_sample(project, 3)
    assert "other criteria" not in ok(label(project)).stdout
    assert "Given under other criteria: 3 labels" in ok(label(project, id="two")).stdout
    assert "Given under other criteria: 3 labels" in ok(project.cli("calibrate", "two", "--metric", "helpful")).stdout


def test_labels_that_were_given_when_other_classes_passed_are_pointed_out(project, provider):
    provider.reply = lambda _: json.dumps({"reasoning": "Fine.", "score": "partly"})
    for id, passing in (("one", ["solved", "partly"]), ("same", ["partly", "solved"]), ("stricter", ["solved"])):
        rubric = {"key": "helpful", "criteria": "Solved?", "labels": ["solved", "partly", "not"], "passing": passing}
        run(project, rows(3), id=id, judge="m", evaluators=[{"rubric": rubric}])
    label_sample(project, 3)
    assert [stored(project, id).outdated for id in ("same", "stricter")] == [0, 3]


def test_deleting_keeps_the_labels_and_warns_when_their_answers_go(project):
    run(project)
    sheet = label_sample(project, 10)
    run(project, rows(changed=list(by_item(sheet))[:3]), id="partly")
    with project.store() as db:
        assert labels_only_in(db, project.stored("one")) == 3
    run(project, id="two", keep=1)
    assert project.stored("one") is None
    assert stored(project, "two").random == by_item(sheet)
    deleting = project.start("delete", "two")
    assert deleting.wait() == 0
    assert "two had the answers of 10 labels" in deleting.stderr
    run(project, id="three")
    assert stored(project, "three").random == by_item(sheet)


def test_calibrate_uses_the_stored_labels_and_says_which_were_not_drawn(project):
    run(project)
    refused = project.cli("calibrate", "one", "--metric", "helpful")
    assert refused.code == 2
    assert "--labels" in refused.stderr
    ok(give(project, [{"example_id": f"q{n}", "label": "pass" if n % 5 < 3 else "fail"} for n in range(10)]))
    result = ok(project.cli("calibrate", "one", "--metric", "helpful", "--json")).json
    assert result["confusion"] == {"pass": {"pass": 6, "fail": 0}, "fail": {"pass": 2, "fail": 2}}
    assert (result["accuracy"], result["labels"], result["not_random"]) == (0.8, None, 10)
    assert {each["example_id"] for each in result["disagreements"]} == {"q3", "q8"}
    assert "Not drawn at random" in ok(project.cli("calibrate", "one", "--metric", "helpful")).stdout
    assert project.cli("calibrate", "one", "--metric", "helpful", "--positive", "fail").code == 2


def test_a_pass_is_the_good_outcome_where_lower_is_better(project, provider):
    provider.reply = lambda call: json.dumps({"reasoning": "So.", "score": 1 if "good" in call.text else 4})
    rubric = {"key": "rude", "criteria": "How rude is it?", "higher_is_better": False, "threshold": 2}
    run(project, rows(10), judge="m", evaluators=[{"rubric": rubric}])
    report = ok(give(project, drawn_sheet(project, 10, metric="rude"), "--json", metric="rude")).json
    assert (report["agreed"], report["false_passes"], report["false_fails"]) == (8, 2, 0)
    result = ok(project.cli("calibrate", "one", "--metric", "rude", "--json")).json
    assert result["confusion"] == {"pass": {"pass": 6, "fail": 0}, "fail": {"pass": 2, "fail": 2}}


def export(project, file, id="one"):
    ok(project.cli("export", id, "-o", file))
    return project.folder / file


def test_an_archive_carries_labels_as_they_were_between_sqlite_and_postgresql(project, postgres_url):
    run(project)
    assert "experiments/0/labels.jsonl" not in members(export(project, "plain.evalfleet"))
    sheet = drawn_sheet(project, 12)
    unsampled = next(row["id"] for row in rows() if int(row["id"][1:]) not in by_item(sheet))
    ok(give(project, [*sheet[:4], *sheet[5:8], sheet[0] | {"example_id": unsampled, "query": "", "response": ""}]))
    before, first = stored(project), export(project, "first.evalfleet")
    assert (len(before.random), len(before.skipped), len(before.chosen), before.waiting) == (7, 1, 1, 4)
    os.environ["EVALFLEET_DB"] = postgres_url
    assert "Stored 8 new labels" in ok(project.cli("import", first)).stderr
    assert stored(project) == before
    assert export(project, "second.evalfleet").read_bytes() == first.read_bytes()
    ok(give(project, sheet))  # the sheet that was drawn in the other store
    assert stored(project).random == by_item(sheet)


def test_importing_again_adds_labels_loses_none_and_keeps_the_later_choice(project):
    run(project)
    plain, sheet = export(project, "plain.evalfleet"), label_sample(project, 5)
    early, home = export(project, "early.evalfleet"), f"sqlite:///{project.folder}/.evalfleet/evalfleet.db"
    os.environ["EVALFLEET_DB"] = f"sqlite:///{project.folder}/other.db"
    for file in (plain, early):
        ok(project.cli("import", file))
    sheet[0]["label"] = {"pass": "fail", "fail": "pass"}[sheet[0]["label"]]
    ok(give(project, sheet := sheet + drawn_sheet(project, 5)))
    late = export(project, "late.evalfleet")
    os.environ["EVALFLEET_DB"] = home
    said = ok(project.cli("import", late)).stderr
    assert "already holds one. Stored 5 new labels" in said
    assert "replaced 1 stored label" in said
    for file in (early, plain, late):
        assert "label" not in ok(project.cli("import", file)).stderr
        assert stored(project).random == by_item(sheet)


def test_a_later_skip_in_another_store_displaces_no_label_whichever_imports_the_other(project):
    run(project)
    plain, sheet = export(project, "plain.evalfleet"), label_sample(project, 3)
    labelled, home = export(project, "labelled.evalfleet"), f"sqlite:///{project.folder}/.evalfleet/evalfleet.db"
    os.environ["EVALFLEET_DB"] = f"sqlite:///{project.folder}/other.db"
    ok(project.cli("import", plain))
    ok(label(project, "--count", 3, typed="s\ns\ns\n"))
    skipped = export(project, "skipped.evalfleet")
    assert "Stored 3 new labels" in ok(project.cli("import", labelled)).stderr
    assert stored(project).random == by_item(sheet)
    os.environ["EVALFLEET_DB"] = home
    assert "replaced" not in ok(project.cli("import", skipped)).stderr
    assert stored(project).random == by_item(sheet)


def test_a_matrix_carries_each_variants_labels_and_a_baseline_lends_its_own(project):
    given = [row | {"other": f"{row['said']}?"} for row in rows(10)]
    run(project, given, id="both", matrix={"target.column": ["said", "other"]})
    sheets = {id: label_sample(project, count, id=id) for id, count in (("both-said", 3), ("both-other", 4))}
    matrix, single = export(project, "m.evalfleet", "both"), export(project, "s.evalfleet", "both-said")
    fresh_store(project)
    ok(project.cli("import", matrix, "--id", "copy"))
    for id, sheet in sheets.items():
        assert stored(project, id.replace("both", "copy")).random == by_item(sheet)
    fresh_store(project)
    run(project, given, "--baseline", single, gate=[{"metric": "helpful", "max_drop": 0.9}])
    assert stored(project).random == by_item(sheets["both-said"])


def test_labels_stay_with_an_example_in_which_a_secret_was_masked(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-labels-0123456789abcdef")
    run(
        project,
        [row | {"note": secret} for row in rows(5)],
        models={"m": {"model": "m", "api_key_env": "SHOP_API_KEY"}},
    )
    label_sample(project, 3)
    before = stored(project)
    assert "masked" in ok(project.cli("export", "one", "-o", "one.evalfleet")).stderr
    fresh_store(project)
    ok(project.cli("import", "one.evalfleet"))
    assert stored(project) == before


@pytest.mark.parametrize("damage", [{"item": 99}, {"item": 4}, {"choice": "maybe"}, {"chosen_at": None}], ids=str)
def test_an_archive_with_an_impossible_label_stores_nothing(project, provider, damage):
    provider.reply = lambda call: failure(400, "No.") if call.text.endswith("4") else "good"
    run(project, rows(5), target={"model": "m"}, max_errors=0.5, evaluators=[JUDGE])
    label_sample(project, 2)
    edit(file := export(project, "one.evalfleet"), "labels", lambda records: records[-1].update(damage))
    fresh_store(project)
    outcome = project.cli("import", file)
    assert outcome.code == 2
    assert "is damaged in experiments/0/labels.jsonl" in outcome.stderr
    assert row_counts(project) == {}


def test_a_sheet_comes_back_to_the_archive_of_a_run_that_keep_deleted(project):
    run(project, keep=1)
    sheet = drawn_sheet(project, 5)
    ok(project.cli("export", "one", "--output", "one.evalfleet"))
    run(project, rows(changed=range(40)), id="two", keep=1)
    assert [give(project, sheet, id=id).code for id in ("one", "two")] == [2, 2]
    ok(project.cli("import", "one.evalfleet"))
    ok(give(project, sheet))
    assert stored(project).random == by_item(sheet)
