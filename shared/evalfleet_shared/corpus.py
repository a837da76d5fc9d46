"""BLEU and chrF by way of per-item statistics, which add up exactly to the corpus score's.

An item's statistics are sacrebleu's, followed by its number of references.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from evalfleet_shared.records.metrics import CorpusSpec


@cache
def _scorer(metric: str, options: str, per_item: bool) -> Any:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    if metric == "chrf":
        return CHRF(**json.loads(options))
    # Without the effective order a perfect answer of under four tokens scores 0.
    return BLEU(**json.loads(options), effective_order=per_item, force=True)


def scorer(spec: CorpusSpec, per_item: bool = False) -> Any:
    return _scorer(spec.metric, json.dumps(spec.options), per_item)


def score_item(spec: CorpusSpec, response: str, references: list[str]) -> tuple[float, list[int]]:
    """The item's score from 0 to 1, and its statistics."""
    metric = scorer(spec, per_item=True)
    statistics = metric._extract_corpus_statistics([response], [[reference] for reference in references])[0]
    tokenizer = getattr(metric, "tokenizer", None)
    for cached in (tokenizer, getattr(tokenizer, "_post_tokenizer", None), getattr(tokenizer, "tokenizer", None)):
        # These caches would pin 65,536 whole texts each.
        if clear := getattr(getattr(type(cached), "__call__", None), "cache_clear", None):  # noqa: B004
            clear()
    score = metric._compute_score_from_stats(statistics).score
    return min(1.0, round(score / 100, 12)), [*statistics, len(references)]


def score_corpus(spec: CorpusSpec, summed: Sequence[float]) -> float:
    """On sacrebleu's own scale, from the sum of the items' statistics."""
    return min(100.0, float(scorer(spec)._compute_score_from_stats(list(summed[:-1])).score))


def signature(spec: CorpusSpec, reference_counts: set[int]) -> str:
    metric = scorer(spec)
    metric.num_refs = next(iter(reference_counts)) if len(reference_counts) == 1 else -1
    return str(metric.get_signature())
