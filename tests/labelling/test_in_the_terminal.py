import json
import re
import signal
import subprocess
from types import SimpleNamespace

import pytest

from evalfleet_collector.analysis.labels.drawing import record
from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.present.documents.labelling import asked_by
from evalfleet_shared.spec.plan import Step
from evalfleet_worker.evaluators.judges.base import Judge
from evalfleet_worker.evaluators.registry import evaluator_types
from labelling.labelled import JUDGE, label, ok, opened, order, rows, run, stored
from support.processes import EVALFLEET

REASON = "The judge's own reason."


def run_rubric(project, provider, score, given=None, **options):
    provider.reply = lambda _: json.dumps({"reasoning": REASON, "score": score})
    rubric = {"key": "helpful", "criteria": "Does it help?", "scale": "boolean", **options}
    run(
        project,
        given or rows(3),
        judge="m",
        evaluators=[{"rubric": {k: v for k, v in rubric.items() if v is not None}}],
    )


def test_each_line_labels_one_item_and_the_end_of_the_input_loses_nothing(project):
    run(project)
    outcome = ok(label(project, "--count", 10, "--json", typed="p\nF\n\nwhat\n pass \ns\nn\r\ny"))
    items = order(project)
    assert stored(project).random == {items[n]: n in (0, 2, 5) for n in (0, 1, 2, 4, 5)}
    assert (outcome.json["labels"], outcome.json["skipped"], outcome.json["waiting"]) == (5, 1, 4)
    assert "'what' is not a label" in outcome.stderr
    ok(label(project, "--count", 2, typed="f\nf\np\n"))  # the skipped item comes first, and the third line is left
    assert (list(stored(project).random), stored(project).skipped) == (items[:7], [])


def test_it_ends_with_the_corrected_rate_and_the_verdict_of_a_rule_on_it(project):
    gate = [{"metric": "helpful", "pass_rate": 0.78, "corrected": True}]
    assert project.run(rows(), "--id", "one", evaluators=[JUDGE], gate=gate).code == 3
    typed = "".join("p\n" if item % 5 < 3 else "f\n" for item in order(project))
    ending = ok(label(project, typed=typed)).stdout.rpartition("people's labels of")[2]
    assert re.search(r"helpful +80.0% +60.0% ", ending)
    assert re.search(r"^fail +helpful", ending, re.MULTILINE)
    corrected = ok(label(project, "--json")).json["corrected"]
    assert (corrected["pass_rate"], corrected["labels"]) == (pytest.approx(0.6), 40)


def test_back_changes_a_label_and_says_what_that_does(project):
    run(project)
    said = ok(label(project, typed="b\np\np\nb\nb\nf\n\np\nq\nf\n")).stdout
    assert list(stored(project).random.values()) == [False, True, True]
    assert "You chose pass, and Enter keeps that. A new choice replaces the old one." in said


def test_a_label_that_another_person_gave_meanwhile_is_never_lost_in_silence(project):
    run(project)
    items, keys = order(project), iter(["s\n", "p\n", ""])

    def readline():
        with opened(project) as (db, question):
            record(db, question, {item: "fail" for item in items[:2] if item not in stored(project).all})
        return next(keys)

    said = ok(label(project, typed=SimpleNamespace(readline=readline, isatty=lambda: False))).stderr
    assert stored(project).random == {items[0]: False, items[1]: True}
    assert said.count("This replaces a fail that was given elsewhere") == 1


def test_the_verdict_is_shown_only_after_a_label(project, provider):
    given = [row | {"reference": "The truth.", "topic": "tax"} for row in rows(3)]
    run_rubric(project, provider, True, given, criteria="Does it help with {{ topic }}?")
    before = ok(label(project, typed="s\nq\n")).stdout
    assert all(text in before for text in ("Does it help with tax?", "The truth.", "Question", "Pass if yes"))
    assert not any(text in before for text in (REASON, "true", "passed"))
    after = ok(label(project, typed="f\n")).stdout
    assert after.index("Pass if yes") < after.index("You chose fail, but the judge passed it") < after.index(REASON)
    assert "0 of 1; the judge passed 1 that people fail" in after


def test_where_true_is_bad_it_says_so_and_takes_no_yes_or_no(project, provider):
    run_rubric(project, provider, False, criteria="Is it rude?", higher_is_better=False)
    outcome = ok(label(project, typed="y\nno\np\n"))
    assert "pass if NO" in outcome.stdout
    assert "You chose pass, and the judge passed it" in outcome.stdout
    assert outcome.stderr.count("could mean either") == 2
    assert list(stored(project).all.values()) == [True]


@pytest.mark.parametrize(
    ("score", "options", "meaning"),
    [
        (5, {"scale": None}, "A pass is a score of 4 or more, on a scale of 1 to 5."),
        (1, {"scale": [0, 3], "threshold": 1, "higher_is_better": False}, "1 or less, on a scale of 0 to 3."),
        ("a", {"scale": None, "labels": {"a": "Solved.", "b": "Not."}, "passing": ["a"]}, "Pass if it is a (Solved.)."),
    ],
)
def test_the_meaning_of_a_pass_is_stated(project, provider, score, options, meaning):
    run_rubric(project, provider, score, **options)
    assert meaning in ok(label(project)).stdout


def test_every_built_in_judge_has_a_question_for_people():
    judges = {name: kind for name, kind in evaluator_types().items() if issubclass(kind, Judge) and name != "rubric"}
    assert len(judges) > 15
    for name, kind in judges.items():
        judge = kind(key=name)
        for info in judge.metrics():
            assert "Should this answer pass" not in asked_by(Question(None, info, Step(key=name, evaluator=name)))


def test_a_conversation_is_shown_whole_and_hostile_text_stays_text(project):
    hostile = "good \x1b[2J\x1b]0;title\x07 [bold]x[/bold] \u202e"
    turns = [("user", "First?"), ("assistant", "Earlier."), ("user", "Second?"), ("assistant", hostile)]
    run(project, [{"id": "\x1b[1m", "said": [{"role": role, "content": text} for role, text in turns]}])
    said = ok(label(project, typed="p\n")).stdout
    assert said.index("First?") < said.index("Earlier.") < said.index("Second?") < said.index("[bold]x[/bold]")
    assert not {"\x1b", "\x07", "\u202e"} & set(said)


def test_ctrl_c_keeps_what_was_labelled(project):
    run(project)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit an ignored signal
    command = [*EVALFLEET, "label", "one", "--metric", "helpful"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, before)
        print("p", file=process.stdin, flush=True)
        assert any(line.startswith("2 of 40") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "1 label, drawn at random" in process.stdout.read()
        assert process.wait() == 130
    assert len(stored(project).random) == 1
