"""Decides which option an answer settles on, by how firmly it puts each one forward."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import zip_longest

import regex

from evalfleet_shared.json_values import as_text, parse_literal
from evalfleet_worker.evaluators.checks.choices import wording
from evalfleet_worker.evaluators.checks.choices.mentions import Mention, mentions_in, plain
from evalfleet_worker.evaluators.checks.choices.options import Options

MAX_CHARACTERS = 50_000  # that are read at each end of an answer
_NEAR = 120  # characters; looking no further from a mention keeps the work linear
_SENTENCE = 500  # the most characters in one
_FENCE = regex.compile(r"\A```\w*|```\Z")
_ANSWER_KEYS = ("finalanswer", "answer", "correctanswer", "choice", "option", "selectedoption", "letter", "label")
_SENTENCE_BREAK = regex.compile(r"(?:[.!?]\s|[。\n])\s{0,9}\S")
_SENTENCE_END = regex.compile(r"[.!?]\s|[。\n]")
_NAME = regex.compile(r"\b[\p{Lu}\d]\S* $")
_SPEAKER = regex.compile(r"\AA: (?=\(?[A-Z]\b(?! [a-z])|.*[.!?]\s|(?:\S+ ){5})")  # as in "Q: ... A: ..."
_ENDS_PARAGRAPH = regex.compile(r"(?:\.|[.:]?(?: \w+){1,4})?\n\n")
_AFTER_A_LABEL = regex.compile(r"(?<=[)\]])|[.:、]| -| ?$|\n")
_ITS_OWN_WORDS = regex.compile(r"[.:]? [\p{Lu}\d]")


class _Stance(IntEnum):
    REJECTED = 0  # not B
    MENTIONED = 1  # B says that...
    IMPLIED = 2  # The capital is Paris.
    APPROVED = 3  # B is correct.
    CONCLUDED = 4  # So it is B.
    DECLARED = 5  # Answer: B


@dataclass(frozen=True)
class _Statement:
    mention: Mention
    stance: _Stance


def chosen_in(answer: str, options: Options, prefers_text: bool) -> frozenset[str]:
    """Returns the letter that the answer settles on: none if it settles on nothing, and several if it hedges."""
    if len(answer := _answer_field(answer.strip())) > 2 * MAX_CHARACTERS:
        answer = f"{answer[:MAX_CHARACTERS]}…\n…{answer[-MAX_CHARACTERS:]}"
    if exact := [letter for letter, text in options.texts.items() if text == answer and len(text) > 3]:
        return frozenset(exact)
    text = plain(answer)
    if not (options.texts.get("A") and text.startswith(plain(f"A: {options.texts['A']}"))):
        text = _SPEAKER.sub("", text)
    mentions = _grouped(text, [*mentions_in(text, options, prefers_text)])
    listed = _listed(text, mentions)
    statements = [_Statement(each, _stance(text, each, each in listed)) for each in mentions]
    return _settled(text, statements) or _implied(text, statements)


def _answer_field(answer: str) -> str:
    """Of a JSON object only the answer is read, since its reasoning may come later."""
    inner = _FENCE.sub("", answer).strip()
    with suppress(ValueError):
        if inner.startswith("{") and isinstance(value := parse_literal(inner), dict):
            fields = {"".join(filter(str.isalpha, key.lower())): field for key, field in value.items()}
            if key := next((key for key in _ANSWER_KEYS if key in fields), None):
                field = fields[key]
                return ", ".join(map(as_text, field)) if isinstance(field, list) else as_text(field)
    return answer


def _preceded(pattern: regex.Pattern[str], text: str, position: int) -> regex.Match[str] | None:
    return pattern.match(text, max(position - _NEAR, 0), position)


def _grouped(text: str, mentions: list[Mention]) -> list[Mention]:
    """Makes one mention of "A or B", and of "A, B and C", but not of "A, and B is wrong"."""
    groups: list[Mention] = []
    for mention, following in zip_longest(mentions, mentions[1:]):
        if groups and (joiner := wording.JOINS.fullmatch(text, groups[-1].end, mention.start)):
            goes_on = following and wording.JOINS.fullmatch(text, mention.end, following.start)
            ends = wording.ENDS_CLAUSE.match(text, mention.end) or text.startswith((" are ", " both "), mention.end)
            if joiner["either"] or goes_on or ends:
                groups[-1] = replace(groups[-1], end=mention.end, letters=groups[-1].letters | mention.letters)
                continue
        groups.append(mention)
    return groups


def _listed(text: str, mentions: list[Mention]) -> set[Mention]:
    """Returns the mentions that head the items of a list of options."""
    runs: list[list[Mention]] = []
    for mention in (each for each in mentions if _heads_an_item(text, each)):
        if runs and min(runs[-1][-1].letters) < min(mention.letters):
            runs[-1].append(mention)
        else:
            runs.append([mention])
    listed: set[Mention] = set()
    for run in (run for run in runs if len(run) > 1):
        first, second, *others = run
        listed.update((second, *others))
        # An answer may give its choice on a line of its own, and then go through the others.
        between = text[first.end : second.start]
        is_apart = _ENDS_PARAGRAPH.match(between) and (between.rstrip(" -\n").endswith(":") or _rejects(text, second))
        if not is_apart or any(wording.IS_APPROVED.match(text, each.end) for each in (second, *others)):
            listed.add(first)
        *earlier, last = run
        if len(text) - last.end < 2 and all(_rejects(text, each) for each in earlier):  # or end with what is left
            listed.remove(last)
    return listed


def _heads_an_item(text: str, mention: Mention) -> bool:
    if not mention.has_label:
        return bool(_preceded(wording.STARTS_LINE, text, mention.start) and _AFTER_A_LABEL.match(text, mention.end))
    if _preceded(wording.STARTS_LINE, text, mention.start):
        return mention.has_text or bool(_AFTER_A_LABEL.match(text, mention.end) or _rejects(text, mention))
    is_marked = text[mention.end - 1] in ")]" and _ITS_OWN_WORDS.match(text, mention.end)
    return bool(is_marked) and not _preceded(wording.DECLARES, text, mention.start)


def _line_after(text: str, mention: Mention) -> str:
    return text[mention.end : mention.end + _NEAR].partition("\n")[0]


def _rejects(text: str, mention: Mention) -> bool:
    return bool(_preceded(wording.NEGATES, text, mention.start) or wording.IS_REJECTED.match(text, mention.end))


def _stance(text: str, mention: Mention, is_listed: bool) -> _Stance:
    start, end = mention.start, mention.end
    if wording.ASKS.match(text, end) or _preceded(wording.SUPPOSES, text, start):
        is_boxed = wording.BOX in text[max(start - 3, 0) : start]
        return _Stance.DECLARED if is_boxed else _Stance.MENTIONED
    if _preceded(wording.NEGATES, text, start):
        return _Stance.REJECTED
    marker, is_rejected = _preceded(wording.DECLARES, text, start), wording.IS_REJECTED.match(text, end)
    is_set_off = not is_listed and (wording.ENDS_CLAUSE.match(text, end) or _AFTER_A_LABEL.match(text, end))
    if marker and (is_set_off or not (is_rejected or "\n" in marker[0])):  # reasoning may begin under "Answer:"
        if wording.BOX in marker[0] or not _preceded(wording.HAS_A_CONDITION, text, start):
            return _Stance.DECLARED
        return _Stance.MENTIONED if "would" in marker[0] else _Stance.APPROVED
    if is_rejected:
        return _Stance.REJECTED
    if wording.IS_APPROVED.match(text, end):
        return _Stance.APPROVED
    return _Stance.MENTIONED if is_listed else _stance_by_place(text, mention)


def _stance_by_place(text: str, mention: Mention) -> _Stance:
    """With no word to mark it, a choice stands alone, opens the answer, or is where the reasoning arrives."""
    start, end = mention.start, mention.end
    lead, ends_clause = _preceded(wording.STARTS_SENTENCE, text, start), wording.ENDS_CLAUSE.match(text, end)
    opens, is_alone = lead and lead.start() == 0, lead and wording.ENDS_SENTENCE.match(text, end)
    starts_line = _preceded(wording.STARTS_LINE, text, start)
    fills_line = starts_line and not _line_after(text, mention).strip(" .")
    is_first = start < _SENTENCE and not _SENTENCE_BREAK.search(text, 0, start + 1)
    is_last = len(text) - end < _SENTENCE and not _SENTENCE_BREAK.search(text, end)
    if (is_alone and is_last) or (fills_line and (opens or (mention.has_label and not mention.is_faint))):
        return _Stance.CONCLUDED
    is_set_apart = (opens and text.startswith(". ", end)) or (is_last and wording.ENDS_SENTENCE.match(text, end))
    if mention.is_faint and not (text[start].islower() and is_set_apart):
        return _Stance.MENTIONED
    is_bracketed = text[end - 1] in ")]" and not wording.DISCUSSES.match(text, end)
    sentence = _SENTENCE_END.split(text[max(start - _NEAR, 0) : start])[-1]
    is_equated = ends_clause and _preceded(wording.EQUATES, text, start)
    is_plain_to_see = mention.has_label or is_last or wording.RETHINKS.search(sentence)
    if (
        (opens and (ends_clause or is_bracketed))
        or (ends_clause and _preceded(wording.CONCLUDES, text, start) and is_plain_to_see)
        or (is_equated and is_last and wording.INFERS.search(sentence))
    ):
        return _Stance.CONCLUDED
    if mention.has_text:
        is_stated = opens or (is_last and (is_first or ends_clause))
    else:  # as in "B. Paris" and "Paris (B)", where the texts are not known
        follows_a_name = is_bracketed and is_last and ends_clause and _NAME.search(sentence)
        is_stated = follows_a_name or (starts_line and (is_bracketed or text.startswith((". ", ": "), end)))
    is_denied = wording.DENIES.search(sentence + _SENTENCE_END.split(_line_after(text, mention))[0])
    is_implied = (is_equated and (is_first or is_last)) or (is_stated and not is_denied)
    return _Stance.IMPLIED if is_implied else _Stance.MENTIONED


def _settled(text: str, statements: list[_Statement]) -> frozenset[str]:
    """A later statement replaces one that is no firmer, or any once the answer has had second thoughts."""
    letters, firmness, position, rethought = frozenset[str](), _Stance.APPROVED, 0, False
    for statement in statements:
        mention, stance = statement.mention, statement.stance
        if letters and wording.NEXT_QUESTION.search(text, position, mention.start):
            return letters  # a base model goes on to make up another question
        rethought = rethought or bool(letters and wording.RETHINKS.search(text, position, mention.start))
        position = mention.end
        is_last_word = mention.has_label and stance == _Stance.CONCLUDED and len(text) - mention.end < 3
        if stance == _Stance.REJECTED:
            # "B is false" may be the very reason for choosing B, so it takes back only a choice that is in doubt.
            is_negated = mention.has_label and _preceded(wording.NEGATES, text, mention.start)
            is_in_doubt = rethought or is_negated or _preceded(wording.CONTRASTS, text, mention.start)
            if is_in_doubt and mention.letters >= letters and not mention.is_faint:
                letters, firmness = frozenset(), _Stance.APPROVED
        elif stance == firmness == _Stance.APPROVED and not rethought:
            letters |= mention.letters
        elif stance >= firmness or is_last_word or (rethought and stance >= _Stance.APPROVED):
            letters, firmness, rethought = mention.letters, stance, False
    return frozenset() if wording.NO_OPTION.search(text, position) else letters


def _implied(text: str, statements: list[_Statement]) -> frozenset[str]:
    """An option that is only implied counts if no other is left standing."""
    clear = [each for each in statements if not each.mention.is_faint]
    stances = {letter: each.stance for each in clear for letter in each.mention.letters}
    standing = frozenset(letter for letter, stance in stances.items() if stance != _Stance.REJECTED)
    implied = [each.mention.letters for each in clear if each.stance == _Stance.IMPLIED]
    return standing if standing in implied and not wording.GIVES_UP.search(text) else frozenset()
