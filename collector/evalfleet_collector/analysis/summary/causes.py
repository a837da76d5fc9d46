"""Tells which error messages have one cause: those that differ only by addresses, ids and numbers."""

import re
from functools import lru_cache
from http import HTTPStatus

_MASK = "#"
_CUT_FORM_LENGTH = 200

_STATUSES = {str(status.value): status.phrase for status in HTTPStatus if status >= 300}
_GAP = r"""[\s:=\[("'<]{1,4}$"""
_LEAD_LENGTH = 16  # the longest of the words below, with its gap
# Some numbers say what went wrong. A bare 404 may be a row's own, so the words around it decide.
_NUMBER = re.compile(r"-?(?<![\w.])\d{1,5}(?!\.?\w)")
_BEFORE_CODE = re.compile(
    rf"(?:status(?:code)?|(?<![a-z])code|returncode|exit|errno|signal|sqlstate|http(?:/[\d.]+)?){_GAP}"
)
_BEFORE_ERRNO = re.compile(r"(?<!key)(?<!index)(?<!value)error\($")  # as a system's or a database's is written
_BEFORE_STATUS = re.compile(
    r"(?:(?<!key)(?<!index)error|exception|response|returned|answered|responded|received|failed|gave"
    rf"|(?<!, )(?<!but )got|with){_GAP}"
)
_AFTER_COUNT = re.compile(r" (?!as\b|status)[a-z]+s\b", re.IGNORECASE)  # as in "got 500 rows"
_AFTER_STATUS = re.compile(
    rf"""[\s:,'"-]{{1,12}}(?:{"|".join(map(re.escape, _STATUSES.values()))}"""
    r"|client error|server error|message=|[A-Z]+_[A-Z]+)",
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
    codes = [code for number in _NUMBER.finditer(message) if (code := _code(number))]
    form = _MASKS.sub(_MASK, " ".join(map(_masked_piece, message.split(" "))))
    # Where a long message was cut depends on the lengths of its numbers.
    return form[:_CUT_FORM_LENGTH] if message.endswith("…") else form, *codes


def _code(number: re.Match[str]) -> str | None:
    """Returns the number if it is a status, an exit code or an error number."""
    message, (start, end) = number.string, number.span()
    is_code, may_be_errno, may_be_status = _announced_by(message[max(0, start - _LEAD_LENGTH) : start])
    if is_code or (may_be_errno and message.startswith(", ", end)):
        return number[0]
    if (status := number[0].lstrip("-")) not in _STATUSES:
        return None
    is_announced = may_be_status and status == number[0] and not _AFTER_COUNT.match(message, end)
    return status if is_announced or _AFTER_STATUS.match(message, end) else None


# Distinct messages share most of their words, so each of these is worked out once.
@lru_cache(maxsize=4096)
def _announced_by(lead: str) -> tuple[bool, ...]:
    return tuple(bool(words.search(lead.lower())) for words in (_BEFORE_CODE, _BEFORE_ERRNO, _BEFORE_STATUS))


@lru_cache(maxsize=4096)
def _masked_piece(piece: str) -> str:
    return _WORD.sub(_masked, _ID.sub(_MASK, piece))


def _masked(match: re.Match[str]) -> str:
    word = match[0]
    if _HEX.fullmatch(word) or word.isdigit() or _is_random(word):
        return _MASK
    return _MASK if word[0].isdigit() and not _UNITS.sub("", word) else _DIGITS.sub(_MASK, word)


def _is_random(word: str) -> bool:
    if word.isalpha():
        return len(word) >= 12 and len(_CAPITAL.findall(word)) >= 3 and not _CAMEL_CASE.fullmatch(word)
    return len(word) >= 8 and not _NAME.fullmatch(word)
