"""ROUGE, as the rouge-score package computes it for English, with the words of every other script kept."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

import regex

from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.evaluators.normalization import normalize, references_of
from evalfleet_worker.evaluators.similarity.overlap import UNSPACED, ngrams
from evalfleet_worker.llm.client import ModelClient

MAX_WORD_PAIRS = 4 * 10**8  # the work of a common subsequence grows with the product of the lengths
MAX_SENTENCE_WORD_PAIRS = 2 * 10**7  # and that of ROUGE-Lsum with the reference's sentences times the answer's words
_INLINE_CHARACTERS = 10_000

_LETTER, _ALONE = r"[\p{L}\p{Nd}]", rf"[\p{{Han}}{UNSPACED}]"
_WORD = regex.compile(rf"[{_LETTER}&&{_ALONE}]\p{{M}}*|(?:[{_LETTER}--{_ALONE}]\p{{M}}*)+", regex.V1)
_LATIN_WORD = regex.compile(r"\p{Latin}+")
_ACCENTED = regex.compile(r"[\p{Latin}--\p{ASCII}]\p{M}*", regex.V1)
_BREAK = r"\n|(?<!\S)[.?!](?!\S)|[。？！]"
_PLAIN_BREAK = regex.compile(_BREAK)
_ANY_BREAK = regex.compile(rf"""{_BREAK}|(?<!\b(?:\p{{Lu}}|Mrs?|Ms|Dr|St))[.?!।؟]["')]?\s(?! ?\p{{Ll}})""")


class _Text(NamedTuple):
    sentences: list[list[str]]
    words: list[str]


class _Score(NamedTuple):
    f1: float
    precision: float
    recall: float

    @classmethod
    def of(cls, shared: int, in_answer: int, in_reference: int) -> "_Score":
        if not shared:
            return cls(0.0, 0.0, 0.0)
        return cls(2 * shared / (in_answer + in_reference), shared / in_answer, shared / in_reference)


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # type: ignore[import-untyped]

    stem = lru_cache(maxsize=50_000)(PorterStemmer().stem)
    return lambda word: stem(word) if len(word) > 3 and word.isascii() else word


def _by_ngrams(answer: _Text, reference: _Text, order: int) -> _Score:
    given, expected = ngrams(answer.words, order), ngrams(reference.words, order)
    return _Score.of((given & expected).total(), given.total(), expected.total())


def _by_subsequence(answer: _Text, reference: _Text) -> _Score:
    from rapidfuzz.distance import LCSseq

    if len(answer.words) * len(reference.words) > MAX_WORD_PAIRS:
        raise StepError("the texts are too long for ROUGE-L")
    numbers: dict[str, int] = {}  # rapidfuzz would compare the words' hashes
    given, expected = ([numbers.setdefault(word, len(numbers)) for word in text.words] for text in (answer, reference))
    return _Score.of(LCSseq.similarity(given, expected), len(given), len(expected))


def _by_sentences(answer: _Text, reference: _Text) -> _Score:
    length = len(answer.words)
    if length * len(reference.words) > MAX_WORD_PAIRS or length * len(reference.sentences) > MAX_SENTENCE_WORD_PAIRS:
        raise StepError("the texts are too long for ROUGE-Lsum")
    shared = Counter[str]()
    for sentence in reference.sentences:
        places: dict[str, int] = {}
        for index, word in enumerate(sentence):
            places[word] = places.get(word, 0) | 1 << index
        union = 0
        for other in answer.sentences:
            union |= _common_subsequence(places, len(sentence), other)
        shared.update(word for index, word in enumerate(sentence) if union >> index & 1)
    return _Score.of((shared & Counter(answer.words)).total(), length, len(reference.words))


def _common_subsequence(places: dict[str, int], length: int, other: list[str]) -> int:
    """Returns, as bits, the places in a sentence of its longest common subsequence with another.

    `places` has each word's, likewise. The score depends on which of several is taken, so rapidfuzz's will not do.
    """
    flat = remaining = (1 << length) - 1  # a column of the usual table, with a bit wherever it does not rise
    columns = []
    for word in other:
        if matches := places.get(word, 0):
            rises = flat & matches
            flat = ((flat + rises) | (flat - rises)) & remaining
        columns.append((matches, flat))
    taken = 0
    for matches, flat in reversed(columns):
        if not (stops := (matches | ~flat) & remaining):
            break
        place = 1 << (stops.bit_length() - 1)
        taken |= place & matches
        remaining = place - 1 if place & matches else 2 * place - 1
    return taken


_MEASURES: dict[str, Callable[[_Text, _Text], _Score]] = {
    "1": lambda answer, reference: _by_ngrams(answer, reference, 1),
    "2": lambda answer, reference: _by_ngrams(answer, reference, 2),
    "l": _by_subsequence,
    "lsum": _by_sentences,
}


class Rouge(BuiltIn):
    """ROUGE-1, ROUGE-2, ROUGE-L and ROUGE-Lsum, each as an F1 from 0 to 1."""

    name = "rouge"
    requires_contexts = ("reference",)

    stem: bool = False
    """Reduce English words to their stems, with Porter's stemmer."""
    split_sentences: bool = False
    """For ROUGE-Lsum, also find the sentences within a line of ordinary prose."""
    keep_accents: bool | None = None
    """False: an accented Latin letter breaks its word, as in rouge-score. Default: false for English references."""

    def fit(self, references: Iterable[str]) -> None:
        """A stray foreign name must not keep English figures from being the ones that others publish."""
        if self.keep_accents is None:
            is_plain = Counter(
                word.isascii() for text in references for word in _LATIN_WORD.findall(normalize(text[:1000]))
            )
            self.keep_accents = is_plain[False] * 100 >= is_plain.total()

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=f"{self.key}_{name}", threshold=self.threshold, low=0, high=1) for name in _MEASURES]

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        texts = [case.response, *references_of(case)]
        if self.stem or sum(map(len, texts)) > _INLINE_CHARACTERS:  # nltk takes a second or two to import
            return await asyncio.to_thread(self._measurements, texts)
        return self._measurements(texts)

    def _measurements(self, texts: list[str]) -> list[Measurement]:
        answer, *references = map(self._split, texts)
        if not any(reference.words for reference in references):
            raise StepError("the reference holds no word")
        measurements = []
        for info, measure in zip(self.metrics(), _MEASURES.values(), strict=True):
            try:
                best = max(measure(answer, reference) for reference in references)
            except StepError as error:
                measurements.append(Measurement(key=info.key, error=str(error)))
            else:
                metadata = {"precision": best.precision, "recall": best.recall}
                measurements.append(Measurement(key=info.key, value=best.f1, metadata=metadata))
        return measurements

    def _split(self, text: str) -> _Text:
        parts = (_ANY_BREAK if self.split_sentences else _PLAIN_BREAK).split(normalize(text))
        if self.keep_accents is False:
            parts = [_ACCENTED.sub(" ", part) for part in parts]
        sentences = [words for part in parts if (words := _WORD.findall(part.casefold()))]
        if self.stem:
            sentences = [[*map(_stemmer(), words)] for words in sentences]
        return _Text(sentences, [*chain.from_iterable(sentences)])
