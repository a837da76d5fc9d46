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
_UNFINISHED = regex.compile(
    r"(?:[^\sA-Z][.!?] [^\n.!?]*[a-zA-Z]|,| (?:the|a|and|but|of|in|to|by|that|which|because|is|are|was|we|it))\Z"
)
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


def chosen_in(answer: str, options: Options, prefers_text: bool, is_cut_off: bool = False) -> frozenset[str]:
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
    # A recorded answer does not say that it was cut off, but its last sentence shows it.
    is_cut_off |= bool(mentions and mentions[-1].end < len(text) and _UNFINISHED.search(answer[-_SENTENCE:]))
    return _settled(text, statements, is_cut_off) or (frozenset() if is_cut_off else _implied(text, statements))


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


def _sentence_before(text: str, mention: Mention) -> str:
    return _SENTENCE_END.split(text[max(mention.start - _NEAR, 0) : mention.start])[-1]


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
    approval = wording.IS_APPROVED.match(text, end)
    if wording.IS_CONDITIONAL.match(text, approval.end() if approval else end):
        return _Stance.IMPLIED if (marker or approval) and not is_listed else _Stance.MENTIONED
    if marker and marker.end("as_a_name") == start and not wording.ENDS_SENTENCE.match(text, end):
        has_reason = wording.GIVES_A_REASON.match(text, end)
        if has_reason and _preceded(wording.MAY_PUT_FORWARD, text, marker.start()):
            # In the middle of an answer, "Answer A because..." may as well say why A is wrong.
            is_in_a_dismissal = wording.DISMISSES_OTHERS.search(text, max(start - _SENTENCE, 0), start)
            return _Stance.IMPLIED if is_in_a_dismissal else _Stance.APPROVED
        if not (has_reason and _preceded(wording.PUTS_FORWARD, text, marker.start())):
            marker = None  # as in "Answer B describes..."
    is_set_off = not is_listed and (wording.ENDS_CLAUSE.match(text, end) or _AFTER_A_LABEL.match(text, end))
    if marker and (is_set_off or not (is_rejected or "\n" in marker[0])):  # reasoning may begin under "Answer:"
        if wording.BOX in marker[0] or not _preceded(wording.HAS_A_CONDITION, text, start):
            return _Stance.DECLARED
        return _Stance.MENTIONED if "would" in marker[0] else _Stance.APPROVED
    if is_rejected:
        return _Stance.REJECTED
    if approval:
        return _Stance.APPROVED
    stance = _Stance.MENTIONED if is_listed else _stance_by_place(text, mention)
    is_approved = mention.has_label and not mention.is_faint and _preceded(wording.APPROVES, text, start)
    return max(stance, _Stance.APPROVED) if is_approved else stance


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
    sentence = _sentence_before(text, mention)
    is_equated = ends_clause and _preceded(wording.EQUATES, text, start)
    is_drawn = wording.INFERS.search(sentence) or wording.IS_OUTRIGHT.fullmatch(sentence) or sentence.endswith("but ")
    is_plain_to_see = mention.has_label or (is_last and is_drawn) or wording.RETHINKS.search(sentence)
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


def _settled(text: str, statements: list[_Statement], is_cut_off: bool) -> frozenset[str]:
    """Returns the options that the answer has put forward, and still holds to at its end."""
    held: _Statement | None = None
    position, rethought = 0, False
    for statement in statements:
        mention = statement.mention
        if held and wording.NEXT_QUESTION.search(text, position, mention.start):
            return held.mention.letters  # a base model goes on to make up another question
        if held and position == held.mention.end and wording.RETRACTS.search(text, position, mention.start):
            held = None
        rethought = bool(held and (rethought or wording.RETHINKS.search(text, position, mention.start)))
        position = mention.end
        if held and statement.stance == _Stance.REJECTED:
            # "B is false" may be the very reason for choosing B, so it takes back only a choice that is in doubt.
            is_negated = mention.has_label and _preceded(wording.NEGATES, text, mention.start)
            is_in_doubt = rethought or is_negated or _preceded(wording.CONTRASTS, text, mention.start)
            if is_in_doubt and mention.letters >= held.mention.letters and not mention.is_faint:
                held = None
        elif statement.stance >= _Stance.APPROVED:
            after = _weighed(text, held, statement, rethought) if held else statement
            held, rethought = after, rethought and after is held
    if not held or _is_withdrawn(text, held.mention, position):
        return frozenset()
    is_final = _is_firm(text, held) and not wording.RETHINKS.search(text, held.mention.end)
    return held.mention.letters if is_final or not is_cut_off else frozenset()


def _is_firm(text: str, statement: _Statement) -> bool:
    """It is declared, or opens the answer. But "Option A" there may begin a walk through the options."""
    mention, lead = statement.mention, _preceded(wording.STARTS_SENTENCE, text, statement.mention.start)
    opens = mention.start == 0 or bool(lead and lead.start() == 0 and "A" not in mention.letters)
    return statement.stance == _Stance.DECLARED or (
        statement.stance == _Stance.CONCLUDED and opens and len(mention.letters) == 1
    )


def _weighed(text: str, held: _Statement, new: _Statement, rethought: bool) -> _Statement:
    """Returns the statement that stands. Where the wording does not tell, that is a hedge between the two."""
    mention, is_firm = new.mention, _is_firm(text, held)
    both = replace(new, mention=replace(mention, letters=held.mention.letters | mention.letters))
    if mention.letters == held.mention.letters:
        stance = _Stance.DECLARED if is_firm else max(held.stance, new.stance)
        has_label = mention.has_label or held.mention.has_label
        return _Statement(replace(mention, has_label=has_label), stance)
    sentence = _sentence_before(text, mention)
    is_outright = wording.IS_OUTRIGHT.fullmatch(sentence) or wording.BOX in sentence or "final" in sentence.lower()
    if rethought and new.stance == _Stance.APPROVED and is_firm and not wording.RETHINKS.search(sentence):
        return both  # it may only be checking the other options
    if rethought:
        return new if is_outright or mention.has_label else both
    if new.stance == _Stance.DECLARED:
        if is_outright or held.stance < _Stance.DECLARED:
            return new
        return held if "would" in sentence else both
    if new.stance == _Stance.APPROVED:
        is_argued = wording.INFERS.search(sentence) or wording.GIVES_A_REASON.match(text, mention.end)
        return both if held.stance == _Stance.APPROVED or is_argued else held
    if not is_firm:
        return new
    if mention.has_label and (len(text) - mention.end < 3 or wording.INFERS.search(sentence)):
        return new if is_outright else both
    return held  # the conclusion came first, and this is its explanation


def _is_withdrawn(text: str, mention: Mention, position: int) -> bool:
    """Returns whether the text from `position`, which names no option, takes the choice back or gives a value."""
    return bool(
        wording.NO_OPTION.search(text, position)
        or (position == mention.end and wording.RETRACTS.search(text, position))
        or (not mention.has_label and wording.GIVES_A_VALUE.search(text, position))
    )


def _implied(text: str, statements: list[_Statement]) -> frozenset[str]:
    """An option that is only implied counts if no other is left standing. A number must also be the last one."""
    clear = [each for each in statements if not each.mention.is_faint]
    stances = {letter: each.stance for each in clear for letter in each.mention.letters}
    standing = frozenset(letter for letter, stance in stances.items() if stance != _Stance.REJECTED)
    implied = [each.mention for each in clear if each.stance == _Stance.IMPLIED]
    if len(implied) == 1 and implied[0] is clear[0].mention and implied[0].has_label and implied[0].has_text:
        standing &= implied[0].letters  # "The capital is B. Paris" may go on to mention the others
    last = next((each for each in reversed(implied) if each.letters == standing), None)
    if not last or wording.GIVES_UP.search(text) or wording.NO_OPTION.search(text):
        return frozenset()
    is_a_step = not last.has_label and text[last.start].isdigit() and any(map(str.isdigit, text[last.end :]))
    return frozenset() if is_a_step or _is_withdrawn(text, last, last.end) else standing
