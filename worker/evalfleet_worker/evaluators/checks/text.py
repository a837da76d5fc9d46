"""Checks of an answer's text, and of the numbers in it."""

import re
import string
import unicodedata
from decimal import Decimal
from functools import partial
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn, Check
from evalfleet_worker.evaluators.patterns import Pattern, first_match, within_timeout
from evalfleet_worker.llm.client import ModelClient

_NUMBER = re.compile(
    r"""
    (?: (?<![0-9A-Za-z)]) (?P<minus>[-−–]) (?:\\?[$€£¥])? )?    # in 10-5, the hyphen is not a sign
    (?P<digits>
        (?: (?: \d{1,3} (?:,\d{3}){1,100} (?!\d) | \d+ ) (?:\.\d+)? | (?<![\w.]) \.\d+ )
        (?: [eE][-+]?\d{1,3} (?!\d) )?
    )
    (?: / (?P<divisor>[1-9]\d*) (?![.,]?\d) )?
    """,
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r"(?<!\d)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")


def numbers_in(text: str) -> list[Decimal]:
    """Returns Decimals, so that 0.1 and long integers compare exactly."""
    numbers, text = [], _LATEX_FRACTION.sub(r"\1/\2", text.replace("{,}", ","))
    for match in _NUMBER.finditer(text):
        number = Decimal(("-" if match["minus"] else "") + match["digits"].replace(",", ""))
        numbers.append(number / Decimal(match["divisor"]) if match["divisor"] else number)
    return numbers


class NumericMatch(Check):
    """The last number in the answer equals the reference's."""

    name = "numeric_match"
    requires_contexts = ("reference",)

    tolerance: NonNegativeFloat = 0
    """The largest difference that still matches."""
    relative_tolerance: NonNegativeFloat = 0
    """The same, as a share of the reference."""

    async def check(self, case: Case) -> tuple[bool, str]:
        expected = [_only_number(reference) for reference in case.contexts.reference or ()]
        if not (actual := numbers_in(case.response)):
            return False, "It holds no number."
        matches = any(abs(actual[-1] - number) <= self._tolerance_for(number) for number in expected)
        return matches, shorten(f"It gives {actual[-1]}, and the reference is {' or '.join(map(str, expected))}.")

    def _tolerance_for(self, expected: Decimal) -> Decimal:
        return max(Decimal(str(self.tolerance)), Decimal(str(self.relative_tolerance)) * abs(expected))


def _only_number(reference: str) -> Decimal:
    numbers = set(numbers_in(reference))
    if len(numbers) > 1:
        raise StepError("the reference holds several numbers; pick one with extract.reference")
    if not numbers:
        raise StepError("the reference holds no number")
    return numbers.pop()


Phrase = Annotated[str, Field(min_length=1)]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NO_DIGITS = str.maketrans("", "", string.digits)


def _searchable(text: str, ignore_case: bool) -> str:
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


class ExactMatch(Check):
    """The answer equals a reference."""

    name = "exact_match"
    requires_contexts = ("reference",)

    ignore_case: bool = False
    """Take upper and lower case as equal."""
    ignore_punctuation: bool = False
    """Remove ASCII punctuation first."""
    ignore_numbers: bool = False
    """Remove the digits 0 to 9 first."""
    trim: bool = False
    """Remove white space from both ends."""

    async def check(self, case: Case) -> tuple[bool, str]:
        response, references = self._comparable(case.response), [*map(self._comparable, case.contexts.reference or ())]
        if response in references:
            return True, "It equals the reference."
        if response.strip() in [reference.strip() for reference in references]:
            return False, "It differs from the reference only in white space at its ends, which `trim: true` ignores."
        return False, "It differs from the reference."

    def _comparable(self, text: str) -> str:
        text = text.casefold() if self.ignore_case else text
        text = text.translate(_NO_PUNCTUATION) if self.ignore_punctuation else text
        text = text.translate(_NO_DIGITS) if self.ignore_numbers else text
        return text.strip() if self.trim else text


class Contains(Check):
    """The answer contains a reference, or a given text."""

    name = "contains"

    text: Phrase | None = None
    """What to look for in every answer. Default: the row's reference."""
    ignore_case: bool = True
    """Take upper and lower case as equal."""

    def needs(self) -> tuple[str, ...]:
        return () if self.text else ("reference",)

    async def check(self, case: Case) -> tuple[bool, str]:
        response = _searchable(case.response, self.ignore_case)
        expected = [self.text] if self.text else [text.strip() for text in case.contexts.reference or ()]
        if matched := [text for text in expected if _searchable(text, self.ignore_case) in response]:
            return True, f"It contains {shorten(matched[0])!r}."
        return False, f"It lacks {shorten(' or '.join(map(repr, expected)))}."


class Keywords(BuiltIn):
    """The share of the keywords that the answer contains, from 0 to 1."""

    name = "keywords"

    threshold: float | None = 0.5
    """The share at which an item passes; 1 asks for every keyword."""
    keywords: Annotated[list[Phrase], Field(min_length=1)] | None = None
    """Those to look for in every answer. Default: the row's keywords."""
    ignore_case: bool = True
    """Take upper and lower case as equal."""

    def metrics(self) -> list[MetricInfo]:
        return [MetricInfo(key=self.key, threshold=self.threshold, low=0, high=1, bands="unit")]

    def needs(self) -> tuple[str, ...]:
        return () if self.keywords else ("keywords",)

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        response = _searchable(case.response, self.ignore_case)
        expected = self.keywords or [word.strip() for word in case.contexts.keywords or ()]
        missing = [word for word in expected if _searchable(word, self.ignore_case) not in response]
        reason = f"It lacks {shorten(', '.join(map(repr, missing)))}." if missing else "It has every keyword."
        return [Measurement(key=self.key, value=(len(expected) - len(missing)) / len(expected), reason=reason)]


class Regex(Check):
    """A pattern matches somewhere in the answer."""

    name = "regex"

    pattern: Annotated[Pattern, Field(min_length=1)]
    """A regular expression. Use ^ and $ to match the whole answer."""
    ignore_case: bool = False
    """Take upper and lower case as equal."""

    async def check(self, case: Case) -> tuple[bool, str]:
        matched = await within_timeout(partial(first_match, self.pattern, case.response, ignore_case=self.ignore_case))
        return (False, "The pattern has no match.") if matched is None else (True, f"It matches {shorten(matched)!r}.")


class NonEmpty(Check):
    """The answer has some text."""

    name = "non_empty"

    min_length: PositiveInt = 1
    """In characters, without white space at the ends."""

    async def check(self, case: Case) -> tuple[bool, str]:
        length = len(case.response.strip())
        return length >= self.min_length, f"Its length is {length}."
