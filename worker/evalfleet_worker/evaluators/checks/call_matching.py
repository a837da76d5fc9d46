"""Compares a sequence of tool calls with the expected ones, and describes the first difference."""

import json
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Literal, assert_never

from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.conversation import ToolCall
from evalfleet_shared.records.matching import maximum_matching
from evalfleet_shared.records.tools import ABSENT, Difference, ExpectedCall

Match = Literal["exact", "in_order", "unordered", "superset", "subset"]
Arguments = Literal["at_least", "exact", "ignore"]


class CallComparison:
    """The first `given` calls came with the query. They can meet an expectation, and are never unexpected.

    Throughout, `want` is an index into the expected calls and `made` is one into the calls.
    """

    def __init__(
        self, expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], arguments: Arguments, given: int = 0
    ) -> None:
        self._expected, self._calls, self._rule, self._given = expected, calls, arguments, given
        self._arguments = [call.arguments for call in calls]
        self._wanted, self._made = range(len(expected)), range(len(calls))

    def first_difference(self, match: Match) -> str | None:
        match match:
            case "exact":
                return self._out_of_step()
            case "in_order":
                return self._unmet() or self._out_of_order()
            case "unordered":  # if one matching covers each side, then one covers both
                return self._unmet() or self._unexpected()
            case "superset":
                return self._unmet()
            case "subset":
                return self._unexpected()
            case _:
                assert_never(match)

    def _meets(self, want: int, made: int) -> bool:
        if self._calls[made].name != self._expected[want].name:
            return False
        return self._rule == "ignore" or (self._arguments[made] is not None and not self._differences(want, made))

    def _differences(self, want: int, made: int) -> list[Difference]:
        return list(self._expected[want].differences(self._arguments[made] or {}, exact=self._rule == "exact"))

    def _unmet(self) -> str | None:
        met = maximum_matching([[made for made in self._made if self._meets(want, made)] for want in self._wanted])
        if (want := next((want for want in self._wanted if want not in met), None)) is None:
            return None
        spare = sorted(set(self._made) - set(met.values()))
        return self._nearest((want, made) for made in spare) or self._missing(want)

    def _unexpected(self) -> str | None:
        own = self._made[self._given :]
        met = maximum_matching([[want for want in self._wanted if self._meets(want, made)] for made in own])
        if (made := next((made for index, made in enumerate(own) if index not in met), None)) is None:
            return None
        spare = sorted(set(self._wanted) - set(met.values()))
        return self._nearest((want, made) for want in spare) or self._extra(made)

    def _in_order(self, calls: range) -> list[int]:
        """Returns the calls that meet the most leading expected calls in order. The earliest is always the best."""
        met: list[int] = []
        for made in calls:
            if len(met) < len(self._expected) and self._meets(len(met), made):
                met.append(made)
        return met

    def _out_of_order(self) -> str | None:
        met = self._in_order(self._made)
        if (want := len(met)) == len(self._expected):
            return None
        return (
            f"Expected call {want + 1} ({self._expected[want].name}) is out of order:"
            f" it should follow call {met[-1] + 1} ({self._calls[met[-1]].name})."
        )

    def _out_of_step(self) -> str | None:
        own = self._made[self._given :]
        left_to_given = max(0, len(self._expected) - len(own))
        wanted = self._wanted[min(len(self._in_order(range(self._given))), left_to_given) :]
        for want, made in zip(wanted, own, strict=False):
            if not self._meets(want, made):
                other = f"Call {made + 1} is {self._calls[made].name}, where {self._expected[want].name} is expected."
                return self._nearest([(want, made)]) or other
        if len(wanted) > len(own):
            return self._missing(wanted[len(own)])
        return self._extra(own[len(wanted)]) if len(own) > len(wanted) else None

    def _nearest(self, pairs: Iterable[tuple[int, int]]) -> str | None:
        """Describes the pair of one tool that differs in the fewest arguments, if there is a pair of one tool."""
        alike = [(want, made) for want, made in pairs if self._expected[want].name == self._calls[made].name]
        if not alike:
            return None
        want, made = min(alike, key=lambda pair: len(self._differences(*pair)))
        call = self._calls[made]
        start = f"Call {made + 1} ({call.name}) differs from expected call {want + 1}"
        if self._arguments[made] is None:
            return f"{start}: its arguments are not a JSON object, but {_shown(call.arguments_text)}."
        path, accepted, given = self._differences(want, made)[0].innermost()
        if isinstance(given, str) and len(accepted) == 1 and isinstance(text := accepted[0], str):
            *accepted, given = _from_where_they_part(text, given)
        expected = shorten(" or ".join(map(_shown, accepted)))
        return f"{start} in {shorten(path, 100)}: expected {expected}, given {_shown(given)}."

    def _missing(self, want: int) -> str:
        expected = self._expected[want]
        arguments = {} if self._rule == "ignore" else (expected.arguments or {}) | (expected.one_of or {})
        is_repeat = any(self._meets(want, made) for made in self._made)
        return f"Expected call {want + 1} ({_named(expected.name, arguments)}) is not made{_again(is_repeat)}."

    def _extra(self, made: int) -> str:
        is_repeat = any(self._meets(want, made) for want in self._wanted)
        call = _named(self._calls[made].name, self._arguments[made])
        return f"Call {made + 1} ({call}) is not expected{_again(is_repeat)}."


def _shown(value: object) -> str:
    """Texts keep their quotes, so that "1" differs from 1."""
    return "nothing" if value is ABSENT else shorten(json.dumps(value, ensure_ascii=False), 150)


def _from_where_they_part(*texts: str) -> Sequence[str]:
    """Long texts that begin alike would look the same once they are shortened."""
    alike = len(commonprefix(texts))  # noqa: RUF071 (these are not paths)
    return [f"…{text[alike - 20 :]}" for text in texts] if alike > 100 else texts


def _named(name: str, arguments: object) -> str:
    return f"{name} with {_shown(arguments)}" if arguments else name


def _again(is_repeat: bool) -> str:
    return " again" if is_repeat else ""
