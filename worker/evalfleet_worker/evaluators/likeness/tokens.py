"""The tokens of GLEU, F1 and BLEU's meai variant, as Microsoft.Extensions.AI.Evaluation defines them."""

from collections import Counter

import regex

UNSPACED = r"\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # scripts; Han is one too

_REPLACED = {"-\r\n": "", "-\n": "", "&quot;": '"', "&lt;": "<", "&gt;": ">", "&apos;": "'", "&amp;": "&"}
_NUMBER_OR_MARK = r"\d[\d\p{P}]*|[\p{P}\p{S}]"
_BY_SPACES = regex.compile(rf"{_NUMBER_OR_MARK}|[^\s\p{{P}}\p{{S}}]+")
_BY_CHARACTER = regex.compile(
    rf"{_NUMBER_OR_MARK}|[\p{{Han}}{UNSPACED}]\p{{M}}*|[^\s\p{{P}}\p{{S}}\p{{Han}}{UNSPACED}]+"
)


def tokens_of(text: str, split_unspaced: bool) -> list[str]:
    """Case is ignored. Unless it is split by character, a run of Chinese is one token."""
    for old, new in _REPLACED.items():
        text = text.replace(old, new)
    return (_BY_CHARACTER if split_unspaced else _BY_SPACES).findall(text.upper())


def ngrams(tokens: list[str], *orders: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[at : at + order]) for order in orders for at in range(len(tokens) - order + 1))
