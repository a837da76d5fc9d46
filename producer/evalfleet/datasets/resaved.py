"""Recognises a cell's text after a spreadsheet program has opened the file and saved it again."""

import math
import re
import unicodedata
from collections import Counter

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# What a spreadsheet reads as a number, a date, a time or an amount, and writes back in its own way.
_VALUE = re.compile(rf"(?=.*\d)(?:[-+\d\s.,:/%$€£¥()e]|[ap]m|(?:{_MONTHS})[a-z]{{0,6}}){{1,40}}", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,](\d*))?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(?:,\d{3})+(?:\.\d*)?")
_PLAIN_INTEGER = re.compile(r"0|[1-9]\d{0,10}")
_BLANKS = re.compile(r"[\s\x00-\x1f\ufeff]+")
_UNITS = re.compile("[%$€£¥]")
_EXACT_DIGITS, _FULL_CELL = 15, 11  # how many digits Excel keeps, and how many characters of a number it writes
LEGACY_ENCODING = "cp1252"


def may_change(text: str) -> bool:
    """Returns whether a spreadsheet may write this text back as something else."""
    is_value = len(text) <= 40 and _VALUE.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text)
    return bool(is_value) or text.casefold() in ("true", "false") or not text.isascii() or text != _tidy(text)


def could_become(written: str, saved: str, is_legacy: bool = False) -> bool:
    """`is_legacy` says that the file was saved in a code page, which lacks most characters."""
    written, saved = _tidy(written), _tidy(saved)
    if written == saved or (written.casefold() == saved.casefold() in ("true", "false")):
        return True
    if max(len(written), len(saved)) <= 40 and _VALUE.fullmatch(written) and _VALUE.fullmatch(saved):
        return _is_same_value(written, saved)
    return is_legacy and any(_fits_code_page(written, saved, width) for width in (1, 2))


def _tidy(text: str) -> str:
    """An apostrophe before a formula may or may not be kept."""
    return _BLANKS.sub(" ", unicodedata.normalize("NFC", text)).strip().lstrip("' ")


def _numbers(text: str) -> list[float]:
    """A comma may mark the decimals or the thousands."""
    readings = [text.replace(",", ".")] if _NUMBER.fullmatch(text) else []
    return [float(each) for each in (*readings, *([text.replace(",", "")] if _THOUSANDS.fullmatch(text) else []))]


def _is_same_value(written: str, saved: str) -> bool:
    written, saved = _UNITS.sub("", written).strip(), _UNITS.sub("", saved).strip()
    if not (originals := _numbers(written)):
        return _is_same_moment(written, saved)
    number = _NUMBER.fullmatch(saved)
    decimals = len(number[1] or "") if number else 0
    last_digit = 0.51 * 10.0**-decimals
    # Only an exponent, or a cell that is full of digits, means that the number was rounded.
    relative = last_digit if number and number[2] else 10.0 ** (1 - _EXACT_DIGITS)
    absolute = last_digit if decimals and len(saved) >= _FULL_CELL else 0
    pairs = ((original, value) for original in originals for value in _numbers(saved) if math.isfinite(value))
    return any(math.isclose(*pair, rel_tol=relative, abs_tol=absolute) for pair in pairs)


def _is_same_moment(written: str, saved: str) -> bool:
    """A date or a time may come back in another order, with the month's name, or with a year or seconds added."""
    ours, theirs = _parts(written), _parts(saved)
    if re.sub(r"\d+", "0", written) == re.sub(r"\d+", "0", saved):
        return ours == theirs
    fewer, more = sorted((Counter(ours), Counter(theirs)), key=Counter.total)
    return fewer.total() > 1 and fewer <= more


def _parts(moment: str) -> list[int]:
    found = re.findall(rf"\d+|{_MONTHS}", moment.casefold())
    return [int(part) % 100 if part.isdecimal() else _MONTHS.split("|").index(part) + 1 for part in found]


def _fits_code_page(written: str, saved: str, width: int) -> bool:
    """A character that the code page lacks becomes another. An emoji becomes `width` of them."""
    expected = "".join(char * (width if ord(char) > 0xFFFF else 1) for char in written)
    pairs = zip(expected, saved, strict=False)
    return len(expected) == len(saved) and all(a == b or not a.encode(LEGACY_ENCODING, "ignore") for a, b in pairs)
