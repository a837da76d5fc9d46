"""BLEU and chrF from per-item statistics, with sacrebleu's own scores as the oracle."""

import weakref
from itertools import zip_longest

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from evalfleet_shared import corpus
from evalfleet_shared.records.metrics import CorpusSpec

TOKENIZERS = ("13a", "zh", "char", "intl", "none")
SPECS = [
    *(CorpusSpec(metric="bleu", options={"tokenize": name, "lowercase": name == "zh"}) for name in TOKENIZERS),
    CorpusSpec(metric="bleu", options={"tokenize": None, "lowercase": True}),
    *(CorpusSpec(metric="chrf", options={"word_order": order, "lowercase": order > 2}) for order in (0, 2, 6)),
]
PIECES = [
    "the ",
    "The ",
    "cat ",
    "cat",
    "sat on a mat ",
    "(a) ",
    "'a ",
    ". ",
    ",",
    "3.5",
    "\n",
    "猫",
    "在北京",
    "。",
    "İ",
]
texts = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
items = st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=5)


def oracle(spec, **bleu_options):
    return CHRF(**spec.options) if spec.metric == "chrf" else BLEU(**spec.options, **bleu_options)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.metric}-{next(iter(spec.options.values()))}")
@given(items)
@example([("", [""]), ("", ["a cat"]), ("a cat", [""])])
@example([("x", ["a", "a long cat"]), ("a cat", ["a cat"])])  # chrF's references tie at 0, with different lengths
@example([("x", ["a long cat", "a"]), ("a cat", ["a cat"])])
@example([("a b c d e", ["a b c d e f", "a b c d"])])  # BLEU's references are equally near in length
@example([("(a) 'b c, !", ["(a ) ' b c , !"])])
def test_items_the_corpus_and_the_signature_equal_sacrebleus(spec, items):
    statistics = []
    for response, references in items:
        score, counts = corpus.score_item(spec, response, references)
        expected = oracle(spec, effective_order=True).sentence_score(response, references).score
        assert score == min(1, round(expected / 100, 12))
        statistics.append(counts)
    whole, (responses, references) = oracle(spec), zip(*items, strict=True)
    expected = whole.corpus_score(responses, list(zip_longest(*references))).score
    assert corpus.score_corpus(spec, np.sum(statistics, axis=0, dtype=float).tolist()) == min(100, expected)
    assert corpus.signature(spec, {counts[-1] for counts in statistics}) == str(whole.get_signature())


def test_the_statistics_have_the_layout_that_stores_hold():
    assert corpus.score_item(SPECS[0], "a b c", ["a b d e", "x"])[1] == [3, 4, 2, 1, 0, 0, 3, 2, 1, 0, 2]
    assert corpus.score_item(SPECS[-3], "abc", ["ab"])[1] == [3, 2, 2, 2, 1, 1, *[0] * 12, 1]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_no_tokenizer_keeps_a_text(tokenizer):
    class Text(str):
        """A string that can be watched, and that reaches the tokenizer as itself."""

        def rstrip(self):
            return self

    response = Text("a cat 在北京")
    watched = weakref.ref(response)
    corpus.score_item(CorpusSpec(metric="bleu", options={"tokenize": tokenizer}), response, ["a cat"])
    del response
    assert watched() is None
    assert TokenizerRegexp.__call__.cache_info().currsize == 0
