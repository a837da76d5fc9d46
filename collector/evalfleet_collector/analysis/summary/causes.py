"""Tells which error messages have one cause: those that differ only by addresses, ids and numbers."""

import re
from functools import lru_cache
from http import HTTPStatus

_MASK = "#"
_CUT_FORM_LENGTH = 200

_STATUSES = [status for status in HTTPStatus if status >= 300]
_STATUS = "|".join(str(status.value) for status in _STATUSES)
_PHRASE = "|".join(re.escape(status.phrase) for status in _STATUSES)
_GAP = r"""[\s:=\[("'<]{1,4}"""
# The numbers that say what went wrong. A bare 404 may be a row's own, so the words around it decide.
_CODE = re.compile(
    rf"(?:status(?:code)?|(?<![a-z])code|returncode|exit|errno|signal|sqlstate|http(?:/[\d.]+)?){_GAP}(-?\d{{1,5}})"
    r"(?!\.?\w)"
    r"|(?<!key)(?<!index)(?<!value)error\((-?\d{1,5}), "  # as a system's, a process's or a database's is written
    rf"|(?:(?<!key)(?<!index)error|exception|response|returned|answered|responded|received|failed|gave"
    rf"|(?<!, )(?<!but )got|with){_GAP}({_STATUS})(?!\.?\w| (?!as\b|status)[a-z]+s\b)"  # but not "got 500 rows"
    rf"|(?<![\w.])({_STATUS})[\s:,'\"-]{{1,12}}(?:{_PHRASE}|client error|server error|message=|[A-Z]+_[A-Z]+)",
    re.IGNORECASE,
)
_ID = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b(?:req|chatcmpl|resp|msg|call|toolu)[-_](?=[-\w]{0,60}(?-i:[\dA-Z]))[-\w]{6,}"
    r"|\btmp\w{8}\b"
    r"|(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b",  # an IPv6 address
    re.IGNORECASE,
)
_WORD = re.compile(r"(?<![A-Za-z0-9])(?:[A-Za-z]*+\d[A-Za-z0-9]*+|[A-Za-z]{6,}+)")
_HEX = re.compile(r"(?=.*\d)[0-9a-f]{6,}|[a-f]{8,}|0x[0-9a-f]+", re.IGNORECASE)  # "decade" is a word
_UNITS = re.compile(r"\d+(?:[nmu]?s|[mhde]|[KMG]i?B|st|nd|rd|th)?")
_DIGITS = re.compile(r"\d+")
_NAME = re.compile(r"[A-Za-z][a-z]*+\d{1,3}(?:[A-Z][a-z]{2,}+)*+")  # as `float32` and `Boto3Error` are
_CAMEL_CASE = re.compile(r"(?:[A-Z]{0,5}+[a-z]{2,}+)++")
_CAPITAL = re.compile(r"[a-z][A-Z]")
_MASKS = re.compile(rf"-?{_MASK}(?:[-+.,:_/ ]{{0,2}}{_MASK})*(?: (?:[mn]?s|(?:milli)?seconds?|minutes?)\b)?")


@lru_cache(maxsize=4096)
def form_of(message: str) -> tuple[str, ...]:
    """Returns what the messages of one cause have in common."""
    codes = [code for groups in _CODE.findall(message) for code in groups if code]
    form = _MASKS.sub(_MASK, _WORD.sub(_masked, _ID.sub(_MASK, message)))
    # Where a long message was cut depends on the lengths of its numbers.
    return form[:_CUT_FORM_LENGTH] if message.endswith("…") else form, *codes


def _masked(match: re.Match[str]) -> str:
    word = match[0]
    if _HEX.fullmatch(word) or word.isdigit() or _is_random(word):
        return _MASK
    return _MASK if word[0].isdigit() and not _UNITS.sub("", word) else _DIGITS.sub(_MASK, word)


def _is_random(word: str) -> bool:
    if word.isalpha():
        return len(word) >= 12 and len(_CAPITAL.findall(word)) >= 3 and not _CAMEL_CASE.fullmatch(word)
    return len(word) >= 8 and not _NAME.fullmatch(word)
