"""sacrebleu's BLEU and chrF."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import regex

from evalfleet_shared import corpus
from evalfleet_shared.metrics import CorpusSpec, Measurement, MetricInfo
from evalfleet_worker.calling.services import Services
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import Evaluator

Tokenizer = Literal["13a", "zh", "char", "intl", "none", "ja-mecab", "ko-mecab"]

_SCRIPTS = regex.compile(
    r"(?P<han>\p{Han}+)|(?P<other>[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]+)|\p{L}+"
)


def tokenizer_for(references: Iterable[str]) -> Tokenizer:
    """13a would take a whole sentence for one word in a script that has no spaces."""
    counts: Counter[str | None] = Counter()
    for reference in references:
        for run in _SCRIPTS.finditer(reference[:500]):
            counts[run.lastgroup] += len(run[0]) if run.lastgroup else 1
    unspaced = counts["han"] + counts["other"]
    if unspaced * 4 <= counts[None]:
        return "13a"
    return "char" if counts["other"] * 10 > unspaced else "zh"


class _Sacrebleu(Evaluator):
    scores_blank_answers = True  # their references' lengths count in the corpus score

    threshold: float | None = 0.5
    lowercase: bool = False

    @abstractmethod
    def corpus_spec(self) -> CorpusSpec: ...

    def metrics(self) -> list[MetricInfo]:
        return [
            MetricInfo(key=self.key, threshold=self.threshold, low=0, high=1, bands="unit", corpus=self.corpus_spec())
        ]

    def needs(self) -> tuple[str, ...]:
        return ("reference",)

    async def measure(self, case: Case, services: Services) -> list[Measurement]:
        value, statistics = corpus.score_item(self.corpus_spec(), case.response, case.contexts.reference or [])
        return [Measurement(key=self.key, value=value, statistics=statistics)]


class Bleu(_Sacrebleu):
    """Shared word n-grams."""

    name = "bleu"

    tokenize: Tokenizer | None = None

    def fit(self, references: Iterable[str]) -> None:
        self.tokenize = self.tokenize or tokenizer_for(references)

    def corpus_spec(self) -> CorpusSpec:
        return CorpusSpec(metric="bleu", options={"tokenize": self.tokenize, "lowercase": self.lowercase})


class Chrf(_Sacrebleu):
    """Shared character n-grams."""

    name = "chrf"

    word_order: int = 0

    def corpus_spec(self) -> CorpusSpec:
        return CorpusSpec(metric="chrf", options={"word_order": self.word_order, "lowercase": self.lowercase})
