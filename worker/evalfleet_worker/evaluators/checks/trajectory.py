"""A check of the course that an agent's tool calls took over a whole conversation."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalfleet_shared.errors import closest
from evalfleet_shared.json_values import shorten
from evalfleet_shared.records.call_fields import tool_stem
from evalfleet_shared.records.conversation import ToolCall
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.authorship import has_own_earlier_turn, own_calls
from evalfleet_worker.evaluators.base import Check
from evalfleet_worker.evaluators.checks.call_matching import Arguments, CallComparison, Match
from evalfleet_worker.evaluators.checks.conversation import CallCheck, expected_calls
from evalfleet_worker.evaluators.unread_calls import check_every_call_is_read

ToolName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Trajectory(CallCheck):
    """The tool calls match the expected ones, and none is of a forbidden tool."""

    name = "trajectory"
    version = 1

    match: Match | None = "in_order"
    """How the calls must match the expected ones. With null, only `never` is checked."""
    arguments: Arguments = "at_least"
    """Whether a call needs at least the expected arguments, exactly those, or any."""
    never: Annotated[list[ToolName], Field(min_length=1)] | None = None
    """Tools that must not be called. It needs no expected calls."""

    def resolve_options(self) -> None:
        if self.extract:
            raise ValueError("scores calls, so it takes no `extract`")
        if self.match is None and (not self.never or "arguments" in self.model_fields_set):
            raise ValueError("with `match: null`, it needs `never` and takes no `arguments`")

    def needs(self) -> tuple[str, ...]:
        asks_to_match = not self.never or self.model_fields_set & {"match", "arguments"}
        return ("expected_tool_calls",) if self.match and asks_to_match else ()

    def may_use(self) -> tuple[str, ...]:
        optional = ("expected_tool_calls",) if self.match and not self.needs() else ()
        return (*optional, "tools") if self.never else ()

    def is_blank(self, case: Case) -> bool:
        return Check.is_blank(self, case) and not (self.scope == "conversation" and has_own_earlier_turn(case))

    async def check(self, case: Case) -> tuple[bool, str]:
        check_every_call_is_read(case, case.messages if self.scope == "answer" else case.conversation, self.never or ())
        calls = self.calls(case)
        given = 0 if self.scope == "answer" else len(calls) - len(own_calls(case))
        for number, call in enumerate(calls[given:], given + 1):
            if call.name in (self.never or ()):
                return False, f"Call {number} is {call.name}, which must never be called."
        self._check_spelling(case, calls)
        made = shorten(f"It calls {', '.join(call.name for call in calls[given:]) or 'no tool'}.")
        avoided = [f"It never calls {' or '.join(self.never)}."] if self.never else []
        if self.match is None or case.contexts.expected_tool_calls is None:
            return True, " ".join([*avoided, made])
        expected = expected_calls(case)
        if difference := CallComparison(expected, calls, self.arguments, given).first_difference(self.match):
            return False, difference
        matched = f"The calls match the expected ones ({self.match})." if expected else "No call is expected."
        return True, " ".join([matched, *avoided, made])

    def _check_spelling(self, case: Case, calls: list[ToolCall]) -> None:
        """A near name may be another tool's, as with lock and unlock, so only the definitions show a misspelling."""
        defined, called = {tool.name for tool in case.contexts.tools or ()}, {call.name for call in calls}
        for name in (name for name in self.never or () if name not in defined | called):
            respelt = (other for other in called if tool_stem(other) == tool_stem(name))
            if meant := min(respelt, default=None) or closest(name, sorted(called & defined)):
                raise StepError(f"`never` names {name!r}, but the tool is called {meant!r}")
