"""No ordinary way of choosing what to label brings that choice into the random sample."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy import stats

from evalfleet import evaluate_comparative
from evalfleet_collector.analysis.labels import drawing, samples
from evalfleet_collector.store.labels import Label, of_subjects, save
from evalfleet_shared.errors import Refused
from labelling.labelled import (
    JUDGE,
    by_item,
    drawn_sheet,
    give,
    label,
    label_sample,
    ok,
    opened,
    order,
    rows,
    run,
    stored,
    truth,
)
from support.provider import failure


def by_hand(given):
    return [{"example_id": row["id"], "response": row["said"], "label": truth(row["said"])} for row in given]


def test_the_order_is_a_shuffle_that_knows_nothing_of_position_or_verdict(project):
    run(project, rows(1000))
    items = order(project)
    assert sorted(items) == list(range(1000))
    assert abs(stats.spearmanr(items, range(1000)).statistic) < 0.1
    assert 25 <= sum(item % 5 == 4 for item in items[:200]) <= 55  # those that the judge fails; 40 are expected


def test_stored_labels_and_the_order_are_found_by_every_later_release(project):
    run(project)
    with opened(project) as (db, question):
        drawing.record(db, question, {0: "pass"})
        [found] = samples.stored_labels(db, question.experiment, "helpful").values()
    assert (order(project)[:6], found.subject) == ([8, 30, 4, 15, 1, 29], "8d1657b307e108d926a953a3")


def test_drawing_again_gives_the_same_items_until_they_have_labels(project):
    run(project)
    first = drawn_sheet(project, 10)
    assert drawn_sheet(project, 15)[:10] == first
    ok(give(project, first))
    assert [*by_item(first), *by_item(drawn_sheet(project, 10))] == order(project)[:20]


def test_the_top_of_a_sheet_is_a_sample_however_far_it_goes(project):
    run(project)
    sheet = drawn_sheet(project, 20)
    ok(give(project, sheet[:12] + [row | {"label": ""} for row in sheet[12:]]))
    labels = stored(project)
    assert (labels.random, labels.skipped, labels.waiting) == (by_item(sheet[:12]), [], 8)


def test_a_sheet_that_was_filtered_leaves_gaps_which_are_reported_and_drawn_again(project):
    run(project)
    sheet = drawn_sheet(project, 20)
    easy = [row for row in sheet[:-1] if row["label"] == "pass"] + sheet[-1:]
    said = ok(give(project, sorted(easy, key=lambda row: row["response"]))).stdout
    hard = [row for row in sheet if row not in easy]
    assert stored(project).skipped == list(by_item(hard)) != []
    assert f"Skipped, cleared or left blank: {len(hard)} items" in said
    assert label_sample(project, len(hard)) == hard
    assert (stored(project).random, stored(project).skipped) == (by_item(sheet), [])


def test_rows_picked_by_hand_count_only_once_a_draw_reaches_them(project):
    run(project)
    picked = [row for row in rows() if truth(row["said"]) == "pass"]
    said = ok(give(project, by_hand(picked))).stdout
    assert (stored(project).random, len(stored(project).chosen)) == ({}, 24)
    assert "Not drawn at random: 24 labels" in said
    sheet = label_sample(project, 5)
    end = order(project).index(list(by_item(sheet))[-1]) + 1
    assert list(stored(project).random) == order(project)[:end]
    assert len(stored(project).chosen) == 29 - end > 0


def test_where_every_answer_has_a_label_all_of_them_count(project):
    run(project)
    ok(give(project, by_hand(rows())))
    assert len(stored(project).random) == 40
    assert "nothing to draw" in ok(label(project, "--to", "more.csv")).stderr
    assert not (project.folder / "more.csv").exists()


def test_labels_of_the_answers_that_did_not_change_wait_for_a_sample_of_the_rest(project):
    run(project, rows(200))
    label_sample(project, 60)
    run(project, rows(200, changed=range(100)), id="two")
    before, items = stored(project, "two"), order(project, "two")
    assert before.all == {item: passed for item, passed in stored(project).all.items() if item >= 100}
    assert len(before.random) == next(index for index, item in enumerate(items) if item < 100) < 10
    assert "Not counted yet" in ok(label(project, "--count", 1, id="two")).stdout
    label_sample(project, 60, id="two")
    after = stored(project, "two")
    assert list(after.random) == items[: 60 + len(before.all)]
    assert not (after.stranded or after.skipped)


def test_a_sample_whose_failures_were_mended_or_removed_warns_unless_all_failures_were(project, any_store):
    def rerun(id, given, more=0):
        run(project, given, id=id)
        if more:
            label_sample(project, more, id=id)
        rule = "{metric: helpful, pass_rate: 0.65, corrected: true}"
        return project.cli("gate", id, "--rule", rule, "--json").json

    def changed(ids, given):
        return [row | {"said": f"good now {row['id']}"} if row["id"] in ids else row for row in given]

    run(project, given := rows(300))
    failed = {row["example_id"] for row in label_sample(project, 40) if row["label"] == "fail"}
    for gate in (
        rerun("removed", [row for row in given if row["id"] not in failed]),
        rerun("mended", changed(failed, given), more=5),
    ):
        [warning] = gate["warnings"]
        assert (gate["verdict"], f"people failed them: {len(failed)} answers" in warning) == ("pass", True)
    every = {row["id"] for row in given if truth(row["said"]) == "fail"}
    assert rerun("fixed", changed(every, given), more=30)["warnings"] == []
    run(project, given[:150], id="halved")
    assert stored(project, "halved").lost_failures == 0
    label_sample(project, 300, id="removed")
    assert stored(project, "removed").lost_failures == 0


def test_a_sample_of_part_of_the_dataset_is_no_sample_of_the_whole(project):
    run(project, rows(200), "--limit", 20)
    label_sample(project, 20)
    run(project, rows(200), id="two")
    assert len(stored(project, "two").all) == 20
    assert len(stored(project, "two").random) <= 2


def test_a_choice_can_be_changed_and_taken_back_and_each_changes_the_stamp(project, any_store):
    run(project)
    with opened(project) as (db, question):
        stamps = [samples.stamp(db, question.experiment)]
        [item] = drawing.draw(db, question, 1)
        for choice, random, skipped in [("skip", {}, [item]), ("pass", {item: True}, []), (None, {}, [])]:
            drawing.record(db, question, {item: choice})
            assert (stored(project).random, stored(project).skipped) == (random, skipped)
            assert drawing.choice_of(db, question, item) == choice
            assert (drawing.upcoming(db, question, 1) == [item]) == (choice is None)
            stamps.append(samples.stamp(db, question.experiment))
        assert stamps[0] == ""
        assert len(set(stamps)) == 4
        assert samples.labelled_metrics(db, question.experiment) == ["helpful"]


def test_people_who_label_at_once_make_one_sample(project, any_store):
    run(project)
    with opened(project) as (db, question), ThreadPoolExecutor(4) as pool:

        def work(_):
            for _ in range(5):
                drawing.record(db, question, dict.fromkeys(drawing.draw(db, question, 2), "pass"))

        list(pool.map(work, range(4)))
    labels = stored(project)
    assert list(labels.random) == order(project)[: len(labels.all)]
    assert len(labels.all) >= 10


@pytest.mark.parametrize("choices", [("fail", "skip"), ("skip", "fail")], ids="-".join)
@pytest.mark.parametrize("times", [(1, 2), (2, 1)], ids=str)
def test_a_label_outlasts_a_skip_that_is_written_at_the_same_moment(project, any_store, choices, times):
    with project.store() as db:
        for choice, time in zip(choices, times, strict=True):
            save(db, [Label("s", "q0", 0, "a", "helpful", choice, chosen_at=time)])
        assert of_subjects(db, "helpful", ["s"])["s"].choice == "fail"


def test_an_error_is_not_drawn_and_its_later_answer_joins_the_order_unlabelled(project, provider):
    provider.reply = lambda call: failure(400, "No.") if call.text.endswith(" 3") else "good"
    run(project, rows(10), target={"model": "m"}, max_errors=0.5)
    assert len(label_sample(project, 10)) == 9
    assert "its target failed" in give(project, [{"example_id": "q3", "label": "fail"}]).stderr
    with opened(project) as (db, question), pytest.raises(Refused, match="no answer"):
        drawing.record(db, question, {3: "fail"})
    provider.reply = lambda _: "bad"
    ok(project.cli("resume", "one", "--retry-errors"))
    assert 3 not in stored(project).all
    assert list(by_item(label_sample(project, 10))) == [3]
    assert len(stored(project).random) == 10


def test_what_cannot_be_labelled_is_refused_with_the_reason(project, provider):
    run(
        project, evaluators=[JUDGE, {"string_distance": {"threshold": None, "contexts": {"reference": {"value": "x"}}}}]
    )
    run(project, rows(changed=[1]), id="two")
    provider.reply = lambda _: failure(401, "No.")
    project.run(rows(), "--id", "stuck", target={"model": "m"}, evaluators=[JUDGE])
    pair = evaluate_comparative(["one", "two"], evaluators=[lambda outputs: [1, 0]]).experiment_name
    for id, metric, reason in [
        ("one", "helpfull", "Did you mean 'helpful'?"),
        ("one", "string_distance", "neither passes nor fails"),
        ("stuck", "helpful", "evalfleet resume stuck"),
        (pair, "helpful", "is a comparison"),
    ]:
        outcome = label(project, id=id, metric=metric)
        assert outcome.code == 2
        assert reason in outcome.stderr


@pytest.mark.parametrize(
    ("choices", "flatters"),
    [
        (["fail", "pass"], True),
        (["fail", None, "skip", "pass"], True),
        (["pass", None, "pass"], False),
        (["pass", "fail", "pass"], False),
        (["pass", "fail"], False),
        (["skip", "pass"], False),
    ],
    ids=str,
)
def test_a_change_is_reported_only_if_it_flatters_the_judge(project, choices, flatters):
    run(project, rows(1))  # which the judge passes
    with opened(project) as (db, question):
        for choice in choices:
            drawing.record(db, question, {0: choice})
    assert ("Changed to agree with the judge" in ok(label(project)).stdout) == flatters


def test_the_right_sheet_over_a_wrong_one_does_not_flatter_a_judge_that_it_agrees_with_less(project, any_store):
    run(project)
    sheet = drawn_sheet(project, 40)
    ok(
        give(
            project,
            [
                row | {"label": "fail" if row["example_id"] == "q0" else "pass"}
                for row in sheet
                if "good" in row["response"]
            ],
        )
    )
    assert "9 changed" in ok(give(project, sheet)).stderr
    assert stored(project).revised == 0


def test_labels_that_are_the_wrong_way_round_bring_a_warning_beside_the_corrected_rate(project):
    run(project)
    sheet, caution = drawn_sheet(project, 40), "worse than tossing a coin"
    assert caution not in ok(give(project, [sheet[0] | {"label": int("good" not in sheet[0]["response"])}])).stdout
    said = ok(give(project, [row | {"label": int(row["label"] == "fail")} for row in sheet])).stdout
    for text in (said, project.cli("show", "one").stdout, project.cli("report", "one", "--format", "html").stdout):
        assert caution in " ".join(text.split())
    assert caution not in " ".join(ok(give(project, sheet)).stdout.split())
