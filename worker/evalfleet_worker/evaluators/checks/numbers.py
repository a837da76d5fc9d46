"""Compares an answer with its reference as numbers."""

import re
from decimal import Decimal

from pydantic import NonNegativeFloat

from evalfleet_shared.json_values import shorten
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Check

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
