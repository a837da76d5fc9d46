"""Finds text in an experiment's items. SQL rules out most records, and the rest are read, so all stores agree."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Column, ColumnElement, or_, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.searched import of_answer, of_example, of_score
from evalfleet_collector.store.tables import examples, items, scores
from evalfleet_collector.store.texts import unescaped
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import MetricResult

_SHARP_S = "[sS]{2}|[ßẞ]"
_ALIKE = ("iIİı", "σςΣ")
_TOKEN = re.compile(rf"(?P<space>\s+)|(?P<sharp_s>{_SHARP_S})|.")
_WORD_BREAK = re.compile(rf"{_SHARP_S}|[\s\x00-/:-@\[-`{{-\x7f]")  # what is between them is stored as it is typed
_MAX_HINTS, _MAX_HINT_LENGTH = 3, 40


@lru_cache(maxsize=16)
def pattern_of(text: str) -> re.Pattern[str]:
    """Matches the text in any case, and with any white space between its words. matches.js does the same."""
    kinds = {"space": r"\s+", "sharp_s": f"(?:{_SHARP_S})"}
    tokens = _TOKEN.finditer(text)
    return re.compile("".join(kinds.get(t.lastgroup or "") or f"[{re.escape(_cases(t[0]))}]" for t in tokens))


def items_containing(db: Database, experiment: Experiment, text: str) -> list[int]:
    """Returns their numbers, in order. An item that has not been run may be among them."""
    pattern, found = pattern_of(text), bytearray(experiment.total)
    repetitions, is_pair = experiment.repetitions, experiment.kind == "pairwise"

    def holds(texts: Iterable[tuple[str, str | None]]) -> bool:
        return any(each and pattern.search(unescaped(each)) for _, each in texts)

    if not is_pair:  # a pair's answers are in its example
        for item, document in _candidates(db, experiment, items.c.item, items.c.answer, text):
            fields = from_json(document)  # most matches are in the response, which needs no more parsing
            found[item] = holds([("answer", fields.get("response"))]) or holds(of_answer(Answer.model_validate(fields)))
    for position, document in _candidates(db, experiment, examples.c.position, examples.c.data, text):
        for item in range(position * repetitions, (position + 1) * repetitions):
            found[item] = found[item] or holds(of_example(Example.model_validate_json(document), item % repetitions))
    for item, document in _candidates(db, experiment, scores.c.item, scores.c.data, text):
        found[item] = found[item] or holds(of_score(MetricResult.model_validate_json(document), is_pair))
    return [item for item, matches in enumerate(found) if matches]


def _cases(letter: str) -> str:
    forms = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
    return next((group for group in _ALIKE if letter in group), "".join(sorted(f for f in forms if len(f) == 1)))


def _candidates(
    db: Database, experiment: Experiment, number: Column[int], document: Column[str], text: str
) -> Iterator[tuple[int, str]]:
    words = sorted(filter(None, _WORD_BREAK.split(text)), key=len, reverse=True)[:_MAX_HINTS]
    hints = [_may_hold(db, document, word[:_MAX_HINT_LENGTH]) for word in words]
    query = select(number, document).where(document.table.c.experiment == experiment.pk, *hints)
    with db.reading() as connection:
        for page in connection.execute(query.execution_options(yield_per=200)).partitions():
            yield from page


def _may_hold(db: Database, document: Column[Any], word: str) -> ColumnElement[bool]:
    """Each case is spelt out, since what a database takes for a letter's other case depends on its locale."""
    letters = list(map(_cases, word))
    if not db.is_sqlite:
        held = document.regexp_match("".join(f"(?:{'|'.join(cases)})" for cases in letters))
    elif word.isascii():  # LIKE is quicker than GLOB, and knows the cases of ASCII
        held = document.like("%" + "".join(cases[0] if cases.isascii() else "_" for cases in letters) + "%")
    else:
        rest = "".join(f"[{cases}]" for cases in letters[1:])  # GLOB is slow where a pattern starts with a set
        held = or_(*(document.bool_op("GLOB")(f"*{first}{rest}*") for first in letters[0]))
    # JSON in a text, such as a tool's arguments, may spell other letters by their codes.
    return held if "".join(letters).isascii() else held | document.contains("\\u", autoescape=True)
