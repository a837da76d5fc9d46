"""Shows where a search found its text in an item, which may be far inside a text that is cut or folded."""

from typing import NamedTuple

from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.searched import searched_texts
from evalfleet_collector.store.text_search import pattern_of

MAX_SEARCHED = 100_000  # characters of one item, in a report

_BEFORE, _AFTER = 30, 90  # characters around a match, as in matches.js


class Match(NamedTuple):
    place: str
    excerpt: str


def first_match(row: ItemRow, wanted: str) -> Match | None:
    for text, place in searched_texts(row).items() if wanted else ():
        if found := pattern_of(wanted).search(text):
            start, end = max(0, found.start() - _BEFORE), found.end() + _AFTER
            excerpt = " ".join(text[start:end].split())
            return Match(place, ("…" if start else "") + excerpt + ("…" if end < len(text) else ""))
    return None


def texts_to_search(row: ItemRow) -> list[tuple[str, str]]:
    """Returns each place with its text, for a report to search. Only the longest are cut, to fit MAX_SEARCHED."""
    texts, room = searched_texts(row), MAX_SEARCHED
    lengths = {}
    for left, text in zip(range(len(texts), 0, -1), sorted(texts, key=len), strict=True):
        lengths[text] = min(len(text), room // left)
        room -= lengths[text]
    return [(place, text[: lengths[text]]) for text, place in texts.items() if lengths[text]]
