"""ROUGE, with the rouge-score package as the oracle for English."""

import asyncio
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.examples import Example
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.similarity.rouge import Rouge

KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
WORDS = "the The a cat cats was running runs ran, don't well-known 3.5 U.S. snake_case dying skies end. (it) — 1990s"


def measured(answer, *references, **options):
    evaluator = Rouge(**options)
    evaluator.fit(references)
    case = Case(Example(id="1"), 0, Answer(response=answer), answer, Contexts(reference=list(references)))
    return asyncio.run(evaluator.evaluate(case, None))


def scores(*texts, **options):
    return [each.value for each in measured(*texts, **options)]


@pytest.mark.parametrize("stem", [False, True])
def test_english_equals_rouge_score(stem):
    rng, oracle = random.Random(14), RougeScorer(KINDS, use_stemmer=stem)

    def text():
        words = rng.sample(WORDS.split(), rng.randint(3, 15))
        return "\n".join(" ".join(rng.choices(words, k=rng.randint(3, 25))) for _ in range(rng.randint(1, 4)))

    for _ in range(200):
        answer, references = text(), [text() for _ in range(rng.randint(1, 3))]
        expected = oracle.score_multi(references, answer)
        assert scores(answer, *references, stem=stem) == pytest.approx([expected[kind].fmeasure for kind in KINDS])


def test_other_scripts_count_and_accents_do_outside_english():
    assert scores("猫坐在垫子上。", "猫躺在垫子上") == pytest.approx([5 / 6, 3 / 5, 5 / 6, 5 / 6])
    assert scores("Кошка спит дома", "кошка ест дома", stem=True) == pytest.approx([2 / 3, 0, 2 / 3, 2 / 3])
    assert scores("बिल्ली सोती है", "बिल्ली खाती है")[0] == pytest.approx(2 / 3)
    assert (scores("schön", "schon schün")[0], scores("e\u0301te\u0301", "été")[0]) == (0, 1)
    answer, reference = "a café in town", "a word " * 100 + "café"
    assert scores(answer, reference)[0] == pytest.approx(RougeScorer(KINDS).score(reference, answer)["rouge1"].fmeasure)


def test_how_lsum_finds_sentences():
    for one, two in [("a b\n", "c d\n"), ("a b . ", "c d ! "), ("甲乙。", "丙丁。")]:
        assert scores(one + two, two + one)[2:] == [0.5, 1]
    prose = ("We left. They came. ", "They came. We left.")
    assert (scores(*prose)[3], scores(*prose, split_sentences=True)[3]) == (0.5, 1)


def test_what_cannot_be_measured_is_errored():
    assert scores("...", "a cat") == scores(" ", "a cat") == [0] * 4
    with pytest.raises(StepError, match="no word"):
        scores("a cat", "...")
    text = "one more word " * 7000
    assert [(each.value, bool(each.error)) for each in measured(text, text)] == [(1, False)] * 2 + [(None, True)] * 2


def test_a_run_gives_four_metrics_that_a_gate_can_name(project):
    rows = [{"query": "q", "said": "cats ran", "reference": ["a dog", "the cat ran home"]}]
    outcome = project.run(rows, evaluators=[{"rouge": {"stem": True}}], gate=[{"metric": "rouge_2", "mean": 0.6}])
    means = {key: metric["mean"] for key, metric in outcome.json["metrics"].items()}
    assert means == pytest.approx({"rouge_1": 2 / 3, "rouge_2": 0.5, "rouge_l": 2 / 3, "rouge_lsum": 2 / 3})
    assert outcome.code == 1
