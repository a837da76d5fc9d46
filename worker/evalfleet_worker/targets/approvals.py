"""Decides on the calls of a model target's tools that wait for approval."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from evalfleet_shared.errors import Problem, suggest
from evalfleet_shared.json_values import shorten, to_json_value
from evalfleet_shared.records.answers import Approval
from evalfleet_shared.records.conversation import Message, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import TargetSpec, ToolSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.tools import Approver, tool_name
from evalfleet_worker.storable import storable
from evalfleet_worker.user_code import CodeLoadError, UserCode

_PARAMETERS = ("tool", "arguments", "conversation", "inputs", "metadata")


class Approvals:
    def __init__(self, target: TargetSpec) -> None:
        self._rules = {tool_name(tool.function): tool.approve for tool in target.tools if isinstance(tool, ToolSpec)}
        self._timeout = target.timeout

    def functions(self) -> list[str]:
        return list(dict.fromkeys(rule for rule in self._rules.values() if isinstance(rule, str)))

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        for path in self.functions():
            try:
                with suppress(CodeLoadError):
                    _parameters_of(code.function(path))
            except StepError as error:
                yield Problem(f"the approval function {path} cannot be called: {error}", key=("target", "tools"))

    def approvers(self, example: Example, earlier: list[Message], functions: FunctionRunner) -> dict[str, Approver]:
        """Returns the approver of each tool that has one, for the turn that follows the earlier messages."""

        async def approve(tool: str, arguments: dict[str, Any], added: list[Message]) -> Approval:
            if isinstance(rule := self._rules[tool], bool):
                return Approval(approved=rule)
            function, conversation = functions.load(rule), to_chat_format([*earlier, *added])
            plain = {"conversation": conversation, "inputs": example.inputs, "metadata": example.metadata}
            values = {"tool": tool, "arguments": arguments, **to_json_value(plain)}
            try:
                call = partial(function, **{name: values[name] for name in _parameters_of(function)})
                return _decision(storable(await functions.run_apart(call, self._timeout), "its result"))
            except StepError as error:
                raise StepError(f"the approval function {rule} failed: {error}") from error

        return dict.fromkeys(self._rules, approve)


def _parameters_of(function: Callable[..., Any]) -> list[str]:
    """Returns those to fill. None is filled by position, where a mix-up could approve a call. Raises StepError."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have none
        raise StepError("it has no signature.") from None
    named = [
        p.name for p in parameters if p.name in _PARAMETERS and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    ]
    for p in parameters:
        if p.name not in named and p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            fix = "Let it be passed by name." if p.name in _PARAMETERS else suggest(p.name, _PARAMETERS)
            raise StepError(f"nothing fills its parameter {p.name!r}. {fix}")
    return list(_PARAMETERS) if any(p.kind is p.VAR_KEYWORD for p in parameters) else named


def _decision(result: object) -> Approval:
    match result:
        case bool():
            return Approval(approved=result)
        case [bool() as approved, str() | None as reason]:
            return Approval(approved=approved, reason=reason or None)
    raise StepError(f"it returned {shorten(repr(result), 60)}. Return True or False, or a pair of that and a reason")
