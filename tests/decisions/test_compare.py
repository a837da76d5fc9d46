"""Comparing experiments."""

import random

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from decisions.recorded import matches, run_matches, run_scores
from evalfleet_collector.stats import bootstrap


def compared(project, *names):
    return project.cli("compare", *names, "--json").json["comparisons"]


def test_examples_line_up_by_id_and_whatever_is_on_one_side_is_reported(project, any_store):
    project.run(matches("++++++++-?+"), "--id", "old", evaluators=["exact_match", "chrf"])
    rows = matches("-------+++++")
    del rows[10]
    rows[7]["query"] = "another question"
    project.run(rows[::-1], "--id", "new", evaluators=["exact_match", "bleu"], repetitions=2)
    [found] = compared(project, "old", "new")
    metric = found["metrics"]["exact_match"]
    assert [metric[name] for name in ("pairs", "unpaired", "improved", "regressed")] == [9, 1, 1, 7]
    assert metric["delta"] == pytest.approx(-6 / 9)
    assert (metric["regressions"][0]["base_response"], metric["regressions"][0]["candidate_response"]) == ("yes", "no")
    assert found["only_in_base"] == {"examples": 1, "example_ids": ["e10"], "metrics": ["chrf"]}
    assert found["only_in_candidate"] == {"examples": 1, "example_ids": ["e11"], "metrics": ["bleu"]}
    changes = [change["what"] for change in found["differences"]]
    assert changes == ["dataset", "the query or contexts of 1 example (e7)", "repetitions"]
    shown = " ".join(project.cli("compare", "old", "new").stdout.split())
    for words in ("-0.667", "9/10", "1 example: e10", "repetitions 1 2", "Worst regressions"):
        assert words in shown


def test_direction_decides_what_is_worse_and_p_values_are_corrected(project):
    lower = {"higher_is_better": False}
    run_scores(project, [{"cost": n, "same": n, "tone": "warm"} for n in range(9)], "--id", "old", options=lower)
    run_scores(project, [{"cost": n + 9, "same": n, "tone": "curt"} for n in range(9)], "--id", "all", options=lower)
    run_scores(project, [{"cost": n + 9} for n in range(9)], "--id", "one", options=lower)
    both, alone = compared(project, "old", "all", "one")
    cost, same = both["metrics"]["cost"], both["metrics"]["same"]
    assert (cost["delta"], cost["regressed"], cost["change"]) == (9, 9, "worse")
    assert cost["p_value"] == pytest.approx(2 * alone["metrics"]["cost"]["p_value"])
    assert (same["p_value"], same["change"]) == (1, "unclear")
    assert both["notes"] == ["tone is not compared: its labels neither pass nor fail."]


def test_it_says_that_the_prompt_the_judge_or_the_rubric_changed(project, provider):
    for name in ("old", "new"):
        target, rubric = {"model": "writer", "system": f"Be {name}."}, {"key": "tone", "criteria": f"Is {name}."}
        run_matches(project, "+", "--id", name, target=target, judge=f"{name}-judge", evaluators=[{"rubric": rubric}])
    changes = {tuple(change.values()) for change in compared(project, "old", "new")[0]["differences"]}
    assert changes == {
        ("target", "target.system", "Be old.", "Be new."),
        ("judge", "tone.judge.model", "old-judge", "new-judge"),
        ("evaluator", "tone.criteria", "Is old.", "Is new."),
    }


def test_corpus_bleu_agrees_with_sacrebleus_bootstrap_and_a_copy_never_differs(project):
    chance = random.Random(3)
    references = [" ".join(f"w{chance.randrange(99)}" for _ in range(12)) for _ in range(50)]
    systems = {
        name: [" ".join("x" if chance.random() < noise else word for word in line.split()) for line in references]
        for name, noise in (("base", 0.2), ("alike", 0.2), ("worse", 0.35))
    }
    for name, lines in systems.items():
        rows = [{"query": f"q{n}", "said": line, "reference": references[n]} for n, line in enumerate(lines)]
        project.run(rows, "--id", name, evaluators=["bleu"])
    base, *theirs = PairedTest(list(systems.items()), {"BLEU": BLEU()}, [references], test_type="bs")()[1]["BLEU"]
    *ours, copy = (each["metrics"]["bleu"]["corpus"] for each in compared(project, "base", "alike", "worse", "base"))
    assert [each["delta"] for each in ours] == pytest.approx([each.score - base.score for each in theirs])
    assert [each["p_value"] < 0.05 for each in ours] == [each.p_value < 0.05 for each in theirs] == [False, True]
    assert (copy["delta"], copy["p_value"]) == (0, 1)
    rule = "metric: bleu, corpus: true, max_drop: 2, mean: 20"
    rules = project.cli("gate", "worse", "--baseline", "base", "--rule", rule, "--json").json["rules"]
    assert [(rule["verdict"], rule["observed"]) for rule in rules] == [
        ("pass", pytest.approx(theirs[1].score)),
        ("fail", pytest.approx(-ours[1]["delta"])),
    ]


def test_resampling_blocks_has_the_spread_of_resampling_examples():
    pairs, generator = 50_000, np.random.default_rng(0)
    gains = np.sort(generator.normal(size=pairs))  # an order that consecutive blocks would get wrong
    blocks = bootstrap.blocks_for(pairs)
    candidate = np.stack([np.bincount(blocks, gains), np.bincount(blocks)], axis=1)
    sides = (bootstrap.Corpus(each, lambda sums: sums[0] / sums[1], pairs) for each in (candidate * [0, 1], candidate))
    estimate = bootstrap.paired_bootstrap(*sides)
    assert len(candidate) == bootstrap.MAX_BLOCKS
    assert estimate.standard_error == pytest.approx(pairs**-0.5, rel=0.1)


def test_judging_flags_need_a_judge(project):
    outcome = project.cli("compare", "a", "b", "--criteria", "Brief.")
    assert (outcome.code, "--judge" in outcome.stderr) == (2, True)
