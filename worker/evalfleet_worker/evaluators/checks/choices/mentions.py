"""Finds the places where a text names an option, by its label or by its text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import regex

from evalfleet_worker.evaluators.checks.choices import wording
from evalfleet_worker.evaluators.checks.choices.options import Options
from evalfleet_worker.evaluators.checks.phrases import splits_a_number
from evalfleet_worker.evaluators.normalization import normalize

_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("【】「」İ", "()()I")
_REWRITES = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i)\\(?:boxed|fbox)\b|<(?:final_)?answer>|(?m:^####(?= ?\S{1,3}$))", f" {wording.BOX} "),
        (r"\\(?:text|math)[a-z]{0,6}\b|\\(?:left|right)\b|\\[()\[\] ,;]|</?(?:b|strong|em|p)>", " "),
        (r"\\[dt]?frac ?(?|\{([\w.]+)\} ?\{([\w.]+)\}|(\d)(\d))", r"\1/\2"),
        (r"\\sqrt ?(?:\{([\w.]+)\})?", r"√\1"),
        (r"(?i)</(?:final_)?answer>", "\n"),
        (r"""(?<!\w)(\*\*|["'`])([A-Za-z])[.):]?\1(?!\w)""", r"(\2)"),
        (r"""\*\*+|(?<![\w ])\*|(?<!\w)\*(?! )|\*(?=[.,\n]|$)|(?<!\w)['_]++|['_]++(?!\w)|["`$«»]""", ""),
        (r"[{} \t]+", " "),
    )
]
_LETTER = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]"
_LABEL = regex.compile(
    rf"""(?<!{_LETTER})(?: [(\[]{{1,2}}\ ?(?P<name>[A-Za-z]|\d\d?)\ ?[)\]]{{1,2}}
        | (?<!{_LETTER}['.\-]|[\\^°]) (?P<name>[A-Za-z]|\d\d?) (?!{_LETTER}|['.\-]{_LETTER}|[+#(^]|\ ?[=+]) \)? )""",
    regex.VERBOSE,
)
_INSIDE_A_WORD = regex.compile(
    rf"(?<={_LETTER})-?{_LETTER}|(?<={_LETTER}-){_LETTER}|(?<=\w)[+#]|(?<=\b\p{{Lu}}\.)\p{{Lu}}\b"
)
_IN_ARITHMETIC = regex.compile(r"(?<=\d)(?: ?[\\^√]| ?[+*×/=] ?\d| - \d)|(?<=\d ?[+*×/^] ?|\d - |√)\d")
_BEFORE_ITS_TEXT = regex.compile(r"[ .:,、(\-]{0,4}")
_BEFORE_ITS_LABEL = regex.compile(rf"(?i)[ ,(]{{1,3}}(?:(?:{wording.OPTION}) )?")
_TITLE = regex.compile(r" \p{Lu}\p{Ll}")
_MAX_OF_ONE_TEXT = 2000


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    letters: frozenset[str]  # several where it does not tell them apart
    has_label: bool = False
    has_text: bool = False
    is_faint: bool = False  # a small letter or a number, with no brackets, is usually something else


def plain(text: str) -> str:
    """Removes Markdown, LaTeX and quotes. A letter that they marked is left in brackets."""
    text = normalize(text).translate(_HALF_WIDTH)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def comparable(text: str) -> str:
    return plain(text).removesuffix(".").strip()


def letters_with_text(text: str, texts: dict[str, str]) -> frozenset[str]:
    """Case tells options apart only where nothing else does, as with CO and Co."""
    exact = frozenset(letter for letter, own in texts.items() if own == text)
    return exact or frozenset(letter for letter, own in texts.items() if own.lower() == text.lower())


def mentions_in(text: str, options: Options, prefers_text: bool) -> Iterator[Mention]:
    """Yields them in order. A label and its option's text are one. `prefers_text` settles what could be either."""
    texts = {letter: own for letter, given in options.texts.items() if (own := comparable(given))}
    found = [*_labels(text, options, texts), *_texts(text, texts)]
    found.sort(key=lambda each: (each.start, -each.end, each.has_text != prefers_text))
    last = None
    for mention in found:
        if last and mention.start < last.end:
            continue
        if last and (joined := _joined(text, last, mention, texts)):
            last = joined
            continue
        if last and not _is_a_word(text, last):
            yield last
        last = mention
    if last and not _is_a_word(text, last):
        yield last


def _labels(text: str, options: Options, texts: dict[str, str]) -> Iterator[Mention]:
    own_texts = {own.upper() for own in texts.values()}
    for match in _LABEL.finditer(text):
        name, is_bare = match["name"], match[0] == match["name"]
        letter: str | None = name.upper()
        if name.isdecimal():
            first = options.first_number
            is_number = first is None or splits_a_number(text, *match.span("name"))
            letter = None if first is None or is_number else options.letter_at(int(name), first)
        is_stranger = bool(texts) and letter not in options.texts
        if letter and not (is_stranger and (letter in own_texts or name.islower())):
            is_faint = is_stranger or (is_bare and not name.isupper())
            yield Mention(*match.span(), frozenset(letter), has_label=True, is_faint=is_faint)


def _texts(text: str, texts: dict[str, str]) -> Iterator[Mention]:
    lowered = text.lower()
    for phrase in {own.lower() for own in texts.values()}:
        for start, end in islice(_places_from_the_end(lowered, phrase), _MAX_OF_ONE_TEXT):
            is_a_part = any(
                each.match(text, edge) for each in (_INSIDE_A_WORD, _IN_ARITHMETIC) for edge in (start, end)
            )
            if not is_a_part and not splits_a_number(text, start, end):
                yield Mention(start, end, letters_with_text(text[start:end], texts), has_text=True)


def _places_from_the_end(text: str, phrase: str) -> Iterator[tuple[int, int]]:
    start = len(text)
    while (start := text.rfind(phrase, 0, start)) >= 0:
        yield start, start + len(phrase)


def _joined(text: str, first: Mention, second: Mention, texts: dict[str, str]) -> Mention | None:
    if first.has_label == first.has_text:
        return None
    gap = (_BEFORE_ITS_TEXT if first.has_label else _BEFORE_ITS_LABEL).fullmatch(text, first.end, second.start)
    if not gap:
        return None
    end = second.end + ("(" in gap[0] and text.startswith(")", second.end))
    both = replace(first, end=end, has_label=True, has_text=True, is_faint=False)
    if first.has_label and texts.get(min(first.letters), "").lower() == text[second.start : second.end].lower():
        return both
    if first.has_text and second.has_label and second.letters <= first.letters:
        return replace(both, letters=second.letters)
    if first.has_label and not first.is_faint and second.has_text and wording.ENDS_SENTENCE.match(text, end):
        return None if _is_a_word(text, first) else replace(both, letters=first.letters | second.letters)
    return None


def _is_a_word(text: str, mention: Mention) -> bool:
    """Returns whether it is the article, the pronoun or their like."""
    word = text[mention.start : mention.end]
    if not (word.lower() in wording.ORDINARY_WORDS and wording.CONTINUES.match(text, mention.end)):
        return False
    # Within a sentence, the article has a capital only in a title.
    is_within_a_sentence = text[max(mention.start - 2, 0) : mention.start].strip().isalpha()
    return not (word == "A" and is_within_a_sentence and not _TITLE.match(text, mention.end))
