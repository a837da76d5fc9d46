"""Finds a metric's corpus scorer, and computes BLEU and chrF from per-item statistics, which add up exactly.

BLEU's statistics are the response's length, the reference's length, the matches of each n-gram order and the totals of
each. chrF's are, for each order, the response's n-grams, the reference's and their matches. Both end with the item's
number of references. They are stored, so their layout never changes.
"""

import json
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from evalfleet_shared.classes import MacroF1
from evalfleet_shared.records.corpora import BlockPage, BlockSums, CorpusScore, CorpusScorer, Unscored
from evalfleet_shared.records.metrics import CorpusSpec, MetricInfo

if TYPE_CHECKING:  # NumPy is slow to import
    from numpy.typing import NDArray


def scorer_of(info: MetricInfo) -> CorpusScorer:
    """Returns a new scorer for a metric that has a corpus score."""
    if (spec := info.corpus) is None:
        raise ValueError(f"{info.key} has no corpus score")
    if spec.metric == "macro_f1":
        return MacroF1(spec.options.get("ignore_case", True), spec.options.get("listed", False))
    return _Sacrebleu(spec)


def warm_up(spec: CorpusSpec) -> None:
    """Makes the slow imports that scoring an item needs."""
    if spec.metric != "macro_f1":
        score_item(spec, "", [""])


class _Sacrebleu:
    name, span = "corpus", 100.0
    dtype: type = float

    def __init__(self, spec: CorpusSpec) -> None:
        self._spec, self._reference_counts = spec, set[int]()
        self._sums: Any = 0

    def fits(self, statistics: Sequence[object]) -> bool:
        counts = 3 * (6 + self._spec.options.get("word_order", 0)) if self._spec.metric == "chrf" else 2 + 2 * 4
        return len(statistics) == counts + 1 and all(isinstance(each, int) and 0 <= each < 2**53 for each in statistics)

    def add(self, statistics: "NDArray[Any]") -> None:
        self._sums += statistics.sum(axis=0)
        self._reference_counts.update(statistics[:, -1].astype(int).tolist())

    def score(self) -> CorpusScore | None:
        if not (counts := self._reference_counts):
            return None
        return CorpusScore(score=score_corpus(self._spec, self._sums.tolist()), signature=signature(self._spec, counts))

    def block_sums(self, pages: Iterable[BlockPage], blocks: int) -> BlockSums | None:
        import numpy as np

        sums = None
        for page in pages:
            if sums is None:
                sums = np.zeros((blocks, page.statistics.shape[1]))
            np.add.at(sums, page.blocks, page.statistics * page.weights[:, None])
        return None if sums is None else BlockSums(sums, partial(score_corpus, self._spec), sums)

    def bounds(self, observed: CorpusScore, unscored: Unscored) -> tuple[float, float]:
        """The errored items' share of the corpus scores 0, and then 100."""
        score = observed.score
        return score - score * unscored.share, score + (self.span - score) * unscored.share

    def warnings(self, key: str, observed: CorpusScore) -> Iterator[str]:
        yield from ()


def score_item(spec: CorpusSpec, response: str, references: list[str]) -> tuple[float, list[int]]:
    """Returns the item's score from 0 to 1, and its statistics."""
    score_sentence = _sentence_chrf if spec.metric == "chrf" else _sentence_bleu
    score, statistics = score_sentence(_scorer(spec, per_item=True), response, references)
    return min(1.0, round(score / 100, 12)), [*statistics, len(references)]


def score_corpus(spec: CorpusSpec, summed: Sequence[float]) -> float:
    """Returns the score from 0 to 100, given the sum of the items' statistics."""
    score = _chrf_score if spec.metric == "chrf" else _bleu_score
    return min(100.0, score(_scorer(spec), list(summed[:-1])))


def signature(spec: CorpusSpec, reference_counts: set[int]) -> str:
    fields = _scorer(spec).get_signature()
    fields.update("nrefs", next(iter(reference_counts)) if len(reference_counts) == 1 else "var")
    return str(fields)


def _scorer(spec: CorpusSpec, per_item: bool = False) -> Any:
    return _build_scorer(spec.metric, json.dumps(spec.options), per_item)


@cache
def _build_scorer(metric: str, options: str, per_item: bool) -> Any:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    arguments = {**json.loads(options), "references": [[""]]}  # a scorer has no signature until it has seen some
    # Without the effective order a perfect answer of under four tokens scores 0.
    return CHRF(**arguments) if metric == "chrf" else BLEU(**arguments, effective_order=per_item, force=True)


def _sentence_bleu(bleu: Any, response: str, references: list[str]) -> tuple[float, list[int]]:
    from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

    result = bleu.sentence_score(response, references)
    # Each tokenizer's cache would pin 65,536 whole texts. 13a and zh pass theirs on to TokenizerRegexp.
    for tokenize in (type(bleu.tokenizer).__call__, TokenizerRegexp.__call__):
        if hasattr(tokenize, "cache_clear"):
            tokenize.cache_clear()
    return result.score, [result.sys_len, result.ref_len, *result.counts, *result.totals]


def _bleu_score(bleu: Any, statistics: list[float]) -> float:
    response_length, reference_length, *ngrams = statistics
    matches, totals = ngrams[: bleu.max_ngram_order], ngrams[bleu.max_ngram_order :]
    result = bleu.compute_bleu(matches, totals, int(response_length), int(reference_length), bleu.smooth_method)
    return float(result.score)


def _sentence_chrf(chrf: Any, response: str, references: list[str]) -> tuple[float, list[int]]:
    """Scores against the best reference. Of equally good ones the first counts, as in sacrebleu."""
    response_ngrams, results = _chrf_ngrams(chrf, response), []
    for reference in references:
        statistics = []
        for given, expected in zip(response_ngrams, _chrf_ngrams(chrf, reference), strict=True):
            matches = sum(min(count, expected[ngram]) for ngram, count in given.items() if ngram in expected)
            statistics += [given.total() if expected else 0, expected.total(), matches]
        results.append((_chrf_score(chrf, statistics), statistics))
    return max(results, key=lambda result: result[0])


def _chrf_ngrams(chrf: Any, text: str) -> list[Counter[str]]:
    from sacrebleu.metrics.helpers import extract_all_char_ngrams, extract_word_ngrams

    text = text.lower() if chrf.lowercase else text
    words = [part for word in text.split() for part in _split_punctuation(word)] if chrf.word_order else []
    word_ngrams = [extract_word_ngrams(words, order) for order in range(1, chrf.word_order + 1)]
    return extract_all_char_ngrams(text, chrf.char_order) + word_ngrams


def _split_punctuation(word: str) -> list[str]:
    """chrF++ splits off one mark only: the last or, failing that, the first."""
    if len(word) > 1 and word[-1] in string.punctuation:
        return [word[:-1], word[-1]]
    return [word[0], word[1:]] if len(word) > 1 and word[0] in string.punctuation else [word]


def _chrf_score(chrf: Any, statistics: Sequence[float]) -> float:
    """Returns the F-score of precision and recall, each averaged over the orders that both sides have."""
    precision, recall, orders = 0.0, 0.0, 0
    for given, expected, matches in zip(statistics[::3], statistics[1::3], statistics[2::3], strict=True):
        if given and expected:  # not `sum`, which rounds differently from Python 3.12 and could break a tie otherwise
            precision, recall, orders = precision + matches / given, recall + matches / expected, orders + 1
    if not precision:
        return 0.0
    precision, recall, weight = precision / orders, recall / orders, float(chrf.beta**2)
    return 100 * ((1 + weight) * precision * recall / (weight * precision + recall))
